//! The read path, for the attribute, [`Cache`](crate::Cache), batches and the layers alike.
//!
//! `execute` drives it, and is the place to start reading.
//!
//! | step | file |
//! |---|---|
//! | look in the local tier and the filter, then join the key's flight | `lookup` |
//! | wait for the flight's outcome, or to become its leader | `member` |
//! | read Redis | `remote` |
//! | take the lease, or wait for its holder | `lease` |
//! | before a load goes to the background, see that its key is the same there | `recheck` |
//! | pass the guard and call the origin | `load` |
//! | leave a slow load to the background | `exit` |
//! | store, unless fenced, and answer the flight | `commit` |
//! | near the end of a copy's term, have it confirmed with others | `confirm` |
//! | now and then, compare a confirmed copy with the origin | `audit` |
//!
//! Where loads are nested, `dependencies` tells a load what the calls inside it read, and
//! `derivation` decides what that allows it to store.
//!
//! Each right that a call gains on the way (its membership, leadership, a lease, a permit) is a
//! value that `Drop` gives back.

mod api;
mod audit;
mod commit;
mod confirm;
mod dependencies;
mod derivation;
mod execute;
mod exit;
mod failures;
mod get;
mod lease;
mod load;
mod lookup;
mod member;
mod origin;
mod recheck;
mod remote;
mod request;

pub(crate) use self::api::classify;
pub(crate) use self::execute::{read, read_detached};
pub(crate) use self::failures::{error_chain, error_type};
pub(crate) use self::origin::{Answer, Answers, Loader, Origin, ReadError, Ttl, Verdict, Wanted};
pub(crate) use self::recheck::{Evaluation, Recheck};
pub(crate) use self::request::{ReadOptions, Request, ValueRules};

/// One item for each key. A call of one key, which is a batch of one, allocates no list.
pub(crate) type List<T> = smallvec::SmallVec<[T; 1]>;

/// `Box::pin(make())`, with the future kept out of the caller's stack frame.
///
/// Without optimisation, a frame has room for two copies of every future that it awaits, and a
/// nested call has all of the read path's frames below it. So these await a large future through
/// this function or through `pin!`, which builds it in place.
fn boxed<F: Future>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::pin(make())
}

/// What the read path needs of a value.
pub(crate) trait Value: Clone + Send + Sync + 'static {}

impl<V: Clone + Send + Sync + 'static> Value for V {}
