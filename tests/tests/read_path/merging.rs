//! Equal calls merge, and different ones never wait for each other.

use std::time::Duration;

use cache_layer::{Cache, Policy, Source, Store, with_status};
use cache_layer_tests::{Proxy, Redis, Role};

use crate::origin::{Origin, alone, connected, finish, patient, row, spawn_read, start_reads};

#[tokio::test]
async fn two_thousand_cold_keys_are_all_loading_at_once() {
    let redis = Redis::start().await;
    // A busy machine may not renew this many leases in time.
    let shared = connected(patient(&redis.url()).lease(Duration::from_secs(600))).await;
    for store in [alone(), shared] {
        let origin = Origin::paused();
        let calls = (0..2000)
            .map(|id| spawn_read(&store, &origin, id))
            .collect();
        origin.gate.reached(2000).await;
        origin.gate.open();
        assert!(finish(calls).await.iter().all(|row| *row == Ok(Some(1))));
        assert_eq!((origin.loads(), origin.gate.peak()), (2000, 2000));
    }
    assert_eq!(redis.keys("test:row:*").await.len(), 2000);
}

#[tokio::test]
async fn calls_in_one_process_merge_without_redis() {
    let origin = Origin::paused();
    let calls = start_reads(&alone(), &origin, 1, 2000).await;
    origin.gate.open();
    assert!(finish(calls).await.iter().all(|row| *row == Ok(Some(1))));
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn a_miss_has_only_the_next_sixteen_reads_sent_with_a_claim() {
    let (redis, origin) = (Redis::start().await, Origin::open());
    let loader = connected(patient(&redis.url())).await;
    for id in 0..50 {
        loader.scope(row(&origin, id)).await.unwrap();
    }
    let reader = connected(patient(&redis.url())).await;
    reader.scope(row(&origin, 50)).await.unwrap();

    redis.reset_counts().await;
    for id in 0..50 {
        reader.scope(row(&origin, id)).await.unwrap();
    }
    let counts = redis.counts().await;
    assert!((1..=16).contains(&counts.of("evalsha")), "{counts:?}");
    assert_eq!((counts.of("set"), origin.loads()), (0, 51), "{counts:?}");
}

#[tokio::test]
async fn a_hit_in_redis_is_one_plain_read() {
    let redis = Redis::start().await;
    let origin = Origin::open();
    connected(patient(&redis.url()))
        .await
        .scope(row(&origin, 1))
        .await
        .unwrap();
    let other = connected(patient(&redis.url())).await;

    redis.reset_counts().await;
    for source in [Source::Redis, Source::Local] {
        assert_eq!(
            other
                .scope(with_status(row(&origin, 1)))
                .await
                .1
                .unwrap()
                .source,
            source
        );
    }
    let counts = redis.counts().await;
    assert_eq!(
        (counts.of("mget"), counts.of("eval") + counts.of("evalsha")),
        (1, 0),
        "{counts:?}"
    );
}

#[tokio::test]
async fn a_cold_miss_is_a_read_a_claim_and_a_store() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    let (store, origin) = (connected(patient(&proxy.url())).await, Origin::open());
    store.scope(row(&origin, 1)).await.unwrap();

    redis.reset_counts().await;
    store.scope(row(&origin, 2)).await.unwrap();
    let counts = redis.counts().await;
    assert_eq!(
        (
            counts.of("mget"),
            counts.of("evalsha"),
            counts.of("publish")
        ),
        (1, 2, 0),
        "{counts:?}"
    );
}

#[tokio::test]
async fn a_store_installed_after_the_first_call_takes_effect() {
    let role = Role::new(|parent| async move {
        let origin = Origin::open();
        row(&origin, 1).await.unwrap();
        row(&origin, 1).await.unwrap();
        parent.send(origin.loads());

        patient(&parent.recv::<String>().await).install().unwrap();
        parent.send(row(&origin, 1).await.unwrap());
        parent.send(Store::builder("again").install().unwrap_err().to_string());
    })
    .await;
    let redis = Redis::start().await;
    let origin = Origin::open();
    origin.write(7);
    connected(patient(&redis.url()))
        .await
        .scope(row(&origin, 1))
        .await
        .unwrap();

    let worker = role.spawn().await;
    assert_eq!(worker.recv::<usize>().await, 1);
    assert_eq!(worker.ask::<Option<u32>>(redis.url()).await, Some(7));
    assert!(worker.recv::<String>().await.contains("installed already"));
}

#[tokio::test]
async fn get_or_load_shares_entries_with_the_attribute() {
    static SAME_NAME: Cache<u64, Option<u32>> = Cache::new("row");
    let origin = Origin::open();
    let read = |id| {
        let origin = &origin;
        async move {
            SAME_NAME
                .get_or_load(&id, Policy::new(Duration::from_secs(60)), || origin.read())
                .await
        }
    };
    let test = async {
        assert_eq!(
            (row(&origin, 1).await, read(1).await),
            (Ok(Some(1)), Ok(Some(1)))
        );
        origin.write(0);
        assert_eq!((read(2).await, row(&origin, 2).await), (Ok(None), Ok(None)));
    };
    alone().scope(test).await;
    assert_eq!(origin.loads(), 2);
}
