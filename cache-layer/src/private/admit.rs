//! Checks that make one mistake one error.
//!
//! Each gives its argument back under a type parameter that only a passed check determines, so
//! after a failure the compiler is silent about every later bound on it. With one implementation
//! the compiler would infer that parameter regardless, so each trait has a second, for no type.

use super::shape::{Holds, Returns};
use crate::key::View;
use crate::{Cache, Storable};

#[derive(Debug)]
pub enum Passed {}

#[derive(Debug)]
pub enum Failed {}

/// No type implements this.
pub trait Impossible {
    fn impossible<T>() -> T;
}

/// A function's return type, taken apart.
type Shape<R, V, E, T> = (Returns<R, V, E>, Holds<V, T>);

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis",
    label = "not `Serialize + Deserialize + Clone + Send + Sync`",
    note = "derive those traits, or add `local = true` to keep values in this process, which needs no serde",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait SharedValue<Check, W>: Sized {
    fn admit<R, E, T>(shape: Shape<R, Self, E, T>) -> Shape<R, W, E, T>;
}

#[diagnostic::do_not_recommend]
impl<V: Impossible> SharedValue<Failed, ()> for V {
    fn admit<R, E, T>(_: Shape<R, V, E, T>) -> Shape<R, (), E, T> {
        V::impossible()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Storable> SharedValue<Passed, V> for V {
    #[inline]
    fn admit<R, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V, E, T> {
        shape
    }
}

#[inline]
pub fn shared<R, V: SharedValue<Check, W>, E, T, Check, W>(
    shape: Shape<R, V, E, T>,
) -> Shape<R, W, E, T> {
    V::admit(shape)
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "not `Clone + Send + Sync`",
    note = "derive `Clone`, or return it in an `Arc`",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait LocalValue<Check, W>: Sized {
    fn admit<R, E, T>(shape: Shape<R, Self, E, T>) -> Shape<R, W, E, T>;
}

#[diagnostic::do_not_recommend]
impl<V: Impossible> LocalValue<Failed, ()> for V {
    fn admit<R, E, T>(_: Shape<R, V, E, T>) -> Shape<R, (), E, T> {
        V::impossible()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> LocalValue<Passed, V> for V {
    #[inline]
    fn admit<R, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V, E, T> {
        shape
    }
}

#[inline]
pub fn local<R, V: LocalValue<Check, W>, E, T, Check, W>(
    shape: Shape<R, V, E, T>,
) -> Shape<R, W, E, T> {
    V::admit(shape)
}

#[diagnostic::on_unimplemented(
    message = "this cannot be part of a cache key",
    label = "not `Serialize + Hash + Eq + Clone + Send + Sync`",
    note = "derive those traits, or say what identifies the call with `key = ...`",
    note = "use `skip(...)` for a connection pool, or anything else that the result does not depend on: callers that differ in a skipped argument, such as a tenant, share one entry"
)]
pub trait KeyPart<Check, W> {
    fn admit(self) -> W;
}

#[diagnostic::do_not_recommend]
impl<V: Impossible> KeyPart<Failed, ()> for V {
    fn admit(self) {}
}

#[diagnostic::do_not_recommend]
impl<V: View> KeyPart<Passed, V> for V {
    #[inline]
    fn admit(self) -> V {
        self
    }
}

#[inline]
pub fn part<V: KeyPart<Check, W>, Check, W>(view: V) -> W {
    view.admit()
}

/// The value is `Self`, so that one which is unknown is not inferred from the cache `C`.
#[diagnostic::on_unimplemented(
    message = "this function needs a `Cache<{K}, {Self}>`",
    label = "this is a `{C}`",
    note = "declare the cache with the owned form of the key, and the value without its `Result`"
)]
pub trait ValueIn<C, K>: Sized {
    fn cache(cache: &C) -> &Cache<K, Self>;
}

#[diagnostic::do_not_recommend]
impl<K, V> ValueIn<Cache<K, V>, K> for V {
    #[inline]
    fn cache(cache: &Cache<K, V>) -> &Cache<K, V> {
        cache
    }
}

/// Checks that a declared cache fits the function.
#[inline]
pub fn declared<'a, Q: View, V: ValueIn<Cache<K, W>, Q::Key>, K, W>(
    cache: &'a Cache<K, W>,
    _key: &Q,
    _value: super::Probe<V>,
) -> &'a Cache<Q::Key, V> {
    V::cache(cache)
}
