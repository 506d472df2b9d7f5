//! The manual's ACL line grants what is used, and nothing else.

use std::collections::BTreeSet;
use std::path::Path;

use cache_layer::Switch;
use cache_layer::relay::Cursor;
use cache_layer_tests::Redis;

use crate::sharing;
use crate::support::{LEAST_ACL, complains_of, pair, shop};

/// The first release's line, which servers may still have.
const RELEASED_ACL: &str = "resetchannels ~shop:* &shop:* +@read +@write +@scripting +@pubsub \
                            +@connection -@dangerous +time +info";

async fn denies_nothing(rules: &str, database: &str) {
    let redis = Redis::builder().config("acl-pubsub-default allchannels");
    let redis = redis.start().await;
    let rules = Vec::from_iter(rules.split(' '));
    redis
        .run(("ACL", "SETUSER", "shop", "on", ">pw", rules))
        .await;
    let stores = pair(shop().redis(redis.url_as("shop", "pw") + database)).await;
    sharing::everything(&stores).await;
    stores[0].clear().await.unwrap();
    let mut cursor = Cursor::new(&stores[0], "outbox").unwrap();
    cursor.check(true).await.unwrap();
    cursor.advance(1).await.unwrap();
    stores[0].switch_everywhere(Switch::Off).await.unwrap();
    stores[0].shutdown().await.unwrap();
    assert_eq!(redis.query::<Vec<redis::Value>>(("ACL", "LOG")).await, []);
}

#[tokio::test]
async fn the_manuals_line_and_the_first_releases_deny_nothing_that_is_used() {
    let manual = include_str!("../../../docs/redis.md");
    assert!(manual.contains(&format!("\nACL SETUSER shop on >password {LEAST_ACL}\n")));
    tokio::join!(
        denies_nothing(LEAST_ACL, "/1"),
        denies_nothing(RELEASED_ACL, "")
    );
}

#[tokio::test]
async fn a_denial_quotes_the_manuals_line() {
    let redis = Redis::builder().user("shop", "pw", "").start().await;
    let store = shop().redis(redis.url_as("shop", "pw")).build().unwrap();
    complains_of(&store, &LEAST_ACL.replace("shop", "NAMESPACE")).await;
}

/// Calls `found` with each file's name and each command that its Rust or Lua names.
fn find_commands(folder: &Path, found: &mut impl FnMut(&str, String)) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            find_commands(&path, found);
            continue;
        }
        let source = std::fs::read_to_string(&path).unwrap();
        for opening in ["Command::new(\"", "redis.call('", "redis.pcall('"] {
            for rest in source.split(opening).skip(1) {
                let name = rest.split(['"', '\'']).next().unwrap();
                found(
                    path.file_name().unwrap().to_str().unwrap(),
                    name.to_lowercase(),
                );
            }
        }
    }
}

/// No run takes every branch of every script.
#[test]
fn the_line_lists_exactly_the_commands_in_the_source() {
    // The redis crate sends this one.
    let mut used = BTreeSet::from(["subscribe".to_owned()]);
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../cache-layer/src/redis");
    find_commands(Path::new(source), &mut |file, command| {
        let asks_the_time = command == "time" && file.ends_with(".lua");
        assert!(
            !asks_the_time || file == "clock.lua",
            "{file} must use clock.lua"
        );
        used.insert(command);
    });
    // The first two need no permission, and the manual lists the others apart.
    for command in ["auth", "hello", "asking", "cluster", "sentinel"] {
        assert!(used.remove(command), "{command}");
    }
    let granted = LEAST_ACL.split(' ').filter_map(|it| it.strip_prefix('+'));
    let granted = granted.filter_map(|it| it.split('|').next());
    assert_eq!(used, granted.map(str::to_owned).collect());
}
