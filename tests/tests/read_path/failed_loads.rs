//! What waiters do when the load that they wait for fails.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cache_layer::{Cache, cached};
use cache_layer_tests::{Gate, Redis};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::fleet::await_waiters;
use crate::origin::{Down, Origin, alone, connected, finish, patient, row, start_all, start_reads};

static SHARED: Cache<u64, u32> = Cache::new("shared");

#[cached(ttl = 60, cache = SHARED, skip(gate))]
async fn clone_error(gate: Arc<Gate>, id: u64) -> Result<u32, String> {
    gate.pass().await;
    Err("ours".to_owned())
}

#[cached(ttl = 60, cache = SHARED)]
async fn another_function(id: u64) -> Result<u32, String> {
    Err("theirs".to_owned())
}

#[tokio::test]
async fn an_error_that_is_clone_is_shared_within_its_function_and_not_cached() {
    let (store, gate) = (alone(), Arc::new(Gate::closed()));
    let calls = start_all(2000, || store.scope(clone_error(gate.clone(), 1))).await;
    let stranger = start_all(1, || store.scope(another_function(1))).await;
    gate.open();

    assert!(
        finish(calls)
            .await
            .iter()
            .all(|result| *result == Err("ours".to_owned()))
    );
    assert_eq!(finish(stranger).await, [Err("theirs".to_owned())]);
    assert_eq!(gate.count(), 1);
    store.scope(clone_error(gate.clone(), 1)).await.unwrap_err();
    assert_eq!(gate.count(), 2);
}

/// Loads take `time`, and fail until `failures` have begun.
struct Flaky {
    time: Duration,
    failures: usize,
    began: Mutex<Vec<Instant>>,
    callers: AtomicUsize,
}

/// It names the caller whose load gave it.
#[derive(Debug, PartialEq)]
struct Own(usize);

#[cached(ttl = 60, stale_if_error = 60, skip(origin, caller))]
async fn flaky(origin: &Flaky, caller: usize) -> Result<u32, Own> {
    let number = {
        let mut began = origin.began.lock();
        began.push(Instant::now());
        began.len()
    };
    sleep(origin.time).await;
    if number <= origin.failures {
        Err(Own(caller))
    } else {
        Ok(7)
    }
}

impl Flaky {
    fn new(time: Duration, failures: usize) -> Arc<Self> {
        Arc::new(Self {
            time,
            failures,
            began: Mutex::default(),
            callers: AtomicUsize::new(0),
        })
    }

    async fn call(
        self: &Arc<Self>,
        store: &cache_layer::Store,
        callers: usize,
    ) -> Vec<Result<u32, Own>> {
        let calls = start_all(callers, || {
            let (origin, caller) = (self.clone(), self.callers.fetch_add(1, SeqCst));
            store.scope(async move { flaky(&origin, caller).await })
        });
        try_join_all(calls.await).await.unwrap()
    }

    fn waves(&self) -> Vec<usize> {
        self.began
            .lock()
            .chunk_by(|a, b| a == b)
            .map(<[_]>::len)
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn other_errors_make_waves_that_double_up_to_32() {
    let origin = Flaky::new(Duration::from_millis(50), usize::MAX);
    let results = origin.call(&alone(), 127).await;
    assert_eq!(origin.waves(), [1, 2, 4, 8, 16, 32, 32, 32]);
    assert!(
        results
            .into_iter()
            .enumerate()
            .all(|(caller, result)| result == Err(Own(caller)))
    );
}

#[tokio::test(start_paused = true)]
async fn the_first_success_answers_the_rest() {
    let (store, origin) = (alone(), Flaky::new(Duration::from_millis(50), 3));
    let results = origin.call(&store, 2000).await;
    assert_eq!(origin.waves(), [1, 2, 4]);
    assert_eq!(
        results.iter().filter(|result| **result == Ok(7)).count(),
        1997
    );
    assert_eq!(
        (origin.call(&store, 1).await, origin.waves().len()),
        (vec![Ok(7)], 3)
    );
}

#[tokio::test(start_paused = true)]
async fn after_five_seconds_behind_failures_a_caller_loads_at_once() {
    let origin = Flaky::new(Duration::from_secs(2), usize::MAX);
    let began = Instant::now();
    origin.call(&alone(), 100).await;
    assert_eq!(origin.waves(), [1, 2, 4, 8, 85]);
    assert_eq!(began.elapsed().as_secs(), 2 + 5 + 2);
}

#[tokio::test(start_paused = true)]
async fn waiters_take_the_stale_copy_in_place_of_a_wave() {
    let store = alone();
    Flaky::new(Duration::ZERO, 0).call(&store, 1).await;
    sleep(Duration::from_secs(61)).await;

    let origin = Flaky::new(Duration::from_millis(50), usize::MAX);
    assert!(
        origin
            .call(&store, 2000)
            .await
            .iter()
            .all(|result| *result == Ok(7))
    );
    assert_eq!(origin.waves(), [1]);
}

#[tokio::test]
async fn a_failure_frees_other_processes_at_once_and_leaves_nothing_in_redis() {
    let redis = Redis::start().await;
    let lease = Duration::from_secs(600);
    let (holder, waiter) = (
        connected(patient(&redis.url()).lease(lease)).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::paused();
    origin.set_down(true);
    let first = start_reads(&holder, &origin, 1, 1).await;
    origin.gate.reached(1).await;
    let second = start_reads(&waiter, &origin, 1, 1).await;
    await_waiters(&redis, 1).await;

    origin.gate.open();
    assert_eq!(
        (finish(first).await, finish(second).await),
        (vec![Err(Down)], vec![Err(Down)])
    );
    cache_layer_tests::eventually_async("the lease goes", || async {
        redis.keys("test:row:*").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_success_in_a_wave_is_stored_though_the_leases_owner_failed() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url())).await;
    let (failing, healthy) = (Origin::paused(), Origin::paused());
    failing.set_down(true);
    let mut calls = start_reads(&store, &failing, 1, 2).await;
    let survivor = start_reads(&store, &healthy, 1, 1).await;

    failing.gate.reached(1).await;
    failing.gate.release(1);
    calls.remove(0).await.unwrap().unwrap_err();
    failing.gate.reached(2).await;
    healthy.gate.reached(1).await;
    failing.gate.open();
    assert_eq!(finish(calls).await, [Err(Down)]);
    healthy.gate.open();
    assert_eq!(finish(survivor).await, [Ok(Some(1))]);

    let other = connected(patient(&redis.url())).await;
    assert_eq!(other.scope(row(&failing, 1)).await, Ok(Some(1)));
}
