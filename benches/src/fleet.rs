//! What passes between processes: the end of a load, and an invalidation.
//!
//! Workers are copies of this program. Each reads an order a line and answers with one line.

use std::process::Stdio;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use cache_layer::{Cache, Store, cached};
use cache_layer_tests::Redis;
use futures_util::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::contest::spread;

const CALLERS: usize = 500;

static ENDS: Cache<u64, u64> = Cache::new("end");
static WATCHED: Cache<u64, u64> = Cache::new("watched");
static LOADS: AtomicU64 = AtomicU64::new(0);

/// Microseconds on the one clock that the processes of a host share.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_micros() as u64)
}

/// The value is when its load ended.
#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, cache = ENDS)]
async fn slow(id: u64) -> u64 {
    LOADS.fetch_add(1, SeqCst);
    tokio::time::sleep(Duration::from_millis(200)).await;
    now()
}

/// The value is when the copy was found to be gone.
#[cached(ttl = 3600, cache = WATCHED, local = true)]
async fn watched(id: u64) -> u64 {
    now()
}

pub(crate) async fn work(url: &str) -> Result<()> {
    Store::builder("bench").redis(url).install()?.ready().await;
    println!("0");
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    while let Some(order) = orders.next_line().await? {
        let (verb, id) = order.split_once(' ').context("an order has two words")?;
        let id = id.parse()?;
        match verb {
            "stampede" => {
                let call = |_| tokio::spawn(async move { slow(id).await.abs_diff(now()) });
                let lateness = try_join_all((0..CALLERS).map(call)).await?;
                println!("{}", lateness.into_iter().max().unwrap_or_default());
            }
            "loads" => println!("{}", LOADS.swap(0, SeqCst)),
            _ => {
                let first = watched(id).await;
                println!("0");
                while watched(id).await == first {
                    std::thread::yield_now();
                }
                println!("{}", watched(id).await);
            }
        }
    }
    Ok(())
}

struct Worker {
    orders: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Worker {
    async fn start(redis: &Redis) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["--worker", &redis.url()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        let mut process = command.spawn()?;
        let (orders, answers) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .context("both are piped")?;
        let mut worker = Self {
            orders,
            answers: BufReader::new(answers).lines(),
            _process: process,
        };
        worker.answer().await?;
        Ok(worker)
    }

    async fn ask(&mut self, verb: &str, id: u64) -> Result<u64> {
        self.orders
            .write_all(format!("{verb} {id}\n").as_bytes())
            .await?;
        self.answer().await
    }

    async fn answer(&mut self) -> Result<u64> {
        Ok(self
            .answers
            .next_line()
            .await?
            .context("a worker has died")?
            .parse()?)
    }
}

pub(crate) async fn run(rounds: usize, redis: &Redis) -> Result<()> {
    println!("\nOne cold key, {CALLERS} callers in each process");
    for processes in [4, 16] {
        let mut workers = try_join_all((0..processes).map(|_| Worker::start(redis))).await?;
        let (mut lateness, mut commands) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            let id = fastrand::u64(..);
            redis.reset_counts().await;
            let late =
                try_join_all(workers.iter_mut().map(|worker| worker.ask("stampede", id))).await?;
            commands.push(redis.counts().await.total() as f64);
            lateness.push(late.into_iter().max().unwrap_or_default() as f64 / 1000.0);
            let loads: u64 = try_join_all(workers.iter_mut().map(|worker| worker.ask("loads", id)))
                .await?
                .iter()
                .sum();
            ensure!(loads == 1, "{loads} loads of one key");
        }
        let ([least, median, most], [_, commands, _]) = (spread(lateness), spread(commands));
        println!(
            "  {processes:>2} processes: 1 load, {commands} Redis commands, the last caller {median:.2} ms after the load ({least:.2} to {most:.2})"
        );
    }

    let mut watcher = Worker::start(redis).await?;
    let mut delays = Vec::new();
    for id in 0..rounds as u64 * 20 {
        watcher.ask("watch", id).await?;
        let began = now();
        WATCHED.invalidate(&id).await?;
        delays.push(watcher.answer().await?.saturating_sub(began) as f64 / 1000.0);
    }
    let [least, median, most] = spread(delays);
    println!("\nInvalidation seen by another process: {median:.2} ms ({least:.2} to {most:.2})");
    Ok(())
}
