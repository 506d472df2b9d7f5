//! What one function's errors mean, and how long its values live.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Probe;
use super::duration::IntoDuration;
use super::shape::{Holds, Returns};
use crate::cache::{Failure, Life, SharedError};

type Erased = Arc<dyn Any + Send + Sync>;

/// For errors `E` and values `T`. `L` computes a value's `ttl`.
#[derive(Debug)]
pub struct Rules<E, T, L = fn(&T) -> Duration> {
    pub(super) function: TypeId,
    pub(super) is_absent: Option<fn(&E) -> bool>,
    is_failure: fn(&E) -> bool,
    sharing: Option<Sharing<E>>,
    ttl: Option<L>,
    value: Probe<T>,
}

impl<E, T> Rules<E, T> {
    pub fn new<R, V, M>(marker: &M, _: Returns<R, V, E>, _: Holds<V, T>) -> Self {
        Self::of(marker)
    }

    pub(super) fn of<M>(_: &M) -> Self {
        Self {
            function: typeid::of::<M>(),
            is_absent: None,
            is_failure: |_| true,
            sharing: None,
            ttl: None,
            value: Probe::NEW,
        }
    }

    pub fn absent(self, is_absent: fn(&E) -> bool) -> Self {
        Self {
            is_absent: Some(is_absent),
            ..self
        }
    }

    pub fn failure(self, is_failure: fn(&E) -> bool) -> Self {
        Self { is_failure, ..self }
    }

    pub fn sharing(self, sharing: Option<Sharing<E>>) -> Self {
        Self { sharing, ..self }
    }

    pub fn ttl<D: IntoDuration, L: Fn(&T) -> D>(self, ttl: L) -> Rules<E, T, Computed<L>> {
        let Self {
            function,
            is_absent,
            is_failure,
            sharing,
            value,
            ..
        } = self;
        Rules {
            function,
            is_absent,
            is_failure,
            sharing,
            ttl: Some(Computed(ttl)),
            value,
        }
    }
}

impl<E, T, L: Lifetime<T>> Rules<E, T, L> {
    pub(super) fn life(&self, value: Option<&T>) -> Life {
        match (value, &self.ttl) {
            (None, _) => Life::NullTtl,
            (Some(value), Some(ttl)) => Life::Exactly(ttl.of(value)),
            (Some(_), None) => Life::Ttl,
        }
    }

    pub(super) fn judge(&self, error: &E) -> Failure {
        let shared = self.sharing.as_ref().map(|sharing| SharedError {
            function: self.function,
            error: (sharing.share)(error),
        });
        Failure {
            is_fault: (self.is_failure)(error),
            shared,
        }
    }

    /// Turns a [`SharedError`] of this function back into its error.
    pub(super) fn adopter(&self) -> impl Fn(&SharedError) -> Option<E> + use<E, T, L> {
        let adopt = self.sharing.as_ref().map(|sharing| sharing.adopt);
        move |shared| adopt?(&shared.error)
    }
}

pub trait Lifetime<T> {
    fn of(&self, value: &T) -> Duration;
}

impl<T> Lifetime<T> for fn(&T) -> Duration {
    fn of(&self, value: &T) -> Duration {
        self(value)
    }
}

#[derive(Debug)]
pub struct Computed<L>(L);

impl<T, D: IntoDuration, L: Fn(&T) -> D> Lifetime<T> for Computed<L> {
    fn of(&self, value: &T) -> Duration {
        (self.0)(value).into_duration()
    }
}

#[derive(Debug)]
pub struct Sharing<E> {
    share: fn(&E) -> Erased,
    adopt: fn(&Erased) -> Option<E>,
}

pub trait ShareClone<E: Clone + Send + 'static> {
    fn __cached_sharing(&self) -> Option<Sharing<E>> {
        Some(Sharing {
            share: |error| Arc::new(Mutex::new(error.clone())),
            adopt: |error| Some(error.downcast_ref::<Mutex<E>>()?.lock().clone()),
        })
    }
}

impl<E: Clone + Send + 'static> ShareClone<E> for &Probe<E> {}

pub trait ShareNothing<E> {
    fn __cached_sharing(&self) -> Option<Sharing<E>> {
        None
    }
}

impl<E> ShareNothing<E> for Probe<E> {}
