//! Loopback ports that stay a test's own while nothing listens on them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ranges from which Linux and macOS serve `bind(0)` and outgoing connections.
const RANGE: Range<u16> = 20_000..32_000;

/// A free TCP port on loopback that no other test takes while this value lives.
///
/// So the port of a killed server refuses connections until that server is back, and never leads
/// to another test's server. The claim is a UDP socket with the same number, which holds across
/// processes and ends with its owner.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    /// Claims a port.
    pub fn reserve() -> Self {
        (0..1000)
            .find_map(|_| Self::claim(fastrand::u16(RANGE)))
            .expect("a free port on loopback")
    }

    fn claim(number: u16) -> Option<Self> {
        let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _claim = UdpSocket::bind(addr).ok()?;
        TcpListener::bind(addr).ok()?;
        Some(Self { addr, _claim })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.addr.port()
    }

    /// The port with its loopback address.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// A Redis URL for this port.
    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }
}
