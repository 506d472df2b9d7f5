//! `#[cached]` with no set-up: a thousand callers, one load.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use cache_layer::cached;
use futures_util::future::try_join_all;

static LOADS: AtomicU32 = AtomicU32::new(0);

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true)]
async fn exchange_rate(pair: &str) -> anyhow::Result<Option<f64>> {
    LOADS.fetch_add(1, Relaxed);
    tokio::time::sleep(Duration::from_millis(100)).await;
    Ok((pair == "EURUSD").then_some(1.08))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // The second pair does not exist, and its absence is cached too.
    for pair in ["EURUSD", "EURXYZ"] {
        let rates = try_join_all((0..1000).map(|_| exchange_rate(pair))).await?;
        let (callers, loads) = (rates.len(), LOADS.swap(0, Relaxed));
        println!("{pair} is {:?}: {callers} callers, {loads} load", rates[0]);
    }
    Ok(())
}
