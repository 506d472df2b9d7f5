//! Runs the manual's own `redis-cli` lines.

use cache_layer::{Cache, Store, cached};
use cache_layer_tests::{Redis, eventually_async};

use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/operating.md");

static PRODUCTS: Cache<u64, u64> = Cache::new("product");

#[cached(ttl = "1h", cache = PRODUCTS, tags = ["user:7"], skip(value))]
async fn product(id: u64, value: u64) -> u64 {
    value
}

/// Runs the lines that follow `comment`, up to the next blank line or the end of the block.
async fn follow(redis: &Redis, comment: &str) {
    let lines = MANUAL.lines().skip_while(|line| *line != comment).skip(1);
    let commands: Vec<_> = lines
        .map_while(|line| line.strip_prefix("redis-cli "))
        .collect();
    assert_eq!(commands.len(), 2, "{comment}");
    for command in commands {
        let quoted = command.split('\'').enumerate();
        let words = quoted.flat_map(|(place, part)| match place % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        redis.run(words.collect::<Vec<_>>()).await;
    }
}

#[tokio::test]
async fn each_recipe_drops_the_entry_from_redis_and_every_process() {
    for comment in ["# one key", "# one tag", "# one cache", "# everything"] {
        let redis = Redis::start().await;
        let stores = [connected(&redis).await, connected(&redis).await];
        for store in &stores {
            assert_eq!(store.scope(product(88001, 1)).await, 1);
        }
        follow(&redis, comment).await;
        let is_dropped = async |store: &Store| {
            store
                .inspect("product:88001")
                .await
                .unwrap()
                .local
                .is_none()
        };
        for store in &stores {
            eventually_async(comment, || is_dropped(store)).await;
        }
        assert_eq!(stores[0].scope(product(88001, 2)).await, 2, "{comment}");
        assert_eq!(stores[1].scope(product(88001, 3)).await, 2, "{comment}");
    }
}
