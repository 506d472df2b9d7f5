//! No read fails because of Redis.

use std::time::Duration;

use cache_layer::{Source, Store, with_status};
use cache_layer_tests::{Port, Proxy, Redis, eventually, eventually_async, within};
use futures_util::FutureExt;

use crate::origin::{Down, Origin, ROWS, connected, patient, row};

fn hasty(url: &str) -> Store {
    Store::builder("test").redis(url).build().unwrap()
}

/// Reads a cold key, and says whether the call had to wait for anything.
async fn cold_read_waits(store: &Store) -> bool {
    let origin = Origin::open();
    let mut call = Box::pin(store.scope(tokio::task::unconstrained(row(
        &origin,
        fastrand::u64(1000..),
    ))));
    let at_once = call.as_mut().now_or_never();
    let waits = at_once.is_none();
    let value = match at_once {
        Some(value) => value,
        None => within("the call returns", call).await,
    };
    assert_eq!(value, Ok(Some(1)));
    waits
}

async fn await_sharing(store: &Store, url: &str) {
    let other = connected(patient(url)).await;
    eventually_async("a load is shared", || async {
        let (origin, id) = (Origin::open(), fastrand::u64(1000..));
        store.scope(row(&origin, id)).await.unwrap();
        other.scope(row(&origin, id)).await.unwrap();
        origin.loads() == 1
    })
    .await;
}

#[tokio::test]
async fn redis_down_at_the_start_is_used_once_it_is_up() {
    let redis = Redis::start().await;
    redis.kill();
    let (store, origin) = (hasty(&redis.url()), Origin::open());
    assert_eq!(store.scope(row(&origin, 1)).await, Ok(Some(1)));
    assert!(!cold_read_waits(&store).await);

    redis.restart_empty().await;
    await_sharing(&store, &redis.url()).await;
    assert_eq!(
        (store.scope(row(&origin, 1)).await, origin.loads()),
        (Ok(Some(1)), 1)
    );
}

#[tokio::test]
async fn only_the_first_call_waits_for_a_first_connection_that_hangs() {
    let redis = Redis::start().await;
    redis.freeze();
    let store = hasty(&redis.url());
    cold_read_waits(&store).await;
    assert!(!cold_read_waits(&store).await);

    redis.thaw();
    await_sharing(&store, &redis.url()).await;
}

#[test]
fn building_a_store_needs_neither_redis_nor_a_runtime() {
    let port = Port::reserve();
    assert!(hasty(&format!("redis://{}", port.addr())).health().is_err());
}

#[tokio::test]
async fn a_frozen_redis_costs_three_timeouts_at_most() {
    let redis = Redis::start().await;
    let (store, origin) = (hasty(&redis.url()), Origin::open());
    await_sharing(&store, &redis.url()).await;
    store.scope(row(&origin, 1)).await.unwrap();

    redis.freeze();
    for _ in 0..3 {
        cold_read_waits(&store).await;
    }
    for _ in 0..100 {
        assert!(!cold_read_waits(&store).await);
    }
    assert_eq!(
        (store.scope(row(&origin, 1)).await, origin.loads()),
        (Ok(Some(1)), 1)
    );

    redis.thaw();
    await_sharing(&store, &redis.url()).await;
}

#[tokio::test]
async fn losing_redis_and_its_data_makes_no_copy_come_due() {
    let redis = Redis::start().await;
    let (store, origin) = (connected(patient(&redis.url())).await, Origin::open());
    let read_warm_keys = async || {
        for id in 0..100 {
            assert_eq!(store.scope(row(&origin, id)).await, Ok(Some(1)));
        }
        assert_eq!(origin.loads(), 100);
    };
    read_warm_keys().await;

    redis.kill();
    cold_read_waits(&store).await;
    assert!(!cold_read_waits(&store).await);
    read_warm_keys().await;

    redis.restart_empty().await;
    await_sharing(&store, &redis.url()).await;
    read_warm_keys().await;

    redis.run("FLUSHALL").await;
    await_sharing(&store, &redis.url()).await;
    read_warm_keys().await;
}

