//! Whether the cost of each unit of work stays level as the work grows tenfold.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use cache_layer::{Store, cached};
use tokio::sync::Semaphore;

use crate::contest::Contest;
use crate::memory::number;

/// Nanoseconds for each entry that is loaded into an empty cache.
async fn fill(entries: usize) -> f64 {
    let store = Store::builder("growth")
        .build()
        .expect("the settings are valid");
    let began = Instant::now();
    for id in 0..entries as u64 {
        store.scope(number(entries, id)).await;
    }
    began.elapsed().as_nanos() as f64 / entries as f64
}

#[cached(ttl = 3600, jitter = 600, skip(arrived, waiters))]
async fn crowded(arrived: &Semaphore, waiters: u32, id: u64) -> u64 {
    drop(arrived.acquire_many(waiters).await);
    id
}

/// Nanoseconds for each caller of one key, whose load ends when they have all arrived.
async fn crowd(waiters: u32) -> f64 {
    let (arrived, id) = (Arc::new(Semaphore::new(0)), fastrand::u64(..));
    let call = |_| {
        let arrived = arrived.clone();
        async move {
            arrived.add_permits(1);
            crowded(&arrived, waiters, id).await;
        }
    };
    crate::contest::time_tasks(waiters as usize, call).await * 1e9 / f64::from(waiters)
}

pub(crate) async fn run(rounds: usize) -> Result<()> {
    Contest::new("Filling the local tier: ns an entry")
        .enter("100,000 entries", || fill(100_000))
        .enter("1,000,000 entries", || fill(1_000_000))
        .run(rounds.min(3))
        .await;
    Contest::new("Callers of one cold key: ns a caller")
        .enter("2,000 callers", || crowd(2_000))
        .enter("20,000 callers", || crowd(20_000))
        .run(rounds)
        .await;
    Ok(())
}
