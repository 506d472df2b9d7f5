//! A load with no Redis, from the call until the value is kept.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use cache_layer::{Store, cached};

use crate::contest::{Contest, allocations};

const CALLS: u64 = 100_000;

/// Every key is new, so a cache of this size is full and evicts on each call.
const CAPACITY: usize = 10_000;

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, capacity = CAPACITY)]
async fn ours(id: u64) -> u64 {
    id
}

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, local = true, capacity = CAPACITY)]
async fn local(id: u64) -> u64 {
    id
}

/// Keys that no round has used.
fn new_keys() -> std::ops::Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let first = NEXT.fetch_add(CALLS, Relaxed);
    first..first + CALLS
}

/// Nanoseconds for each call, with `threads` threads that each load keys of their own.
async fn time<F: Future>(threads: usize, store: &Store, call: impl Fn(u64) -> F + Sync) -> f64 {
    let (runtime, start) = (tokio::runtime::Handle::current(), Barrier::new(threads));
    let work = || {
        start.wait();
        let began = Instant::now();
        runtime.block_on(store.scope(async {
            for key in new_keys() {
                black_box(call(black_box(key)).await);
            }
        }));
        began.elapsed().as_nanos() as f64 / CALLS as f64
    };
    std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        handles
            .into_iter()
            .map(|handle| handle.join().expect("a load does not panic"))
            .fold(0.0, f64::max)
    })
}

pub(crate) async fn run(rounds: usize) -> Result<()> {
    let (default, own) = (Store::current(), Store::builder("miss").build()?);
    let moka = moka::future::Cache::builder()
        .max_capacity(CAPACITY as u64)
        .time_to_live(Duration::from_secs(3600))
        .build();
    let peer = |id: u64| moka.get_with(id, async move { id });
    for threads in [1, 2] {
        Contest::new(format!(
            "A load with no Redis, threads {threads}: ns a call"
        ))
        .enter("moka get_with", || time(threads, &default, peer))
        .enter("cache-layer, `local = true`", || {
            time(threads, &default, local)
        })
        .enter("cache-layer, a store of its own", || {
            time(threads, &own, ours)
        })
        .run(rounds)
        .await;
    }
    let mut keys = new_keys();
    let each = allocations(|| local(keys.next().unwrap_or_default()));
    println!("  allocations for each load of cache-layer: {each:.1}");
    Ok(())
}
