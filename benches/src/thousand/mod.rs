//! What a thousand processes cost one Redis: their invalidations, confirmations and heartbeats.

mod subscribers;

use std::time::Duration;

use anyhow::{Result, ensure};
use cache_layer::{Cache, Store, cached};
use cache_layer_tests::Redis;
use futures_util::future::try_join_all;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use self::subscribers::{CACHE, Subscribers};
use crate::contest::spread;

const PROCESSES: usize = 1000;
const WRITERS: usize = 10;
const ROUND: Duration = Duration::from_secs(2);

const HOT_KEYS: u32 = 1000;
/// This many stores, with time running this much faster, stand for the fleet's confirmations.
const READERS: usize = 16;
const SPEED: u32 = 15;
const LOCAL_TTL: Duration = Duration::from_secs(60);

/// Two whole rounds of the slowest heartbeat but one.
const IDLE: Duration = Duration::from_secs(10);

static STAMPED: Cache<u64, ()> = Cache::new(CACHE);

#[cached(ttl = "1h")]
async fn row(id: u32) -> String {
    format!("{id:0200}")
}

/// How each writer makes its invalidations.
#[derive(Clone, Copy)]
enum Writing {
    /// This many callers each await one before they make the next.
    Callers(usize),
    /// This many a second, at random times, however long they take.
    Rate(f64),
}

pub(crate) async fn run(rounds: usize) -> Result<()> {
    // A store has four sockets and a runtime.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files)?;

    let redis = Redis::builder().config("appendonly no").start().await;
    invalidations(&redis, rounds.min(3)).await?;
    confirmations(&redis).await?;
    heartbeats(&redis).await
}

async fn invalidations(redis: &Redis, rounds: usize) -> Result<()> {
    let writers = connect(redis, WRITERS, LOCAL_TTL).await?;
    println!(
        "\n{:<46} {:>8} {:>10} {:>13}",
        format!("Invalidations by {WRITERS} writers, {PROCESSES} subscribers"),
        "a second",
        "latest, ms",
        "Redis's cores"
    );
    for (fleet, is_mixed) in [("this release", false), ("a mixed fleet", true)] {
        let subscribers = Subscribers::start(redis, PROCESSES, is_mixed).await?;
        for (name, writing) in [
            ("1 caller each", Writing::Callers(1)),
            ("4 callers each", Writing::Callers(4)),
            ("16 callers each", Writing::Callers(16)),
            ("a steady rate", Writing::Rate(250.0)),
        ] {
            let mut figures: [Vec<f64>; 3] = Default::default();
            for _ in 0..rounds {
                let meter = Meter::start(redis).await;
                let made = write(&writers, writing, &subscribers).await?;
                let (seconds, cores) = meter.read().await;
                let latest = subscribers.await_all(made).await?.as_secs_f64() * 1e3;
                let round = [made as f64 / seconds, latest, cores];
                (figures.iter_mut().zip(round)).for_each(|(all, one)| all.push(one));
            }
            let [[_, rate, _], [_, _, latest], [_, cores, _]] = figures.map(spread);
            let name = format!("{fleet}, {name}");
            println!("  {name:<44} {rate:>8.0} {latest:>10.1} {cores:>13.2}");
        }
    }
    Ok(())
}

/// Invalidates for a round, and gives how many it made.
async fn write(writers: &[Store], writing: Writing, subscribers: &Subscribers) -> Result<u64> {
    let (ends, epoch) = (Instant::now() + ROUND, subscribers.epoch);
    let invalidate = move || async move {
        let made_at = epoch.elapsed().as_nanos() as u64;
        STAMPED.invalidate(&made_at).await.map(|()| 1)
    };
    let mut callers = JoinSet::new();
    match writing {
        Writing::Callers(count) => {
            for store in writers.iter().cycle().take(count * writers.len()) {
                callers.spawn(store.scope(async move {
                    let mut made = 0;
                    while Instant::now() < ends {
                        made += invalidate().await?;
                    }
                    Ok(made)
                }));
            }
        }
        Writing::Rate(rate) => {
            let (mut next, rate) = (Instant::now(), rate * writers.len() as f64);
            while next < ends {
                sleep_until(next).await;
                callers.spawn(writers[fastrand::usize(..writers.len())].scope(invalidate()));
                next += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
            }
        }
    }
    let made: Result<u64, _> = callers.join_all().await.into_iter().sum();
    Ok(made?)
}