#[tokio::test]
async fn after_a_gap_copies_are_checked_against_redis() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    let (store, writer) = (
        connected(patient(&proxy.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::open();
    for id in [1, 2] {
        store.scope(row(&origin, id)).await.unwrap();
    }

    proxy.all().refuse();
    proxy.all().cut();
    eventually("the link is down", || store.health().is_err()).await;
    origin.write(2);
    writer.scope(ROWS.invalidate(&1)).await.unwrap();
    proxy.heal();
    within("the link is back", store.ready()).await;

    // What was invalidated unheard is not even a stand-in for a load that fails.
    origin.set_down(true);
    assert_eq!(store.scope(row(&origin, 1)).await, Err(Down));
    let (kept, status) = store.scope(with_status(row(&origin, 2))).await;
    assert_eq!((kept, status.unwrap().source), (Ok(Some(1)), Source::Redis));
}

#[tokio::test]
async fn a_copy_that_nobody_can_confirm_is_served_within_its_ttl() {
    let redis = Redis::start().await;
    for lose_redis in [async |redis: &Redis| redis.run("FLUSHALL").await]
        .iter()
        .map(Some)
        .chain([None])
    {
        let store = connected(patient(&redis.url()).local_ttl(Duration::ZERO)).await;
        let origin = Origin::open();
        store.scope(row(&origin, 1)).await.unwrap();
        match lose_redis {
            Some(flush) => flush(&redis).await,
            None => redis.kill(),
        }

        origin.set_down(true);
        let (value, status) = store.scope(with_status(row(&origin, 1))).await;
        assert_eq!(
            (value, status.unwrap().source, origin.loads()),
            (Ok(Some(1)), Source::Stale, 2)
        );
    }
}

#[tokio::test]
async fn a_full_redis_still_reads_and_invalidates() {
    let redis = Redis::start().await;
    let (store, other) = (
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::open();
    store.scope(row(&origin, 1)).await.unwrap();
    redis.run(("CONFIG", "SET", "maxmemory", "1")).await;

    assert_eq!(other.scope(row(&origin, 1)).await, Ok(Some(1)));
    for _ in 0..2 {
        assert_eq!(store.scope(row(&origin, 2)).await, Ok(Some(1)));
    }
    assert_eq!(origin.loads(), 2);
    origin.write(2);
    store.scope(ROWS.invalidate(&1)).await.unwrap();
    eventually_async("the other follows", || async {
        other.scope(row(&origin, 1)).await == Ok(Some(2))
    })
    .await;

    redis.run(("CONFIG", "SET", "maxmemory", "0")).await;
    await_sharing(&store, &redis.url()).await;
}

#[tokio::test]
async fn junk_under_any_of_our_keys_is_replaced() {
    let redis = Redis::start().await;
    let strings: [&[u8]; 10] = [
        b"",
        b"junk",
        b"\xff\xfe\0",
        b"CL1",
        b"CL1\nshort",
        b"CL1\n0123456789abcdef\x97\xc1",
        b"CL1 ff 99999999999999999999999\n",
        b"CL1 not a lease + *\n",
        b"CL2\nof a later format",
        b"ff 9999999999999999999 9999999999999999999",
    ];
    let plant = strings
        .iter()
        .map(|junk| ("SET", *junk))
        .chain([("LPUSH", &b"x"[..]), ("SADD", b"x")]);
    for (command, junk) in plant {
        for key in [
            "test:row:1",
            "test:#store",
            "test:#cache:row",
            "test:#epoch",
        ] {
            redis.run("FLUSHALL").await;
            redis.run((command, key, junk)).await;
            let origin = Origin::open();
            for _ in 0..2 {
                let store = connected(patient(&redis.url())).await;
                assert_eq!(
                    within("the call returns", store.scope(row(&origin, 1))).await,
                    Ok(Some(1))
                );
            }
            assert_eq!(origin.loads(), 1, "{command} {key} {}", junk.escape_ascii());
        }
    }
}
