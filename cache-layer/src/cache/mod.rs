//! Caches, the store that holds them, and the one read path that all of them share.

mod codec;
mod context;
mod core;
mod filter;
mod flight;
mod handle;
mod invalidation;
#[cfg(test)]
mod model;
mod policy;
mod read;
mod shelf;
mod status;
mod store;
mod sync;
mod warm_up;

pub(crate) use self::codec::Codec;
pub use self::codec::Storable;
pub(crate) use self::context::forget_status;
pub use self::context::{bypass, refresh, with_status};
pub use self::filter::{Filter, FilterStatus};
pub use self::handle::Cache;
pub(crate) use self::handle::{Name, classify};
pub use self::invalidation::Invalidation;
#[cfg(feature = "http")]
pub(crate) use self::invalidation::Owed;
pub use self::policy::Policy;
pub(crate) use self::read::{
    Answer, BatchOrigin, Failure, Life, Merging, Origin, Reply, Request, Revalidation, SharedError,
    Terms, Verdict, read_batch,
};
pub use self::status::{Source, Status};
#[cfg(feature = "metrics")]
pub(crate) use self::store::WeakStore;
pub use self::store::{Store, StoreBuilder};
pub use self::warm_up::{WarmUp, WarmUpHandle, WarmUpProgress, WarmUpState};
