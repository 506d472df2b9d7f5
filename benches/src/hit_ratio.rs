//! The share of a trace's requests that the local tier answers.

use std::cell::Cell;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cache_layer::{Cache, Policy, Store};

pub(crate) async fn run(traces: &[PathBuf], sizes: &[NonZeroUsize]) -> Result<()> {
    if traces.is_empty() {
        println!("\nHit ratio: give a file of one key a line with --trace");
    }
    for path in traces {
        let text = std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let keys: Vec<_> = text
            .trim_start_matches('\u{feff}')
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|key| !key.is_empty())
            .collect();
        anyhow::ensure!(!keys.is_empty(), "{} has no keys", path.display());
        println!(
            "\nHit ratio in percent, {} requests of {}",
            keys.len(),
            path.display()
        );
        println!(
            "  {:>8} {:>12} {:>12} {:>12}",
            "entries", "cache-layer", "quick_cache", "LRU"
        );
        for &size in sizes {
            let misses = [
                ours(&keys, size).await?,
                quick(&keys, size),
                lru(&keys, size),
            ];
            let [ours, quick, lru] =
                misses.map(|misses| 100.0 - 100.0 * misses as f64 / keys.len() as f64);
            println!("  {size:>8} {ours:>12.1} {quick:>12.1} {lru:>12.1}");
        }
    }
    Ok(())
}

async fn ours(keys: &[&str], size: NonZeroUsize) -> Result<usize> {
    let (cache, misses) = (
        Cache::<String, ()>::new("trace").capacity(size.get()),
        Cell::new(0),
    );
    let replay = async {
        for key in keys {
            let load = async || {
                misses.update(|misses| misses + 1);
                Ok::<_, Infallible>(())
            };
            let Ok(()) = cache
                .get_or_load(*key, Policy::new(Policy::FOREVER), load)
                .await;
        }
    };
    Store::builder("trace").build()?.scope(replay).await;
    Ok(misses.get())
}

fn quick(keys: &[&str], size: NonZeroUsize) -> usize {
    let mut cache = quick_cache::unsync::Cache::new(size.get());
    let mut misses = 0;
    for key in keys {
        if cache.get(key).is_none() {
            cache.insert(*key, ());
            misses += 1;
        }
    }
    misses
}

fn lru(keys: &[&str], size: NonZeroUsize) -> usize {
    let mut cache = lru::LruCache::new(size);
    keys.iter()
        .filter(|key| cache.put(**key, ()).is_none())
        .count()
}
