//! The decisions, apart from I/O.
//!
//! Each machine takes an event and the time, and returns what to do. None has an `await`, a lock,
//! a clock or a socket, so each is tested by calling it.

pub(crate) mod audit;
pub(crate) mod confirmation;
pub(crate) mod dependency;
pub(crate) mod flight;
pub(crate) mod flow;
pub(crate) mod follower;
pub(crate) mod freshness;
pub(crate) mod invalidations;
pub(crate) mod lease;
pub(crate) mod liveness;
pub(crate) mod message_path;
pub(crate) mod pace;
pub(crate) mod polling;
mod replay;
pub(crate) mod session;
pub(crate) mod switch;

/// A time for tests.
#[cfg(test)]
fn at(millis: u64) -> crate::clock::Time {
    crate::clock::Time::from_nanos(0) + std::time::Duration::from_millis(millis)
}
