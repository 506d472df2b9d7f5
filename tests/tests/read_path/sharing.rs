//! Processes with `lock = false` share one lease, and the first to finish stores.

use std::time::Duration;

use cache_layer::{Cache, Store, cached};
use cache_layer_tests::{Gate, Redis, eventually_async};

use crate::fleet::lease;
use crate::origin::{connected, patient};

static ROWS: Cache<u64, usize> = Cache::new("row");
static ORIGIN: Gate = Gate::closed();

#[cached(ttl = 60, cache = ROWS, lock = false)]
async fn impatient(id: u64) -> usize {
    ORIGIN.pass().await
}

#[cached(ttl = 60, cache = ROWS)]
async fn waiting(id: u64) -> usize {
    ORIGIN.pass().await
}

#[tokio::test]
async fn one_sharer_that_hangs_up_neither_fences_the_other_nor_loses_a_waiter() {
    let redis = Redis::start().await;
    let process = async || connected(patient(&redis.url()).lease(Duration::from_secs(600))).await;
    let join = |store: Store| tokio::spawn(async move { store.scope(impatient(1)).await });
    let wait = |store: Store| tokio::spawn(async move { store.scope(waiting(1)).await });
    // Kept, because a store that is dropped cannot free its lease.
    let stores = futures_util::future::join_all((0..5).map(|_| process())).await;

    let steady = join(stores[0].clone());
    ORIGIN.reached(1).await;
    let fickle = join(stores[1].clone());
    ORIGIN.reached(2).await;
    let waiters = [wait(stores[2].clone()), wait(stores[3].clone())];
    // The token, its end, the mark of sharing and two processes.
    eventually_async("both wait", || async { lease(&redis).await.len() == 5 }).await;

    fickle.abort();
    ORIGIN.reached(3).await;
    assert_eq!(lease(&redis).await.len(), 5, "the waiters stay listed");
    ORIGIN.release(1);
    assert_eq!(steady.await.unwrap(), 1);
    assert_eq!(redis.keys("test:row:1").await.len(), 1);
    assert!(lease(&redis).await.is_empty(), "the first load was stored");

    ORIGIN.open();
    for waiter in waiters {
        waiter.await.unwrap();
    }
    assert_eq!(stores[4].scope(waiting(1)).await, 1);
    assert_eq!(ORIGIN.count(), 3);
}
