//! Connections. Nothing outside this module names the redis crate.

#[cfg(not(feature = "redis"))]
mod absent;
#[cfg(feature = "redis")]
mod convert;
#[cfg(feature = "redis")]
mod subscriber;
#[cfg(feature = "redis")]
mod topology;

#[cfg(not(feature = "redis"))]
pub(crate) use self::absent::{Address, Connection, Inbox, Pinger, Topology, digest};
#[cfg(feature = "redis")]
pub(crate) use self::{
    convert::digest,
    subscriber::{Inbox, Pinger},
    topology::{Address, Connection, Topology},
};
