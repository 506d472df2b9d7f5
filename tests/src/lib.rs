//! Servers, processes and faults for the tests of `cache-layer`.
//!
//! | to | use |
//! |---|---|
//! | run a real Redis, and kill, freeze or restart it | [`Redis`] |
//! | run part of a test in other processes | [`Role`], [`Worker`], [`Parent`] |
//! | count loads, and hold one half-way | [`Gate`] |
//! | wait without sleeping | [`eventually`], [`eventually_async`], [`within`] |
//!
//! Everything listens on loopback, and ends with its handle or with the test's process, however
//! that ends. Whatever goes wrong is a panic that names the cause. Deadlines run on the real
//! clock, so they hold when a test has paused tokio's.

mod background;
mod gate;
mod port;
mod process;
mod server;
mod wait;
mod worker;

pub use gate::Gate;
pub use port::Port;
pub use server::{CommandCounts, Redis, RedisBuilder};
pub use wait::{DEADLINE, Outcome, eventually, eventually_async, within};
pub use worker::{Parent, Role, Worker};
