//! Warm-ups, batches and filters in several processes.

use cache_layer::WarmUp;
use cache_layer_tests::{Parent, Redis, Role, Worker};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::shop::*;

/// Has all workers connect and then start together, and gives the ids that they loaded, in order.
async fn loads(workers: &[Worker], redis: &Redis) -> Vec<u64> {
    join_all(workers.iter().map(|worker| worker.ask::<()>(redis.url()))).await;
    workers.iter().for_each(|worker| worker.send(()));
    let mut loaded = Vec::new();
    for worker in workers {
        // A worker sends `None` to show that it is alive.
        loaded.extend(loop {
            if let Some(ids) = worker.recv::<Option<Vec<u64>>>().await {
                break ids;
            }
        });
    }
    loaded.sort_unstable();
    loaded
}

async fn join(parent: &Parent) -> cache_layer::Store {
    let store = connect(parent.recv().await).await;
    parent.send(());
    parent.recv::<()>().await;
    store
}

#[tokio::test]
async fn three_processes_warm_ten_thousand_keys_with_one_load_each_and_spread_expiries() {
    let role = Role::new(async |parent: Parent| {
        let (store, db) = (join(&parent).await, Db::with(0..10_000));
        let warm_up = WarmUp::new().max_concurrent(128).run(0..10_000, |id| {
            if id % 500 == 0 {
                parent.send(None::<()>);
            }
            item(&db, id)
        });
        assert_eq!(store.scope(warm_up).await.unwrap().warmed, 10_000);
        parent.send(db.queries().concat());
    })
    .await;
    let redis = Redis::start().await;
    let loaded = loads(&role.spawn_many(3).await, &redis).await;
    assert_eq!(loaded, Vec::from_iter(0..10_000));

    let script = "local lives = {} for id = 0, 9999 do \
                  lives[id + 1] = redis.call('TTL', 'shop:item:' .. id) end return lives";
    let lives: Vec<usize> = redis.query(("EVAL", script, 0)).await;
    for minute in 60..69 {
        let count = lives.iter().filter(|life| *life / 60 == minute).count();
        assert!((800..1200).contains(&count), "{count} in minute {minute}");
    }
}

#[tokio::test]
async fn overlapping_batches_in_any_order_load_each_id_once() {
    let role = Role::new(async |parent: Parent| {
        let (store, db) = (join(&parent).await, Db::with(0..900));
        let batches = stream::iter(0..40).for_each_concurrent(8, async |round| {
            let mut ids: Vec<u64> = (0..100).map(|id| (round * 25 + id) % 1000).collect();
            fastrand::shuffle(&mut ids);
            let rows = ids.iter().filter(|id| **id < 900).count();
            assert_eq!(items(&db, ids).await.unwrap().len(), rows);
        });
        store.scope(batches).await;
        parent.send(db.queries().concat());
    })
    .await;
    let redis = Redis::start().await;
    let loaded = loads(&role.spawn_many(3).await, &redis).await;
    assert_eq!(loaded, Vec::from_iter(0..1000));
}

#[tokio::test]
async fn another_process_takes_over_the_filter_of_a_builder_that_dies() {
    let lease = std::time::Duration::from_millis(500);
    let hour = std::time::Duration::from_secs(3600);
    let role = Role::new(async |parent: Parent| {
        let url: String = parent.recv().await;
        let store = open(builder().redis(url).lease(lease)).await;
        let keys = || {
            parent.send(());
            ids(0..5).chain(stream::pending())
        };
        store
            .scope(ITEMS.maintain_filter(EXACT, hour, keys))
            .await
            .unwrap();
    })
    .await;
    let redis = Redis::start().await;
    let worker = role.spawn().await;
    worker.ask::<()>(redis.url()).await;
    let store = connect(redis.url()).await;
    spawn(&store, ITEMS.maintain_filter(EXACT, hour, || ids(0..10)));
    assert_eq!(count_denied(&store, 0..20).await, 0);
    worker.kill();
    holds_filter(&store).await;
    assert_eq!(count_denied(&store, 0..20).await, 10);
}
