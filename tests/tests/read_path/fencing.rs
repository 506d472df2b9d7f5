//! An invalidation wins against every load that began before it.

use std::pin::pin;
use std::time::Duration;

use cache_layer::{Policy, Store, cached};
use cache_layer_tests::{Proxy, Redis, Role, eventually, eventually_async, within};
use futures_util::FutureExt;

use crate::fleet::{self, Order, Report, await_waiters, begin_load, expect_value};
use crate::origin::{
    Down, Origin, ROWS, Row, alone, connected, finish, patient, row, spawn_read, start_reads,
};

const LEASE: Duration = Duration::from_secs(600);
const HOUR: Policy = Policy::new(Duration::from_secs(3600));

#[tokio::test]
async fn a_load_paused_in_one_process_is_fenced_by_another() {
    let role = Role::new(fleet::reader).await;
    let redis = Redis::start().await;
    let [paused, writer] = fleet::start(&role, &redis, LEASE).await;
    begin_load(&paused, 3).await;

    assert_eq!(
        writer.ask::<Report>(Order::Invalidate).await,
        Report::Invalidated
    );
    paused.send(Order::Answer(1));
    expect_value(&paused, 1).await;

    assert_eq!(redis.keys(fleet::KEY).await, [""; 0]);
    begin_load(&paused, 1).await;
    paused.send(Order::Answer(2));
    expect_value(&paused, 2).await;
    writer.send(Order::Read(1));
    expect_value(&writer, 2).await;
}

#[tokio::test]
async fn processes_that_wait_on_a_fenced_load_make_one_new_load() {
    let role = Role::new(fleet::reader).await;
    let redis = Redis::start().await;
    let [paused, a, b] = fleet::start(&role, &redis, LEASE).await;
    begin_load(&paused, 1).await;
    a.send(Order::Read(50));
    b.send(Order::Read(50));
    await_waiters(&redis, 2).await;

    paused.ask::<Report>(Order::Invalidate).await;
    let loader = tokio::select! {
        Report::Loading = a.recv() => &a,
        Report::Loading = b.recv() => &b,
    };
    loader.send(Order::Answer(2));
    expect_value(&a, 2).await;
    expect_value(&b, 2).await;
}

async fn a_later_call_does_not_join(reader: Store, invalidate: impl AsyncFnOnce()) {
    let origin = Origin::paused();
    let earlier = start_reads(&reader, &origin, 1, 10).await;
    origin.gate.reached(1).await;
    origin.write(2);
    invalidate().await;

    let later = spawn_read(&reader, &origin, 1);
    origin.gate.reached(2).await;
    origin.gate.open();
    assert_eq!(later.await.unwrap(), Ok(Some(2)));
    assert!(finish(earlier).await.iter().all(|row| *row == Ok(Some(1))));
    assert_eq!(reader.scope(row(&origin, 1)).await, Ok(Some(2)));
    assert_eq!(origin.loads(), 2);
}

#[tokio::test]
async fn a_call_after_the_invalidation_does_not_join_the_fenced_load() {
    let redis = Redis::start().await;
    for store in [alone(), connected(patient(&redis.url())).await] {
        a_later_call_does_not_join(store.clone(), async || {
            store.scope(ROWS.invalidate(&1)).await.unwrap()
        })
        .await;
    }
}

