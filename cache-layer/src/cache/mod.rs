//! Caches, the store that holds them, and their state in this process.

mod comparisons;
mod context;
mod equal_keys;
mod filter;
mod flight;
mod flights;
mod handle;
mod inputs;
mod invalidation;
#[cfg(test)]
mod model;
mod named;
mod observer;
mod policy;
mod status;
mod store;
mod sync;
mod typed;

pub(crate) use self::comparisons::{Comparisons, KeyReader};
pub(crate) use self::context::{Context, Mode, forget_status};
pub use self::context::{bypass, in_current_context, refresh, with_status};
pub(crate) use self::flight::{Failure, Flight, Outcome, SharedError};
pub use self::handle::Cache;
pub(crate) use self::handle::Name;
pub use self::inputs::add_tag;
#[cfg(feature = "http")]
pub(crate) use self::inputs::keep_previous_inputs;
pub(crate) use self::inputs::{Inputs, Limit, Provenance, note_fallback};
#[cfg(feature = "http")]
pub(crate) use self::invalidation::InvalidateOnDrop;
pub use self::invalidation::Invalidation;
pub(crate) use self::named::NamedCache;
pub(crate) use self::observer::{Observed, Observer};
pub use self::policy::Policy;
pub use self::status::{Source, Status};
#[cfg(feature = "metrics")]
pub(crate) use self::store::WeakStore;
pub(crate) use self::store::{AuditSlot, BackgroundTask, TaskId};
pub use self::store::{Cursor, Hold, Progress, Store, StoreBuilder, reset};
pub(crate) use self::typed::{AnyCache, Fill, IfOpen, Lookup, TypedCache};
