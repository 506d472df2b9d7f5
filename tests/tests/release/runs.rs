//! Golden bytes of a run of invalidations, written from `docs/format.md` and not by the library.

use cache_layer::{Cache, Invalidation, cached};
use cache_layer_tests::{Listener, eventually, eventually_async};

use crate::format::planted;

static NAMES: Cache<u64, u64> = Cache::new("name");

#[cached(ttl = forever, cache = NAMES, local = true, tags = ["user:{id}"])]
async fn name(id: u64) -> u64 {
    fastrand::u64(..)
}

#[tokio::test]
async fn a_run_is_heard_though_one_of_its_lines_is_malformed() {
    let (redis, store) = planted().await;
    let read = async || {
        store
            .scope(async { [name(1).await, name(2).await, name(3).await] })
            .await
    };
    let before = read().await;
    let counts: (String, u32) = redis.query(("PUBSUB", "NUMSUB", "shop:#runs")).await;
    assert_eq!(counts.1, 1);

    let run = "1 - run\nkey name:1\nrow name:2\ntag user%3A3";
    redis.run(("PUBLISH", "shop:#events", run)).await;
    eventually_async("the last line", || async { read().await[2] != before[2] }).await;
    let after = read().await;
    assert!(after[0] != before[0] && after[1] == before[1]);
    eventually("the count", || store.snapshot().link.ignored_messages == 1).await;
}

#[tokio::test]
async fn a_run_is_told() {
    let (redis, store) = planted().await;
    let mut crowd = Listener::crowd(&redis).await;
    store.clear().await.unwrap();
    let both = || Invalidation::new().key(&NAMES, &7).tag("user:7");
    store.scope(async { both().apply().await }).await.unwrap();
    assert_eq!(crowd[0].next().await, "store");
    assert_eq!(crowd[0].next().await, "run\nkey name:7\ntag user%3A7");
}