#[tokio::test]
async fn nor_does_one_in_a_process_that_has_heard_of_it() {
    let redis = Redis::start().await;
    let (reader, writer) = (
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    );
    let marker = Origin::open();
    reader.scope(row(&marker, 2)).await.unwrap();

    a_later_call_does_not_join(reader.clone(), async || {
        // Messages arrive in order, so once the second has been heard, so has the first.
        writer.scope(ROWS.invalidate(&1)).await.unwrap();
        writer.scope(ROWS.invalidate(&2)).await.unwrap();
        marker.write(2);
        eventually_async("the message arrives", || async {
            reader.scope(row(&marker, 2)).await == Ok(Some(2))
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn redis_fences_a_load_whose_process_hears_nothing() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    let (deaf, writer) = (
        connected(patient(&proxy.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::paused();
    let earlier = spawn_read(&deaf, &origin, 1);
    origin.gate.reached(1).await;

    proxy.subscribers().stall();
    origin.write(2);
    writer.scope(ROWS.invalidate(&1)).await.unwrap();
    origin.gate.open();
    assert_eq!(earlier.await.unwrap(), Ok(Some(1)));
    assert_eq!(deaf.scope(row(&origin, 1)).await, Ok(Some(2)));
}

#[cached(ttl = 3600, lock = false, cache = ROWS, skip(origin))]
async fn unlocked(origin: &Origin, id: u64) -> Row {
    origin.read().await
}

#[tokio::test]
async fn without_the_lock_each_process_loads_and_both_are_fenced() {
    let redis = Redis::start().await;
    let stores = [
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    ];
    let origin = Origin::paused();
    let read = |store: &Store| store.scope(unlocked(&origin, 1));
    let write = async {
        origin.gate.reached(2).await;
        origin.write(2);
        stores[0].scope(ROWS.invalidate(&1)).await.unwrap();
        origin.gate.open();
    };
    let (a, b, merged, ()) =
        tokio::join!(read(&stores[0]), read(&stores[1]), read(&stores[1]), write);
    assert_eq!([a, b, merged], [Ok(Some(1)), Ok(Some(1)), Ok(Some(1))]);
    for store in &stores {
        assert_eq!(read(store).await, Ok(Some(2)));
    }
    assert_eq!(origin.loads(), 3);
}

#[tokio::test]
async fn set_fences_an_earlier_load_and_reaches_other_processes() {
    let redis = Redis::start().await;
    let (reader, writer) = (
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::paused();
    let earlier = spawn_read(&reader, &origin, 1);
    origin.gate.reached(1).await;

    writer.scope(ROWS.set(&1, Some(2), HOUR)).await.unwrap();
    origin.gate.open();
    assert_eq!(earlier.await.unwrap(), Ok(Some(1)));
    assert_eq!(reader.scope(row(&origin, 1)).await, Ok(Some(2)));

    writer.scope(ROWS.set(&1, None, HOUR)).await.unwrap();
    eventually_async("the copy is dropped", || async {
        reader.scope(row(&origin, 1)).await == Ok(None)
    })
    .await;
    assert_eq!(origin.loads(), 1);
}

#[cached(ttl = "1ms", stale_if_error = 3600, cache = ROWS, skip(origin))]
async fn or_stale(origin: &Origin, id: u64) -> Row {
    origin.read().await
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_not_served_as_stale_even_by_a_load_under_way() {
    let origin = Origin::open();
    let test = async {
        or_stale(&origin, 1).await.unwrap();
        tokio::time::advance(Duration::from_secs(1)).await;
        origin.set_down(true);
        assert_eq!(or_stale(&origin, 1).await, Ok(Some(1)));

        origin.gate.close();
        let invalidate = async {
            origin.gate.reached(3).await;
            ROWS.invalidate(&1).await.unwrap();
            origin.gate.open();
        };
        assert_eq!(tokio::join!(or_stale(&origin, 1), invalidate).0, Err(Down));
    };
    alone().scope(test).await;
}

#[tokio::test]
async fn a_cancelled_invalidation_is_still_delivered() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    let store = connected(patient(&proxy.url())).await;
    let origin = Origin::open();
    store.scope(row(&origin, 1)).await.unwrap();

    proxy.all().stall();
    origin.write(2);
    assert!(store.scope(ROWS.invalidate(&1)).now_or_never().is_none());
    // This read must wait for the delivery, and not take the old value that Redis still has.
    let read = start_reads(&store, &origin, 1, 1).await;
    proxy.heal();
    assert_eq!(finish(read).await, [Ok(Some(2))]);
    let other = connected(patient(&redis.url())).await;
    assert_eq!(other.scope(row(&origin, 1)).await, Ok(Some(2)));
}

#[tokio::test]
async fn an_invalidation_that_cannot_reach_redis_fails_here_takes_effect_and_follows() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    let (cut_off, other) = (
        connected(patient(&proxy.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::open();
    for store in [&cut_off, &other] {
        store.scope(row(&origin, 1)).await.unwrap();
    }

    proxy.all().refuse();
    proxy.all().cut();
    eventually("the link is down", || cut_off.health().is_err()).await;
    origin.write(2);
    let error = cut_off.scope(ROWS.invalidate(&1)).await.unwrap_err();
    assert_eq!(error.kind(), cache_layer::ErrorKind::Unavailable);
    assert_eq!(cut_off.scope(row(&origin, 1)).await, Ok(Some(2)));

    proxy.heal();
    within("the link is back", cut_off.ready()).await;
    assert_eq!(cut_off.scope(row(&origin, 1)).await, Ok(Some(2)));
    eventually_async("the other follows", || async {
        other.scope(row(&origin, 1)).await == Ok(Some(2))
    })
    .await;
}

#[tokio::test]
async fn local_ttl_bounds_an_operators_del() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url()).local_ttl(Duration::from_millis(50))).await;
    let origin = Origin::open();
    store.scope(row(&origin, 1)).await.unwrap();

    origin.write(2);
    redis.run(("DEL", fleet::KEY)).await;
    eventually_async("the copy is confirmed", || async {
        store.scope(row(&origin, 1)).await == Ok(Some(2))
    })
    .await;
    assert_eq!(origin.loads(), 2);
}

#[cached(ttl = "1ms", stale_if_error = 3600, cache = ROWS, skip(origin))]
async fn with_shared_error(origin: &Origin, id: u64) -> Result<Option<u32>, &'static str> {
    origin.read().await.map_err(|Down| "down")
}

#[tokio::test(start_paused = true)]
async fn nor_by_a_waiter_whose_flight_has_ended() {
    for (invalidated, expected) in [(1, Err("down")), (2, Ok(Some(1)))] {
        let origin = Origin::open();
        let test = async {
            with_shared_error(&origin, 1).await.unwrap();
            tokio::time::advance(Duration::from_secs(1)).await;
            origin.set_down(true);
            origin.gate.close();
            let mut leader = pin!(with_shared_error(&origin, 1));
            let mut waiter = pin!(with_shared_error(&origin, 1));
            assert!((&mut leader).now_or_never().is_none());
            assert!((&mut waiter).now_or_never().is_none());

            origin.gate.open();
            assert_eq!(leader.await, Ok(Some(1)));
            ROWS.invalidate(&invalidated).await.unwrap();
            assert_eq!((waiter.await, origin.loads()), (expected, 2));
        };
        alone().scope(test).await;
    }
}

#[cached(ttl = 3600, cache = ROWS, tags = ["a"], skip(origin))]
async fn tagged_a(origin: &Origin, id: u64) -> Row {
    origin.read().await
}

#[cached(ttl = 3600, cache = ROWS, tags = ["b"], skip(origin))]
async fn tagged_b(origin: &Origin, id: u64) -> Row {
    origin.read().await
}

#[tokio::test]
async fn a_waiter_that_takes_over_stores_under_its_own_tags() {
    let (store, origin) = (alone(), Origin::paused());
    let test = async {
        let mut leader = Box::pin(tagged_a(&origin, 1));
        let mut waiter = pin!(tagged_b(&origin, 1));
        assert!((&mut leader).now_or_never().is_none());
        assert!((&mut waiter).now_or_never().is_none());
        drop(leader);
        origin.gate.open();
        assert_eq!(waiter.await, Ok(Some(1)));

        origin.write(2);
        store.invalidate_tag("b").await.unwrap();
        assert_eq!(tagged_b(&origin, 1).await, Ok(Some(2)));
    };
    store.scope(test).await;
}
