//! Whether a function returns a `Result`, and whether its value is an `Option`.

use std::any::type_name;
use std::convert::Infallible;

use super::Probe;
use crate::Rejected;

/// The return type `R`, as a value `V` or an error `E`.
#[derive(Debug)]
pub struct Returns<R, V, E> {
    pub(super) split: fn(R) -> Result<V, E>,
    pub(super) join: fn(Result<V, E>) -> R,
    /// `R` is a `Result` behind a type parameter, so errors cannot be told from values.
    pub(super) hides_result: fn() -> bool,
}

impl<R, V, E> Returns<R, V, E> {
    #[inline]
    pub fn ok(self, value: V) -> R {
        (self.join)(Ok(value))
    }

    #[inline]
    pub fn with<T>(self, holds: Holds<V, T>) -> (Self, Holds<V, T>) {
        (self, holds)
    }

    pub fn value(self) -> Probe<V> {
        Probe::NEW
    }

    pub fn error(self) -> Probe<E> {
        Probe::NEW
    }
}

pub trait ReturnsResult<V, E> {
    #[inline]
    fn __cached_returns(&self) -> Returns<Result<V, E>, V, E> {
        Returns {
            split: |result| result,
            join: |result| result,
            hides_result: || false,
        }
    }
}

impl<V, E> ReturnsResult<V, E> for &Probe<Result<V, E>> {}

pub trait ReturnsAny<R> {
    #[inline]
    fn __cached_returns(&self) -> Returns<R, R, Infallible> {
        let hides_result = || {
            let result = type_name::<Result<(), ()>>().strip_suffix("(), ()>");
            result.is_some_and(|result| type_name::<R>().starts_with(result))
        };
        Returns {
            split: Ok,
            join: |Ok(value)| value,
            hides_result,
        }
    }
}

impl<R> ReturnsAny<R> for Probe<R> {}

/// The value `V`, as something `T` or nothing.
#[derive(Debug)]
pub struct Holds<V, T> {
    pub(super) get: fn(&V) -> Option<&T>,
    pub(super) none: fn() -> Option<V>,
}

impl<V, T> Holds<V, T> {
    #[inline]
    pub fn or_none(self, found: Option<V>) -> Option<V> {
        found.or_else(self.none)
    }
}

pub trait HoldsOption<T> {
    #[inline]
    fn __cached_holds(&self) -> Holds<Option<T>, T> {
        Holds {
            get: Option::as_ref,
            none: || Some(None),
        }
    }
}

impl<T> HoldsOption<T> for &Probe<Option<T>> {}

pub trait HoldsAny<V> {
    #[inline]
    fn __cached_holds(&self) -> Holds<V, V> {
        Holds {
            get: |value| Some(value),
            none: || None,
        }
    }
}

impl<V> HoldsAny<V> for Probe<V> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no way to report that the guard refused",
    label = "a refusal would be returned as this",
    note = "return a `Result` whose error implements `From<cache_layer::Rejected>`, or give a `fallback = ...`"
)]
pub trait Refusable {
    fn refused(rejected: Rejected) -> Self;
}

#[diagnostic::do_not_recommend]
impl<V, E: From<Rejected>> Refusable for Result<V, E> {
    fn refused(rejected: Rejected) -> Self {
        Err(rejected.into())
    }
}

pub fn refused<R: Refusable>(rejected: Rejected) -> R {
    R::refused(rejected)
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no way to say that there is no such thing",
    label = "`validate` would answer `None`",
    note = "return an `Option` or a `Result` of one, or name an error with `absent = ...`"
)]
pub trait Nullable {
    fn none() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T> Nullable for Option<T> {
    fn none() -> Self {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<T, E> Nullable for Result<Option<T>, E> {
    fn none() -> Self {
        Ok(None)
    }
}

pub fn invalid<R: Nullable>() -> R {
    R::none()
}

pub fn absent<R, V, E>(returns: Returns<R, V, E>, error: E) -> R {
    (returns.join)(Err(error))
}

impl<R, V, E> Clone for Returns<R, V, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, E> Copy for Returns<R, V, E> {}

impl<V, T> Clone for Holds<V, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V, T> Copy for Holds<V, T> {}
