use std::convert::Infallible;

use cache_layer::{Cache, Guard, Store, Switch, cached, refresh};
use cache_layer_tests::{Gate, Redis, eventually, eventually_async, within};
use futures_util::future::join;

use crate::support::*;

const AWAY: [Switch; 2] = [Switch::LocalOnly, Switch::Off];

/// Waits until `listener` has heard all that `speaker` has said. Messages arrive in order.
pub(crate) async fn hear(listener: &Store, speaker: &Store) {
    static MARKS: Cache<u8, u8> = Cache::new("mark");
    listener.scope(MARKS.set(&0, 0, HOURLY)).await.unwrap();
    speaker.scope(MARKS.invalidate(&0)).await.unwrap();
    let is_heard = || async { listener.inspect("mark:0").await.unwrap().local.is_none() };
    eventually_async("the message arrives", is_heard).await;
}

#[cached(ttl = "1h", tags = ["t:{id}"], skip(value))]
async fn tagged(id: u64, value: u64) -> u64 {
    value
}

#[tokio::test]
async fn off_sends_every_call_to_the_origin_and_on_finds_the_copies_still_there() {
    let redis = Redis::start().await;
    let store = connected(&redis).await;
    read(&store, 1, 10).await;
    store.switch(Switch::Off);
    for (key, value) in [(1, 11), (1, 12), (2, 20)] {
        assert_eq!(read(&store, key, value).await, value);
    }
    assert_eq!(redis.keys("shop:item:*").await, ["shop:item:1"]);
    store.switch(Switch::On);
    assert_eq!(
        (read(&store, 1, 13).await, read(&store, 2, 21).await),
        (10, 21)
    );
}

#[tokio::test]
async fn local_only_caches_here_and_neither_reads_nor_writes_redis() {
    let redis = Redis::start().await;
    let (store, other) = (connected(&redis).await, connected(&redis).await);
    read(&other, 1, 10).await;
    read(&other, 3, 30).await;
    store.switch(Switch::LocalOnly);
    assert_eq!(
        (read(&store, 1, 11).await, read(&store, 1, 12).await),
        (11, 11)
    );
    read(&store, 2, 20).await;
    assert!(redis.keys("shop:item:2").await.is_empty());
    store.switch(Switch::On);
    assert_eq!(read(&store, 3, 31).await, 30);
}

#[tokio::test]
async fn one_cache_is_switched_alone_and_the_stricter_switch_wins() {
    let store = alone();
    store.scope(async { ITEMS.switch(Switch::Off) }).await;
    store.switch(Switch::LocalOnly);
    store.switch(Switch::On);
    for value in 1..3 {
        let nested = async { Some(value * 10 + tagged(1, value).await) };
        assert_eq!(load(&store, 1, HOURLY, nested).await, Some(value * 10 + 1));
    }
    store.switch(Switch::LocalOnly);
    store.switch_cache("item", Switch::On).unwrap();
    assert_eq!(items(&store).switch, Switch::LocalOnly);
    assert!(store.switch_cache("typo", Switch::Off).is_err());
}

#[tokio::test]
async fn the_guard_applies_in_every_position() {
    #[cached(ttl = 60, guard = guard, failure = any, skip(guard))]
    async fn guarded(guard: &Guard) -> anyhow::Result<u8> {
        Ok(1)
    }
    let (store, guard) = (alone(), Guard::builder("switched").build().unwrap());
    guard.force_open();
    for switch in AWAY {
        store.switch(switch);
        assert!(store.scope(guarded(&guard)).await.is_err());
    }
    assert_eq!(guard.snapshot().refused.breaker, 2);
}

#[tokio::test]
async fn nothing_that_was_changed_meanwhile_comes_back_in_either_process() {
    for (switch, is_own_change) in AWAY.into_iter().flat_map(|to| [(to, true), (to, false)]) {
        let redis = Redis::start().await;
        let (store, other) = (connected(&redis).await, connected(&redis).await);
        for store in [&store, &other] {
            for key in 1..=3 {
                read(store, key, 1).await;
            }
            store.scope(tagged(4, 1)).await;
        }

        store.switch(switch);
        let (writer, reader) = if is_own_change {
            (&store, &other)
        } else {
            (&other, &store)
        };
        writer.scope(ITEMS.invalidate(&1)).await.unwrap();
        writer.scope(ITEMS.set(&2, Some(2), HOURLY)).await.unwrap();
        refresh(read(writer, 3, 2)).await;
        writer.invalidate_tag("t:4").await.unwrap();
        store.switch(Switch::On);

        hear(reader, writer).await;
        for store in [reader, writer] {
            for key in 1..=3 {
                assert_eq!(
                    read(store, key, 2).await,
                    2,
                    "{switch:?} {is_own_change} {key}"
                );
            }
            assert_eq!(store.scope(tagged(4, 2)).await, 2);
        }
    }
}

#[tokio::test]
async fn a_load_from_before_the_switch_is_fenced_by_a_set_during_it() {
    for switch in AWAY {
        let redis = Redis::start().await;
        let (store, gate) = (connected(&redis).await, Gate::closed());
        let change = async {
            gate.reached(1).await;
            store.switch(switch);
            store.scope(ITEMS.set(&1, Some(2), HOURLY)).await.unwrap();
            store.switch(Switch::On);
            gate.open();
        };
        join(load(&store, 1, HOURLY, gate.run(async { Some(1) })), change).await;
        assert_eq!(read(&store, 1, 2).await, 2);
        assert_eq!(read(&connected(&redis).await, 1, 2).await, 2);
    }
}

#[tokio::test]
async fn a_set_while_off_and_cut_off_still_beats_what_redis_kept() {
    let redis = Redis::start().await;
    let store = connected(&redis).await;
    read(&store, 1, 1).await;
    redis.run("SAVE").await;
    store.switch(Switch::Off);
    redis.kill();
    eventually("the link is down", || store.health().is_err()).await;
    assert!(store.scope(ITEMS.set(&1, Some(2), HOURLY)).await.is_err());

    redis.restart_with_data().await;
    within("the link is back", store.ready()).await;
    store.switch(Switch::On);
    let origin = || async { Ok::<_, Infallible>(Some(2)) };
    assert_eq!(
        store.scope(ITEMS.get_or_load(&1, HOURLY, origin)).await,
        Ok(Some(2))
    );
}
