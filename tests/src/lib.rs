//! Servers, processes and faults for the tests of `cache-layer`.
//!
//! | to | use |
//! |---|---|
//! | run a real Redis, and kill, freeze or restart it | [`Redis`] |
//! | fail over, or move a slot | [`Sentinel`], [`Cluster`] |
//! | use TLS | [`Authority`], [`RedisBuilder::tls`] |
//! | break or measure one client's connections | [`Proxy`] |
//! | imitate a service, by changing commands | [`Service`] |
//! | stand in for other processes that subscribe | [`Listener`] |
//! | run part of a test in other processes | [`Role`], [`Worker`], [`Parent`] |
//! | count loads, and hold one half-way | [`Gate`] |
//! | wait without sleeping | [`eventually`], [`eventually_async`], [`within`] |
//!
//! Everything listens on loopback, and ends with its handle or with the test's process, however
//! that ends. Whatever goes wrong is a panic that names the cause. Deadlines run on the real
//! clock, so they hold when a test has paused tokio's.

mod authority;
mod background;
mod cluster;
mod gate;
mod listener;
mod port;
mod process;
mod proxy;
mod sentinel;
mod server;
mod service;
mod wait;
mod worker;

pub use authority::{Authority, Identity};
pub use cluster::{Cluster, Migration};
pub use gate::Gate;
pub use listener::Listener;
pub use port::Port;
pub use proxy::{Links, Proxy, Traffic};
pub use sentinel::Sentinel;
pub use server::{CommandCounts, Redis, RedisBuilder};
pub use service::{Request, Service};
pub use wait::{DEADLINE, Outcome, eventually, eventually_async, within};
pub use worker::{Parent, Role, Worker};
