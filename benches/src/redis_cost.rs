//! What each thing that a process does costs Redis, from which a large fleet can be worked out.

use std::time::Duration;

use anyhow::Result;
use cache_layer::{Cache, Store, cached};
use cache_layer_tests::Redis;
use futures_util::StreamExt;
use tokio::task::JoinSet;

use crate::contest::Contest;

const CALLS: u32 = 500;
const LISTENERS: usize = 200;
const IDLE: Duration = Duration::from_millis(10_500);

static ROWS: Cache<u64, String> = Cache::new("row").capacity(0);

#[cached(ttl = 3600, jitter = 600, cache = ROWS)]
async fn row(id: u64) -> String {
    format!("{id:0200}")
}

async fn cpu_seconds(redis: &Redis) -> f64 {
    let mut total = 0.0;
    for field in ["used_cpu_sys", "used_cpu_user"] {
        let seconds = redis
            .info(field)
            .await
            .and_then(|it| it.parse::<f64>().ok());
        total += seconds.expect("Redis reports its processor time");
    }
    total
}

/// Microseconds for each call. They go one by one, so none shares a system call with another.
async fn cost(redis: &Redis, store: &Store, call: impl AsyncFn()) -> f64 {
    let before = cpu_seconds(redis).await;
    for _ in 0..CALLS {
        store.scope(call()).await;
    }
    (cpu_seconds(redis).await - before) * 1e6 / f64::from(CALLS)
}

pub(crate) async fn run(rounds: usize) -> Result<()> {
    let redis = Redis::builder().config("appendonly no").start().await;
    let alone = Store::builder("alone").redis(redis.url()).build()?;
    alone.ready().await;
    redis.reset_counts().await;
    tokio::time::sleep(IDLE).await;
    let idle = redis.counts().await.total() as f64 / IDLE.as_secs_f64();

    let heard = Store::builder("heard").redis(redis.url()).build()?;
    heard.ready().await;
    let mut listeners = JoinSet::new();
    for _ in 0..LISTENERS {
        let mut listener = redis::Client::open(redis.url())?.get_async_pubsub().await?;
        listener.subscribe("heard:#events").await?;
        listeners.spawn(listener.into_on_message().count());
    }

    let hit = async || drop(row(0).await);
    let miss = async || drop(row(fastrand::u64(1..)).await);
    let invalidate = async || ROWS.invalidate(&1).await.expect("Redis is up");
    let crowded = |what| format!("{what}, {LISTENERS} listeners");
    Contest::new("Redis's processor time: microseconds a call")
        .enter("hit", || cost(&redis, &alone, hit))
        .enter("load", || cost(&redis, &alone, miss))
        .enter(crowded("load"), || cost(&redis, &heard, miss))
        .enter("invalidation", || cost(&redis, &alone, invalidate))
        .enter(crowded("invalidation"), || cost(&redis, &heard, invalidate))
        .run(rounds)
        .await;
    println!("  commands a second from an idle process: {idle:.1}");
    Ok(())
}
