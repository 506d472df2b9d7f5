//! A hit in the process, with Redis connected and every default on.

use std::hint::black_box;
use std::sync::{Arc, Barrier, LazyLock};
use std::time::{Duration, Instant};

use cache_layer::cached;
use cached::macros::concurrent_cached;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

use crate::contest::{Contest, allocations};

const CALLS: usize = 1 << 20;
const ZIPF_KEYS: usize = 100_000;

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    id: u64,
    name: String,
    cents: u64,
}

impl Product {
    fn new(id: u64) -> Self {
        Self {
            id,
            name: format!("product number {id}"),
            cents: id * 3,
        }
    }
}

/// Defines one function twice: under our attribute, and under the peer's.
macro_rules! pair {
    ($ours:ident, $peer:ident, ($argument:ident: $key:ty) -> $value:ty $body:block) => {
        #[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, capacity = 200_000)]
        async fn $ours($argument: $key) -> $value $body

        #[concurrent_cached(ttl_secs = 3600, max_size = 200_000)]
        async fn $peer($argument: $key) -> $value $body
    };
}

pair!(our_number, peer_number, (id: u64) -> u64 { id });
pair!(our_struct, peer_struct, (id: u64) -> Product { Product::new(id) });
pair!(our_arc, peer_arc, (id: u64) -> Arc<Product> { Arc::new(Product::new(id)) });

#[cached(
    ttl = 3600,
    jitter = 600,
    null_ttl = 60,
    lock = true,
    capacity = 200_000
)]
async fn our_text(name: &str) -> usize {
    name.len()
}

#[concurrent_cached(
    ttl_secs = 3600,
    max_size = 200_000,
    key = "String",
    convert = "{ name.to_owned() }"
)]
async fn peer_text(name: &str) -> usize {
    name.len()
}

static MOKA: LazyLock<moka::future::Cache<u64, u64>> = LazyLock::new(|| {
    moka::future::Cache::builder()
        .max_capacity(200_000)
        .time_to_live(Duration::from_secs(3600))
        .build()
});
static QUICK: LazyLock<quick_cache::sync::Cache<u64, u64>> =
    LazyLock::new(|| quick_cache::sync::Cache::new(200_000));
static NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..ZIPF_KEYS).map(|id| format!("product-{id}")).collect());

async fn moka_number(id: u64) -> u64 {
    MOKA.get_with(id, async { id }).await
}

async fn quick_number(id: u64) -> u64 {
    QUICK.get(&id).unwrap_or_else(|| {
        QUICK.insert(id, id);
        id
    })
}

/// Keys drawn with a probability of one over their rank.
fn zipf() -> Vec<u64> {
    let mut total = 0.0;
    let cumulative: Vec<f64> = (1..=ZIPF_KEYS)
        .map(|rank| {
            total += 1.0 / rank as f64;
            total
        })
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let draws = std::iter::repeat_with(|| random.f64() * total).take(CALLS);
    draws
        .map(|draw| cumulative.partition_point(|&sum| sum < draw) as u64)
        .collect()
}

/// Nanoseconds for each call, with `threads` threads that each call for all of `keys`.
async fn time<F: Future>(threads: usize, keys: &[u64], call: impl Fn(u64) -> F + Sync) -> f64 {
    // Every key is loaded or confirmed first, so that what is timed is hits.
    let mut distinct = keys.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    futures_util::stream::iter(distinct)
        .for_each_concurrent(64, async |key| drop(call(key).await))
        .await;

    let (runtime, start) = (tokio::runtime::Handle::current(), Barrier::new(threads));
    let work = || {
        start.wait();
        let began = Instant::now();
        runtime.block_on(async {
            for &key in keys {
                black_box(call(black_box(key)).await);
            }
        });
        began.elapsed().as_nanos() as f64 / keys.len() as f64
    };
    std::thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        handles
            .into_iter()
            .map(|handle| handle.join().expect("a hit does not panic"))
            .fold(0.0, f64::max)
    })
}

pub(crate) async fn run(rounds: usize) {
    let (one, zipf) = (vec![7; CALLS], zipf());
    for (title, threads, keys) in [
        ("one key, 1 thread", 1, &one),
        ("one key, 2 threads", 2, &one),
        ("Zipf over 100,000 keys", 1, &zipf),
    ] {
        Contest::new(format!("Local hit, u64, {title}: ns a call"))
            .enter("cached", || time(threads, keys, peer_number))
            .enter("cache-layer", || time(threads, keys, our_number))
            .enter("moka get_with", || time(threads, keys, moka_number))
            .enter("quick_cache, no TTL", || time(threads, keys, quick_number))
            .run(rounds)
            .await;
    }
    println!(
        "  allocations for each hit of cache-layer: {}",
        allocations(|| our_number(7))
    );

    let name = |id: u64| NAMES[id as usize].as_str();
    for (title, keys) in [("one key", &one), ("Zipf", &zipf)] {
        Contest::new(format!("Local hit, &str keys, {title}: ns a call"))
            .enter("cached", || time(1, keys, |id| peer_text(name(id))))
            .enter("cache-layer", || time(1, keys, |id| our_text(name(id))))
            .run(rounds)
            .await;
        Contest::new(format!("Local hit, struct values, {title}: ns a call"))
            .enter("cached", || time(1, keys, peer_struct))
            .enter("cache-layer", || time(1, keys, our_struct))
            .run(rounds)
            .await;
        Contest::new(format!("Local hit, Arc values, {title}: ns a call"))
            .enter("cached", || time(1, keys, peer_arc))
            .enter("cache-layer", || time(1, keys, our_arc))
            .run(rounds)
            .await;
    }
}
