//! Keeps a database standing when its cache stops covering it.

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;
mod bloom;
mod cache;
mod clock;
mod error;
mod guard;
mod key;
pub mod layer;
mod local;
pub mod observe;
#[cfg_attr(
    not(feature = "redis"),
    allow(dead_code, unused_variables, reason = "no connection can be made")
)]
mod remote;

pub use cache::{
    Cache, Invalidation, Policy, Source, Status, Storable, Store, StoreBuilder, bypass, refresh,
    with_status,
};
pub use cache::{Filter, FilterStatus, WarmUp, WarmUpHandle, WarmUpProgress, WarmUpState};
#[doc = include_str!("cached.md")]
pub use cache_macros::cached;
pub use error::{Error, ErrorKind};
pub use guard::{
    BlocklistFull, Breaker, BreakerState, Clients, ClientsBuilder, Guard, GuardBuilder,
    GuardSnapshot, InvalidGuard, Rate, Refusals, RejectCause, Rejected,
};
pub use key::{Key, Secret};
#[cfg(feature = "http")]
pub use layer::Peer;
pub use layer::cache::CacheLayer;
pub use layer::guard::GuardLayer;
pub use observe::{Snapshot, Switch};
#[cfg(feature = "tls")]
pub use remote::Tls;
