//! A hit in Redis, and the round trips of a cold miss.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use cache_layer::{Store, cached};
use cache_layer_tests::{Proxy, Redis};
use cached::AsyncRedisCache;
use cached::macros::concurrent_cached;
use redis::AsyncTypedCommands;
use redis::aio::MultiplexedConnection;

use crate::contest::{Contest, spread, time_tasks};

const TASKS: usize = 64;

/// Each task has keys of its own, so no calls merge.
const KEYS_EACH: usize = 500;

/// The kernel takes some tenths of a second to settle a contender's threads on the cores.
const PASSES: usize = 6;

const LONE_CALLS: u64 = 4000;
const SPARSE_CALLS: u64 = 200;

static URL: OnceLock<String> = OnceLock::new();

fn value(id: u64) -> String {
    format!("{id:0200}")
}

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, capacity = 0)]
async fn ours(id: u64) -> String {
    value(id)
}

/// Every copy is evicted long before its key comes round again.
#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, capacity = 2000)]
async fn evicting(id: u64) -> String {
    value(id)
}

#[concurrent_cached(
    map_error = |error| anyhow::anyhow!("{error}"),
    ty = "AsyncRedisCache<u64, String>",
    create = r#"{
        let builder = AsyncRedisCache::builder("peer").ttl(Duration::from_secs(3600));
        builder.connection_string(URL.wait()).build().await.expect("Redis is up")
    }"#
)]
async fn peer(id: u64) -> Result<String, anyhow::Error> {
    Ok(value(id))
}

async fn get(mut connection: MultiplexedConnection, id: u64) -> Option<String> {
    let reply = connection.get(format!("raw:{id}")).await;
    reply.expect("Redis is up")
}

/// Thousands of calls a second.
async fn throughput<F: Future + Send, C>(call: C) -> f64
where
    C: FnMut(u64) -> F + Clone + Send + 'static,
{
    let seconds = time_tasks(TASKS, |task| {
        let mut call = call.clone();
        async move {
            for nth in 0..PASSES * KEYS_EACH {
                black_box(call((task * KEYS_EACH + nth % KEYS_EACH) as u64).await);
            }
        }
    });
    (TASKS * PASSES * KEYS_EACH) as f64 / seconds.await / 1000.0
}

/// Microseconds for each call of one task, which waits for one before it makes the next.
async fn latency<F: Future + Send, C>(call: C) -> f64
where
    C: FnMut(u64) -> F + Clone + Send + 'static,
{
    let seconds = time_tasks(1, |_| {
        let mut call = call.clone();
        async move {
            for id in 0..LONE_CALLS {
                black_box(call(id).await);
            }
        }
    });
    seconds.await * 1e6 / LONE_CALLS as f64
}

/// The median of the microseconds that a call takes when every thread has had time to fall asleep.
async fn sparse_latency<F: Future + Send, C>(mut call: C) -> f64
where
    C: FnMut(u64) -> F + Send + 'static,
{
    let task = tokio::spawn(async move {
        let mut micros = Vec::new();
        for id in 0..SPARSE_CALLS {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let began = Instant::now();
            black_box(call(id).await);
            micros.push(began.elapsed().as_secs_f64() * 1e6);
        }
        spread(micros)[1]
    });
    task.await.expect("the task does not panic")
}

pub(crate) async fn run(rounds: usize, redis: &Redis) -> Result<()> {
    URL.get_or_init(|| redis.url());
    let mut connection = redis::Client::open(redis.url())?
        .get_multiplexed_async_connection()
        .await?;
    let pairs: Vec<_> = (0..(TASKS * KEYS_EACH) as u64)
        .map(|id| (format!("raw:{id}"), value(id)))
        .collect();
    connection.mset(&pairs).await?;
    let raw = move |id| get(connection.clone(), id);
    Contest::new("Redis hit, 64 tasks, 200-byte values: thousands of calls a second")
        .enter("raw GET", || throughput(raw.clone()))
        .enter("cache-layer, no local tier", || throughput(ours))
        .enter("cache-layer, evicting on each call", || {
            throughput(evicting)
        })
        .enter("cached on Redis", || {
            throughput(|id| async move { peer(id).await.expect("Redis is up") })
        })
        .run(rounds)
        .await;

    Contest::new("Redis hit, one caller: microseconds a call")
        .enter("raw GET", || latency(raw.clone()))
        .enter("cache-layer, no local tier", || latency(ours))
        .enter("cached on Redis", || {
            latency(|id| async move { peer(id).await.expect("Redis is up") })
        })
        .run(rounds)
        .await;

    Contest::new("The same with a pause before each call")
        .enter("raw GET", || sparse_latency(raw.clone()))
        .enter("cache-layer, no local tier", || sparse_latency(ours))
        .run(rounds)
        .await;

    over_a_link(rounds, &Proxy::start(redis.addr())).await
}

/// The proxy stands in for a network.
async fn over_a_link(rounds: usize, proxy: &Proxy) -> Result<()> {
    let store = Store::builder("bench").redis(proxy.url()).build()?;
    store.ready().await;
    let mut probe = redis::Client::open(proxy.url())?
        .get_multiplexed_async_connection()
        .await?;
    let (connection, scope) = (probe.clone(), store.clone());
    let raw = move |id| get(connection.clone(), id);
    let scoped = move |id| scope.scope(ours(id));
    Contest::new("One caller through a proxy")
        .enter("raw GET", || latency(raw.clone()))
        .enter("cache-layer, no local tier", || latency(scoped.clone()))
        .run(rounds)
        .await;

    // With a slow link, the time that a miss takes is its round trips.
    proxy.all().delay(Duration::from_millis(40));
    let mut trips = Vec::new();
    for id in (u64::MAX - rounds as u64)..=u64::MAX {
        let began = Instant::now();
        probe.ping().await?;
        let one = began.elapsed();
        store.scope(ours(id)).await;
        trips.push((began.elapsed() - one).div_duration_f64(one));
    }
    let (first, [least, median, most]) = (trips.remove(0), spread(trips));
    println!("\nCold miss: {median:.1} round trips ({least:.1} to {most:.1})");
    println!("  the first after a long run of hits: {first:.1}");
    Ok(())
}
