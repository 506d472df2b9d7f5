//! What the heap holds for each entry of a full cache.

use std::time::Duration;

use anyhow::Result;
use cache_layer::{Store, cached};

#[cached(ttl = 3600, jitter = 600, capacity = capacity, skip(capacity))]
pub(crate) async fn number(capacity: usize, id: u64) -> u64 {
    id
}

/// Fills a cache on one thread, which is the one whose allocations are counted.
fn bytes_each<T>(entries: u64, fill: impl AsyncFnOnce() -> T + Send) -> Result<f64> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let measure = move || {
        let mut kept = None;
        allocation_counter::measure(|| kept = Some(runtime.block_on(fill()))).bytes_current
    };
    let bytes =
        std::thread::scope(|scope| scope.spawn(measure).join()).expect("filling does not panic");
    Ok(bytes as f64 / entries as f64)
}

pub(crate) fn run() -> Result<()> {
    println!("\nBytes of heap for each u64 entry, after twice as many keys as fit");
    println!(
        "  {:>9} {:>14} {:>14}",
        "entries", "cache-layer", "moka with TTL"
    );
    for entries in [100_000, 1_000_000] {
        let store = Store::builder("memory").build()?;
        let ours = bytes_each(entries, async || {
            for id in 0..2 * entries {
                store.scope(number(entries as usize, id)).await;
            }
        })?;
        let moka = bytes_each(entries, async || {
            let cache = moka::future::Cache::builder()
                .max_capacity(entries)
                .time_to_live(Duration::from_secs(3600))
                .build();
            for id in 0..2 * entries {
                cache.get_with(id, async { id }).await;
            }
            cache.run_pending_tasks().await;
            cache
        })?;
        println!("  {entries:>9} {ours:>14.0} {moka:>14.0}");
    }
    Ok(())
}
