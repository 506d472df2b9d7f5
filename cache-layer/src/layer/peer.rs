//! The address that a request came from.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::Once,
};

use http::{Extensions, request::Parts};

/// The other end of a connection, as a key for [`Clients`](crate::Clients).
///
/// An IPv6 address stands for its /64 network, because one host can use all of that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Peer(IpAddr);

impl Peer {
    /// The peer of a request served by tonic, or by axum through
    /// `into_make_service_with_connect_info::<SocketAddr>()`.
    ///
    /// Headers such as `X-Forwarded-For` are not read, since any client can write them. Behind a
    /// proxy that you trust, write a key function that reads the header which it sets.
    pub fn of(request: &Parts) -> Option<Self> {
        static WARNING: Once = Once::new();

        let peer = address(&request.extensions).map(|address| address.ip().into());
        if peer.is_none() {
            WARNING.call_once(|| {
                tracing::warn!(
                    "a request has no peer address, so per-client limits do not apply to it; \
                     axum needs `into_make_service_with_connect_info`"
                );
            });
        }
        peer
    }
}

impl From<IpAddr> for Peer {
    fn from(address: IpAddr) -> Self {
        Self(match address.to_canonical() {
            IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            v4 => v4,
        })
    }
}

fn address(extensions: &Extensions) -> Option<SocketAddr> {
    if let Some(info) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(info.0);
    }
    #[cfg(feature = "grpc")]
    if let Some(info) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return info.remote_addr();
    }
    None
}
