//! A loader that is dropped, panics or hangs costs one more load.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Guard, Store, cached};
use cache_layer_tests::{Gate, Redis, within};

use crate::fleet::await_waiters;
use crate::origin::{
    Origin, alone, connected, finish, patient, row, spawn_read, start_all, start_reads,
};

/// Longer than any test may take, so no test that passes has waited for it.
const LEASE: Duration = Duration::from_secs(600);

#[tokio::test]
async fn one_waiter_takes_over_from_a_cancelled_leader() {
    let redis = Redis::start().await;
    for store in [alone(), connected(patient(&redis.url()).lease(LEASE)).await] {
        let origin = Origin::paused();
        let mut calls = start_reads(&store, &origin, 1, 200).await;
        origin.gate.reached(1).await;
        calls.remove(0).abort();
        origin.gate.reached(2).await;
        origin.gate.open();
        assert!(finish(calls).await.iter().all(|row| *row == Ok(Some(1))));
        assert_eq!(origin.loads(), 2);
    }
}

#[tokio::test]
async fn another_process_takes_over_without_waiting_for_the_lease() {
    let redis = Redis::start().await;
    let (holder, waiter) = (
        connected(patient(&redis.url()).lease(LEASE)).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::paused();
    let leader = spawn_read(&holder, &origin, 1);
    origin.gate.reached(1).await;
    let calls = start_reads(&waiter, &origin, 1, 200).await;
    await_waiters(&redis, 1).await;

    leader.abort();
    origin.gate.reached(2).await;
    origin.gate.open();
    assert!(finish(calls).await.iter().all(|row| *row == Ok(Some(1))));
    assert_eq!(origin.loads(), 2);
}

#[cached(ttl = 60, guard = guard, failure = any, skip(gate, guard))]
async fn panics_once(gate: Arc<Gate>, guard: Guard) -> anyhow::Result<u32> {
    let is_first = gate.count() == 0;
    gate.pass().await;
    assert!(!is_first, "the first load panics");
    Ok(7)
}

#[tokio::test]
async fn a_panic_reaches_its_own_caller_and_frees_the_lease_and_the_permit() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url()).lease(LEASE)).await;
    let (gate, guard) = (
        Arc::new(Gate::closed()),
        Guard::builder("db").max_concurrent(1).build().unwrap(),
    );
    let mut calls = start_all(200, || {
        store.scope(panics_once(gate.clone(), guard.clone()))
    })
    .await;
    gate.open();

    assert!(calls.remove(0).await.unwrap_err().is_panic());
    assert!(
        finish(calls)
            .await
            .into_iter()
            .all(|value| value.unwrap() == 7)
    );
    assert_eq!(gate.count(), 2);
}

#[tokio::test]
async fn a_call_cancelled_at_any_point_leaves_the_key_free() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url()).lease(LEASE)).await;
    let other = connected(patient(&redis.url())).await;
    let origin = Origin::open();
    for polls in 1..=4 {
        let mut call = Box::pin(store.scope(row(&origin, polls)));
        let mut left = polls;
        std::future::poll_fn(|cx| {
            left -= 1;
            if call.as_mut().poll(cx).is_ready() || left == 0 {
                ().into()
            } else {
                std::task::Poll::Pending
            }
        })
        .await;
        drop(call);
        assert_eq!(
            within("another process reads", other.scope(row(&origin, polls))).await,
            Ok(Some(1))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_takes_over_from_a_load_that_hangs() {
    let (store, hung, healthy) = (alone(), Origin::paused(), Origin::open());
    healthy.write(2);
    let first = start_reads(&store, &hung, 1, 1).await;
    let began = tokio::time::Instant::now();
    let waiters = start_reads(&store, &healthy, 1, 200).await;

    for waiter in waiters {
        assert_eq!(waiter.await.unwrap(), Ok(Some(2)));
    }
    assert_eq!((began.elapsed().as_secs(), healthy.loads()), (60, 1));
    hung.gate.open();
    assert_eq!(finish(first).await, [Ok(Some(1))]);
    assert_eq!(store.scope(row(&healthy, 1)).await, Ok(Some(2)));
}

#[tokio::test]
async fn so_does_another_process() {
    let redis = Redis::start().await;
    let brief = Duration::from_millis(200);
    let holder: Store = connected(patient(&redis.url()).lease(brief).max_load_time(brief)).await;
    let (hung, healthy) = (Origin::paused(), Origin::open());
    let _first = spawn_read(&holder, &hung, 1);
    hung.gate.reached(1).await;

    let waiter = connected(patient(&redis.url())).await;
    assert_eq!(
        within("the waiter loads", waiter.scope(row(&healthy, 1))).await,
        Ok(Some(1))
    );
}
