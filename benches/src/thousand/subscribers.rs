//! Connections that subscribe as a process does, and note how late each invalidation comes.
//!
//! They only find the keys in what arrives, because a thousand stores that acted on every message
//! would need many more cores than Redis does.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use cache_layer_tests::Redis;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

/// Its keys are the nanoseconds from the epoch to their invalidation. Nothing else in a message
/// has an `@`.
pub(super) const CACHE: &str = "made@";

pub(super) struct Subscribers {
    pub(super) epoch: Instant,
    heard: Arc<Heard>,
    tasks: JoinSet<Result<()>>,
}

#[derive(Default)]
struct Heard {
    invalidations: AtomicU64,
    latest_nanos: AtomicU64,
}

impl Subscribers {
    /// In a mixed fleet, one subscribes as the first release does.
    pub(super) async fn start(redis: &Redis, count: usize, is_mixed: bool) -> Result<Self> {
        let (epoch, heard, mut tasks) = (Instant::now(), Arc::<Heard>::default(), JoinSet::new());
        for place in 0..count {
            let mut subscribe = redis::cmd("SUBSCRIBE");
            subscribe.arg("shop:#events");
            if !is_mixed || place > 0 {
                subscribe.arg("shop:#runs");
            }
            let mut socket = TcpStream::connect(redis.addr()).await?;
            socket.write_all(&subscribe.get_packed_command()).await?;
            socket.readable().await?;
            tasks.spawn(listen(socket, epoch, heard.clone()));
        }
        Ok(Self {
            epoch,
            heard,
            tasks,
        })
    }

    /// Waits until each has heard `count` more, and gives the longest time that any took.
    pub(super) async fn await_all(&self, count: u64) -> Result<Duration> {
        let (heard, began) = (&self.heard, Instant::now());
        let expected = count * self.tasks.len() as u64;
        while heard.invalidations.load(Relaxed) < expected && began.elapsed().as_secs() < 10 {
            sleep(Duration::from_millis(10)).await;
        }
        let count = heard.invalidations.swap(0, Relaxed);
        ensure!(count == expected, "{count} were heard, of {expected}");
        Ok(Duration::from_nanos(heard.latest_nanos.swap(0, Relaxed)))
    }
}

async fn listen(mut socket: TcpStream, epoch: Instant, heard: Arc<Heard>) -> Result<()> {
    let mut bytes = Vec::with_capacity(32 << 10);
    while socket.read_buf(&mut bytes).await? > 0 {
        let end = bytes.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        let (mut count, mut earliest) = (0, u64::MAX);
        for rest in str::from_utf8(&bytes[..end])?.split('@').skip(1) {
            let digits = rest.bytes().skip(1).take_while(u8::is_ascii_digit);
            let made_at = digits.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
            (count, earliest) = (count + 1, earliest.min(made_at));
        }
        bytes.drain(..end);
        let late = (epoch.elapsed().as_nanos() as u64).saturating_sub(earliest);
        heard.latest_nanos.fetch_max(late, Relaxed);
        heard.invalidations.fetch_add(count, Relaxed);
    }
    Ok(())
}