async fn confirmations(redis: &Redis) -> Result<()> {
    let (local_ttl, second) = (LOCAL_TTL / SPEED, Duration::from_secs(1) / SPEED);
    let readers = connect(redis, READERS, local_ttl).await?;
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for store in &readers {
        tasks.spawn(store.scope(async move {
            loop {
                // Keys come into use over one `local_ttl`, so that they do not all fall due at once.
                let share = began.elapsed().div_duration_f64(local_ttl).min(1.0);
                // Each is read once a second on average, and few in the same millisecond.
                let pause = Duration::from_millis(1);
                let (paused, in_use) = (Instant::now(), f64::from(HOT_KEYS) * share);
                sleep(pause).await;
                let reads = in_use * paused.elapsed().div_duration_f64(second);
                for _ in 0..reads.round() as u32 {
                    row(fastrand::u32(..in_use.ceil() as u32)).await;
                }
            }
        }));
    }
    sleep(local_ttl * 3 / 2).await;
    let meter = Meter::start(redis).await;
    sleep(local_ttl * 3).await;
    let (seconds, cores) = meter.read().await;
    let counts = redis.counts().await;
    ensure!(counts.of("set") == 0, "a hot key was loaded again");

    let scale = PROCESSES as f64 / READERS as f64 / f64::from(SPEED);
    let reads = counts.of("mget") as f64 / seconds * scale;
    println!(
        "\nConfirming {HOT_KEYS} hot keys in {PROCESSES} processes, scaled from {READERS} stores: \
         {reads:.0} reads a second, {:.3} of a core",
        cores * scale
    );
    Ok(())
}

async fn heartbeats(redis: &Redis) -> Result<()> {
    let _idle = connect(redis, PROCESSES, LOCAL_TTL).await?;
    let meter = Meter::start(redis).await;
    sleep(IDLE).await;
    let (seconds, cores) = meter.read().await;
    let commands = redis.counts().await.total() as f64 / seconds;
    println!("{PROCESSES} idle stores: {commands:.0} commands a second, {cores:.3} of a core");
    Ok(())
}

/// Stores that connect one after another, over a second, so that their heartbeats are apart.
async fn connect(redis: &Redis, count: usize, local_ttl: Duration) -> Result<Vec<Store>> {
    let connect = async |place| {
        sleep(Duration::from_secs(1) * place / count as u32).await;
        // On a busy machine, the figures are to show that Redis is behind, and no error.
        let builder = Store::builder("shop").timeout(Duration::from_secs(5));
        let builder = builder.local_ttl(local_ttl);
        let store = builder.redis(redis.url()).build()?;
        store.ready().await;
        Ok(store)
    };
    try_join_all((0..count as u32).map(connect)).await
}

/// Redis's use of the processor since some moment, at which its counts of commands are reset.
struct Meter<'a> {
    redis: &'a Redis,
    began: Instant,
    used: f64,
}

impl<'a> Meter<'a> {
    async fn start(redis: &'a Redis) -> Self {
        redis.reset_counts().await;
        let (used, began) = (cpu_seconds(redis).await, Instant::now());
        Self { redis, began, used }
    }

    /// The seconds that have passed, and the cores that Redis has kept busy.
    async fn read(self) -> (f64, f64) {
        let seconds = self.began.elapsed().as_secs_f64();
        let used = cpu_seconds(self.redis).await - self.used;
        (seconds, used / seconds)
    }
}

async fn cpu_seconds(redis: &Redis) -> f64 {
    let mut total = 0.0;
    for field in ["used_cpu_sys", "used_cpu_user"] {
        let seconds = redis.info(field).await;
        let seconds = seconds.and_then(|it| it.parse::<f64>().ok());
        total += seconds.expect("Redis reports its processor time");
    }
    total
}
