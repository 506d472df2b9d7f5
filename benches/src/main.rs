//! Runs this library and its peers in interleaved rounds, and prints medians, spread and ratios.

mod contest;
mod fleet;
mod growth;
mod guard;
mod hit;
mod hit_ratio;
mod http;
mod memory;
mod miss;
mod nested;
mod outbox;
mod overload;
mod redis_hit;
mod scale;
mod thousand;
mod values;

use std::path::PathBuf;

use anyhow::Result;
use cache_layer::Store;
use cache_layer_tests::Redis;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// What to measure; everything by default.
    benches: Vec<Bench>,
    /// How many rounds each contender runs.
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// For `hit-ratio`: a file of one key a line. May be repeated.
    #[arg(long)]
    trace: Vec<PathBuf>,
    /// For `hit-ratio`: the sizes of cache to try.
    #[arg(long, value_delimiter = ',', default_value = "300,1250,3000,10000")]
    sizes: Vec<std::num::NonZeroUsize>,
    /// For `overload`: leaves out the other limiters, which take most of the time.
    #[arg(long)]
    no_peers: bool,
    /// Runs as one process of a fleet, on the Redis that the parent started.
    #[arg(long, hide = true)]
    worker: Option<String>,
    /// Runs one case of `scale`, on the Redis that the parent started.
    #[arg(long, hide = true, num_args = 3)]
    scale_case: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bench {
    Hit,
    Miss,
    RedisHit,
    Nested,
    Values,
    Guard,
    Http,
    Fleet,
    Thousand,
    HitRatio,
    Memory,
    Growth,
    Scale,
    Outbox,
    // Last, because tokio reads its clock more slowly once any runtime has paused it.
    Overload,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(url) = &arguments.worker {
        return fleet::work(url).await;
    }
    if let [case, size, url] = &arguments.scale_case[..] {
        return scale::work(case, size.parse()?, url).await;
    }
    anyhow::ensure!(
        !cfg!(debug_assertions),
        "the figures mean nothing without --release"
    );

    let redis = Redis::builder().config("appendonly no").start().await;
    Store::builder("bench")
        .redis(redis.url())
        .install()?
        .ready()
        .await;
    let rounds = arguments.rounds.into();
    let chosen = |bench: &&Bench| arguments.benches.is_empty() || arguments.benches.contains(bench);
    for bench in Bench::value_variants().iter().filter(chosen) {
        match bench {
            Bench::Hit => hit::run(rounds).await,
            Bench::Miss => miss::run(rounds).await?,
            Bench::RedisHit => redis_hit::run(rounds, &redis).await?,
            Bench::Nested => nested::run(rounds, &redis).await?,
            Bench::Values => values::run(rounds, &redis).await?,
            Bench::Guard => guard::run(rounds).await?,
            Bench::Http => http::run(rounds).await?,
            Bench::Fleet => fleet::run(rounds, &redis).await?,
            Bench::Thousand => thousand::run(rounds).await?,
            Bench::HitRatio => hit_ratio::run(&arguments.trace, &arguments.sizes).await?,
            Bench::Memory => memory::run()?,
            Bench::Growth => growth::run(rounds).await?,
            Bench::Overload => {
                let with_peers = !arguments.no_peers;
                tokio::task::spawn_blocking(move || overload::run(with_peers)).await??;
            }
            Bench::Outbox => outbox::run(rounds).await?,
            Bench::Scale => scale::run(rounds).await?,
        }
    }
    Ok(())
}
