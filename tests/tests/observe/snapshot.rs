use std::time::Duration;

use cache_layer::observe::LinkState;
use cache_layer::{Guard, Snapshot, Store, cached};
use cache_layer_tests::{Redis, eventually};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{advance, sleep};

use crate::support::*;

#[tokio::test]
async fn each_call_is_counted_by_how_it_was_answered() {
    let redis = Redis::start().await;
    let (store, other) = (connected(&redis).await, connected(&redis).await);
    read(&other, 1, 1).await;
    for _ in 0..3 {
        read(&store, 1, 1).await;
        load(&store, 2, HOURLY, async { None }).await;
    }
    join_all((0..4).map(|_| read(&store, 3, 3))).await;
    store.scope(ITEMS.set(&4, Some(4), HOURLY)).await.unwrap();

    let cache = items(&store);
    let counts = cache.total;
    assert_eq!(
        (counts.calls, counts.local_hits, counts.redis_hits),
        (10, 4, 1)
    );
    assert_eq!((counts.loads, counts.merged, counts.absent), (2, 3, 3));
    assert_eq!((counts.hit_ratio(), cache.entries), (Some(0.5), 4));
    assert_eq!(store.snapshot().link.state, LinkState::Up);
}

#[tokio::test(start_paused = true)]
async fn ratios_and_keys_forget_what_is_over_a_minute_old() {
    let store = alone();
    for key in 0..1000 {
        read(&store, key % 500, 0).await;
    }
    advance(secs(35)).await;
    assert_eq!(items(&store).hit_ratio, Some(0.5));

    advance(secs(30)).await;
    let idle = items(&store);
    assert_eq!(
        (idle.hit_ratio, idle.hottest, idle.most_loaded),
        (None, vec![], vec![])
    );

    read(&store, 1, 0).await;
    let cache = items(&store);
    assert_eq!(
        (cache.hit_ratio, cache.recent.calls, cache.total.calls),
        (Some(1.0), 1, 1001)
    );
}

#[tokio::test(start_paused = true)]
async fn sampling_does_not_lock_on_to_periodic_traffic() {
    for period in [2, 4, 8] {
        let store = alone();
        for call in 0..period * 16_000 {
            read(&store, call % period, 0).await;
        }
        let hottest = items(&store).hottest;
        assert_eq!(hottest.len() as u64, period);
        let is_near = |calls| (9_000..23_000).contains(&calls);
        assert!(hottest.iter().all(|key| is_near(key.calls)), "{hottest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hot_keys_stand_out_among_many_whether_or_not_they_hit() {
    let store = alone();
    for call in 0..16_000 {
        let key = [7, 7, 7, 100 + call % 1000][call as usize % 4];
        read(&store, key, 0).await;
        if call % 4 == 0 {
            load(&store, 8, HOURLY.null_ttl(Duration::ZERO), async { None }).await;
        }
    }
    let cache = items(&store);
    assert_eq!(
        [&cache.hottest[0].key, &cache.hottest[1].key],
        ["item:7", "item:8"]
    );
    assert_eq!(cache.hottest.len(), 10);
    let most = &cache.most_loaded[0];
    assert_eq!((&*most.key, most.loads), ("item:8", 4000));
}

#[tokio::test(start_paused = true)]
async fn the_most_loaded_keys_count_their_waiters() {
    let store = alone();
    let slow = || load(&store, 1, HOURLY, sleep(secs(1)).map(|()| Some(1)));
    join_all((0..50).map(|_| slow())).await;
    let most = &items(&store).most_loaded[0];
    assert_eq!((&*most.key, most.loads, most.waiters), ("item:1", 1, 49));
}

#[test]
fn a_local_hit_allocates_nothing_even_when_it_is_sampled() {
    #[cached(ttl = forever)]
    async fn length(text: &str) -> usize {
        text.len()
    }
    let call = || assert_eq!(length("hot").now_or_never(), Some(3));
    (0..2).for_each(|_| call());
    let allocations = allocation_counter::measure(|| (0..10_000).for_each(|_| call()));
    assert_eq!(allocations.count_total, 0);

    let caches = Store::current().snapshot().caches;
    let cache = caches.iter().find(|cache| cache.name.contains("length"));
    assert!(cache.unwrap().hottest[0].key.ends_with(":hot"));
}

#[test]
fn the_counts_of_threads_add_up_and_outlast_them() {
    let store = alone();
    let call = || read(&store, 1, 1).now_or_never().unwrap();
    call();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..1000).map(|_| call()).sum::<u64>());
        }
    });
    assert_eq!(items(&store).total.local_hits, 4000);
}

#[tokio::test]
async fn it_survives_json_and_holds_no_secret() {
    #[cached(ttl = 60, secret(token))]
    async fn session(token: &str) -> usize {
        token.len()
    }
    let redis = Redis::builder().password("hunter2").start().await;
    let store = ready(builder(&redis).redis(redis.url_as("default", "hunter2"))).await;
    for _ in 0..1024 {
        store.scope(session("opensesame")).await;
    }
    redis.kill();
    eventually("the link is down", || store.health().is_err()).await;

    let snapshot = store.snapshot();
    let json = serde_json::to_string(&snapshot).unwrap();
    assert_eq!(serde_json::from_str::<Snapshot>(&json).unwrap(), snapshot);
    assert!(snapshot.caches[0].hottest[0].key.contains("sha256-"));
    assert!(!json.contains("opensesame") && !json.contains("hunter2"));
}

#[tokio::test]
async fn it_lists_the_guards_in_use_and_keeps_none_alive() {
    #[cached(ttl = 60, guard = guard, failure = any, skip(guard))]
    async fn guarded(guard: &Guard, id: u64) -> anyhow::Result<u64> {
        Ok(id)
    }
    let store = alone();
    let guards = ["listed", "spare"].map(|name| Guard::builder(name).build().unwrap());
    for id in 0..3 {
        store.scope(guarded(&guards[0], id)).await.unwrap();
    }
    assert_eq!(store.snapshot().guards, [guards[0].snapshot()]);
    let all = Store::current().snapshot().guards;
    assert!(all.contains(&guards[1].snapshot()));

    drop(guards);
    eventually("the guard goes", || store.snapshot().guards.is_empty()).await;
}

#[tokio::test]
async fn a_cleared_cache_that_nobody_calls_frees_its_entries() {
    let store = alone();
    for key in 0..100 {
        read(&store, key, key).await;
    }
    assert_eq!(items(&store).entries, 100);
    store.clear().await.unwrap();
    eventually("the entries are freed", || items(&store).entries == 0).await;
}
