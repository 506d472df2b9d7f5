//! What the read path asks of its callers, and what it gives back.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use crate::cache::Status;
use crate::guard::{Permit, Rejected};

/// Says what a load's output means.
pub(crate) trait Origin<V> {
    type Output;
    /// What only the caller that loaded may see. It need not be `Send`: it is never held across
    /// an `await`.
    type Error;

    /// `permit` is the guard's, for the origin to finish or to keep while a body streams.
    fn judge(&self, output: Self::Output, permit: Option<Permit>) -> Verdict<V, Self::Error>;
}

pub(crate) enum Verdict<V, E> {
    /// A value, or an absence.
    Keep(Option<V>, Life),
    Error(E, Failure),
    /// A success that is neither stored nor shared.
    Private(E),
}

/// How long something that was loaded is fresh.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Life {
    /// The policy's `ttl` and jitter.
    Ttl,
    /// The policy's `null_ttl`, with no stale window.
    NullTtl,
    /// Exactly this, from when the load began.
    Exactly(Duration),
}

#[derive(Clone)]
pub(crate) struct Failure {
    /// The origin is to blame, so a stale copy may stand in.
    pub(crate) is_fault: bool,
    pub(crate) shared: Option<SharedError>,
}

/// A copy of an error, for other callers of the function that produced it.
#[derive(Clone)]
pub(crate) struct SharedError {
    pub(crate) function: TypeId,
    pub(crate) error: Arc<dyn Any + Send + Sync>,
}

pub(crate) struct Answer<V> {
    /// `None` is an absence, which only a request that accepts one is given.
    pub(crate) value: Option<V>,
    pub(crate) status: Status,
}

pub(crate) enum Reply<V, E> {
    Answer(Answer<V>),
    /// The caller's own error or private answer.
    Own {
        error: E,
        is_fault: bool,
    },
    Shared {
        error: SharedError,
        is_fault: bool,
    },
    Refused(Rejected),
}

impl<V> Reply<V, std::convert::Infallible> {
    pub(super) fn widen<E>(self) -> Reply<V, E> {
        match self {
            Self::Answer(answer) => Reply::Answer(answer),
            Self::Shared { error, is_fault } => Reply::Shared { error, is_fault },
            Self::Refused(rejected) => Reply::Refused(rejected),
        }
    }
}
