//! One connection through the proxy.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, timeout_at};

use super::links::{Fault, Links};
use super::sniffer::Sniffer;

const CHUNK_BYTES: usize = 64 * 1024;
/// With this many chunks held in one direction, TCP pushes back on the sender.
const HELD_CHUNKS: usize = 1024;

/// What all of a proxy's connections share.
#[derive(Debug)]
pub(super) struct Route {
    server: SocketAddr,
    pub(super) all: Links,
    pub(super) subscribers: Links,
    changed: Arc<Notify>,
}

impl Route {
    pub(super) fn new(server: SocketAddr) -> Self {
        let changed = Arc::new(Notify::new());
        Self {
            server,
            all: Links::new(changed.clone()),
            subscribers: Links::new(changed.clone()),
            changed,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Reply,
}

pub(super) struct Relay {
    route: Arc<Route>,
    /// The number of cuts in each class of connections when this one joined it.
    joined_all: u64,
    joined_subscribers: OnceLock<u64>,
    client_spoke_last: AtomicBool,
}

impl Relay {
    pub(super) fn new(route: Arc<Route>) -> Self {
        Self {
            joined_all: join(&route.all),
            joined_subscribers: OnceLock::new(),
            client_spoke_last: AtomicBool::new(false),
            route,
        }
    }

    pub(super) async fn run(self, client: TcpStream) {
        tokio::select! {
            biased;
            () = self.cut() => {}
            _ = self.relay(client) => {}
        }
    }

    async fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(self.route.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let replies = self.pump(Direction::Reply, from_server, to_client);
        tokio::pin!(replies);
        tokio::select! {
            outcome = &mut replies => outcome,
            _ = self.pump(Direction::Request, from_client, to_server) => replies.await,
        }
    }

    /// Reads apart from writing, so that a delay adds latency without capping throughput.
    async fn pump(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (sender, mut held) = mpsc::channel(HELD_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            let mut sniffer = Sniffer::default();
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let chunk = buffer[..length].to_vec();
                if direction == Direction::Request && sniffer.sees_subscribe(&chunk) {
                    let subscribers = &self.route.subscribers;
                    self.joined_subscribers.get_or_init(|| join(subscribers));
                    // Subscribers may be refused, which `cut` has to look at again.
                    self.route.changed.notify_waiters();
                }
                self.count(direction, length as u64);
                let _ = sender.send((Instant::now(), chunk)).await;
            }
            Ok(())
        };
        let write = async {
            while let Some((sent, chunk)) = held.recv().await {
                self.clearance(direction, sent).await?;
                to.write_all(&chunk).await?;
            }
            // A stalled link hides the close too.
            self.clearance(direction, Instant::now()).await?;
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// Waits until the faults let through what was sent at `sent`.
    async fn clearance(&self, direction: Direction, sent: Instant) -> io::Result<()> {
        loop {
            let changed = self.route.changed.notified();
            // Read before the check for a cut, so that a cut and then a heal lets nothing slip.
            let latency = self.latency(direction);
            if self.is_cut() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            match latency {
                None => changed.await,
                Some(latency) if sent.elapsed() >= latency => return Ok(()),
                Some(latency) => drop(timeout_at(sent + latency, changed).await),
            }
        }
    }

    /// `None` while this direction is stalled.
    fn latency(&self, direction: Direction) -> Option<Duration> {
        self.classes()
            .map(|(links, _)| match (links.state.lock().fault, direction) {
                (Fault::Stall, _) | (Fault::StallReplies, Direction::Reply) => None,
                (Fault::Delay(delay), Direction::Reply) => Some(delay),
                _ => Some(Duration::ZERO),
            })
            .sum()
    }

    async fn cut(&self) {
        loop {
            let changed = self.route.changed.notified();
            if self.is_cut() {
                return;
            }
            changed.await;
        }
    }

    fn is_cut(&self) -> bool {
        self.classes().any(|(links, joined)| {
            let state = links.state.lock();
            state.cuts != joined || state.fault == Fault::Refuse
        })
    }

    fn count(&self, direction: Direction, bytes: u64) {
        let is_request = direction == Direction::Request;
        let follows_request = self.client_spoke_last.swap(is_request, Ordering::Relaxed);
        for (links, _) in self.classes() {
            let traffic = &mut links.state.lock().traffic;
            if is_request {
                traffic.request_bytes += bytes;
                traffic.round_trips += u64::from(!follows_request);
            } else {
                traffic.reply_bytes += bytes;
            }
        }
    }

    fn classes(&self) -> impl Iterator<Item = (&Links, u64)> {
        let subscribed = self.joined_subscribers.get();
        std::iter::once((&self.route.all, self.joined_all))
            .chain(subscribed.map(|&joined| (&self.route.subscribers, joined)))
    }
}

fn join(links: &Links) -> u64 {
    let mut state = links.state.lock();
    state.open += 1;
    state.traffic.connections += 1;
    state.cuts
}

impl Drop for Relay {
    fn drop(&mut self) {
        for (links, _) in self.classes() {
            links.state.lock().open -= 1;
        }
    }
}
