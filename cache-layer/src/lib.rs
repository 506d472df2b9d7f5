//! Keeps a database standing when its cache stops covering it: when a hot key expires, callers ask
//! for what does not exist, many keys expire together, or Redis dies.
//!
//! ```
//! use cache_layer::{Cache, cached};
//!
//! static RATES: Cache<String, Option<f64>> = Cache::new("rate");
//!
//! // However many callers want a pair, one of them loads it.
//! #[cached(ttl = 3600, jitter = 600, null_ttl = 60, cache = RATES)]
//! async fn exchange_rate(pair: &str) -> std::io::Result<Option<f64>> {
//!     // ...
//! #   Ok((pair == "EURUSD").then_some(1.08))
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! assert_eq!(exchange_rate("EURUSD").await?, Some(1.08));
//! RATES.invalidate("EURUSD").await?; // after a write
//! # Ok(()) }
//! ```
//!
//! That works with no set-up, in one process. Installing a [`Store`] with Redis makes it hold
//! across all of them. Calls need a tokio runtime with timers enabled, as `#[tokio::main]` makes;
//! without timers, tokio panics when one has to wait.
//!
//! | to | use |
//! |---|---|
//! | cache an async function | [`#[cached]`](macro@cached), with a [`Policy`] if the timing is configured |
//! | invalidate, or cache without the attribute | [`Cache`], [`Invalidation`], [`refresh`], [`bypass`] |
//! | share caches between processes | [`Store`] |
//! | bound the load on an origin | [`Guard`], with [`with_priority`], and [`Clients`] for each caller |
//! | do both around a tower service | [`CacheLayer`], [`GuardLayer`] |
//! | keep missing keys and cold starts from the origin | [`Filter`], [`WarmUp`] |
//! | store a type that has no serde form | [`Encoding`], [`Encoded`] |
//! | see what is happening | [`Store::snapshot`], [`with_status`], [`observe`] |
//!
//! # Features
//!
//! | feature | adds |
//! |---|---|
//! | `redis` (default) | one Redis or Valkey server |
//! | `sentinel`, `cluster`, `tls` | those ways of reaching it |
//! | `http` | the layers for axum 0.8 and HTTP clients |
//! | `grpc` | the layers for tonic 0.14 |
//! | `admin` | `Admin`, a page and controls for operators, as an axum router |
//! | `metrics` | counters and histograms through the facade `metrics` 0.25 |
//!
//! The feature `simulation` is for the library's own tests, and is not API.
//!
//! The repository's `docs` folder has the manual, with the promises and their exact limits. Start
//! with `walkthrough.md`.

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
mod cache;
mod clock;
mod env;
mod error;
mod filter;
#[cfg_attr(
    not(feature = "redis"),
    allow(dead_code, reason = "no connection can be made")
)]
mod format;
mod guard;
mod key;
pub mod layer;
mod local;
pub mod observe;
#[cfg_attr(
    not(feature = "redis"),
    allow(dead_code, reason = "no connection can be made")
)]
mod protocol;
mod read;
#[cfg_attr(
    not(feature = "redis"),
    allow(dead_code, unused_variables, reason = "no connection can be made")
)]
mod redis;
mod settings;
mod stats;
mod warm_up;

/// The parts of a relay, which delivers a numbered log of invalidations to a store.
///
/// An application needs none of this: the crate `cache-sqlx` has a relay for PostgreSQL and SQLite.
/// To write one for another database or a stream, read the log from a [`Cursor`](relay::Cursor)'s
/// position, and call [`reset`](relay::reset) if the log no longer reaches back that far. A
/// [`Hold`](relay::Hold) lets a writer read its own write before the relay has delivered it.
///
/// ```
/// use cache_layer::relay::Cursor;
/// use cache_layer::{Error, Invalidation};
///
/// async fn deliver(cursor: &mut Cursor, log: &[Invalidation]) -> Result<(), Error> {
///     let progress = cursor.check(true).await?;
///     if progress.has_turn {
///         let delivered = progress.position.filter(|_| progress.is_complete).unwrap_or(0);
///         cursor.apply(log.iter().skip(delivered as usize).cloned().collect()).await?;
///         cursor.advance(log.len() as u64).await?;
///     }
///     Ok(())
/// }
/// ```
pub mod relay {
    pub use crate::cache::{Cursor, Hold, Progress, reset};
}

/// What this repository's simulation needs. It is not API.
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod __simulation {
    pub use crate::env::{Host, Stream};

    /// Whether the innermost load is an audit's.
    pub fn is_audit() -> bool {
        let context = crate::cache::Context::current();
        (context.own_inputs()).is_some_and(|inputs| inputs.audited_share().is_some())
    }
}

#[cfg(feature = "redis")]
pub use self::redis::Credentials;
#[cfg(feature = "tls")]
pub use self::redis::Tls;
pub use cache::{
    Cache, Invalidation, Policy, Source, Status, Store, StoreBuilder, add_tag, bypass,
    in_current_context, refresh, with_status,
};
#[doc = include_str!("cached.md")]
pub use cache_macros::cached;
pub use error::{Error, ErrorKind};
pub use filter::{Filter, FilterStatus};
pub use format::codec::Storable;
pub use format::codec::encoding::{Encoded, Encoding};
pub use guard::{
    BlocklistFull, Breaker, BreakerState, Clients, ClientsBuilder, Guard, GuardBuilder, Priority,
    Rate, RejectCause, Rejected, with_deadline, with_priority,
};
pub use key::{Key, Secret};
#[cfg(feature = "http")]
pub use layer::Peer;
pub use layer::cache::CacheLayer;
pub use layer::guard::GuardLayer;
#[cfg(feature = "admin")]
pub use observe::admin::Admin;
pub use observe::{Snapshot, Switch};
pub use warm_up::{WarmUp, WarmUpHandle, WarmUpProgress, WarmUpState};

/// A store or a guard has been made. Nothing else below `observe` knows of it.
fn start_observing() {
    #[cfg(feature = "metrics")]
    observe::metrics::start();
}

/// A store has been set up.
fn start_reporting(store: &Store) {
    store.start_reporting();
}
