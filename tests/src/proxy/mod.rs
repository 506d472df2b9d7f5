//! A faulty network between a client and its server.

mod links;
mod relay;
mod sniffer;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use tokio::task::{JoinHandle, JoinSet};

pub use self::links::{Links, Traffic};
use self::relay::{Relay, Route};
use crate::Port;
use crate::background::RUNTIME;

/// A TCP proxy on loopback that injects faults and counts traffic.
///
/// It runs on a thread of its own. A fault applies to every byte that is sent after the call that
/// set it has returned.
///
/// ```
/// use cache_layer_tests::{Proxy, Redis};
///
/// # #[tokio::main] async fn main() {
/// let redis = Redis::start().await;
/// let proxy = Proxy::start(redis.addr());
/// // A client of `proxy.url()` can now run commands, but hears no messages.
/// proxy.subscribers().stall();
/// proxy.heal();
/// # }
/// ```
#[derive(Debug)]
pub struct Proxy {
    route: Arc<Route>,
    task: JoinHandle<()>,
    addr: SocketAddr,
}

impl Proxy {
    /// Starts a proxy to `server`, which must be on loopback.
    pub fn start(server: SocketAddr) -> Self {
        assert!(server.ip().is_loopback(), "{server} is not on loopback");
        let (listener, port) = (0..100)
            .map(|_| Port::reserve())
            .find_map(|port| Some((TcpListener::bind(port.addr()).ok()?, port)))
            .expect("a port to listen on");
        let route = Arc::new(Route::new(server));
        Self {
            addr: port.addr(),
            task: RUNTIME.spawn(serve(listener, port, route.clone())),
            route,
        }
    }

    /// The address that clients connect to.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// A Redis URL for that address.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    /// Every connection.
    pub fn all(&self) -> &Links {
        &self.route.all
    }

    /// The connections that have sent `SUBSCRIBE` or one of its kin, from that command on. They
    /// cannot be told apart under TLS.
    pub fn subscribers(&self) -> &Links {
        &self.route.subscribers
    }

    /// Ends every fault.
    pub fn heal(&self) {
        self.all().heal();
        self.subscribers().heal();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.all().refuse();
        self.task.abort();
    }
}

async fn serve(listener: TcpListener, _claim: Port, route: Arc<Route>) {
    listener.set_nonblocking(true).expect("set up the listener");
    let listener = tokio::net::TcpListener::from_std(listener).expect("register the listener");
    let mut relays = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = relays.join_next() => {}
            accepted = listener.accept() => {
                if let Ok((client, _)) = accepted {
                    relays.spawn(Relay::new(route.clone()).run(client));
                }
            }
        }
    }
}
