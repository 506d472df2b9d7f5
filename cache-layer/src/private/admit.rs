//! Checks that make one mistake one error.
//!
//! Each gives its argument back under an associated type. When the check fails that type is
//! unknown, so the compiler is silent about every later bound on it.

use super::shape::{Holds, Returns};
use crate::key::View;
use crate::{Cache, Storable};

/// A function's return type, taken apart.
type Shape<R, V, E, T> = (Returns<R, V, E>, Holds<V, T>);

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis",
    label = "not `Serialize + Deserialize + Clone + Send + Sync`",
    note = "derive those traits, or add `local = true` to keep values in this process, which needs no serde",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait SharedValue: Sized {
    type Value;
    fn admit<R, E, T>(shape: Shape<R, Self, E, T>) -> Shape<R, Self::Value, E, T>;
}

#[diagnostic::do_not_recommend]
impl<V: Storable> SharedValue for V {
    type Value = V;

    #[inline]
    fn admit<R, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V, E, T> {
        shape
    }
}

#[inline]
pub fn shared<R, V: SharedValue, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V::Value, E, T> {
    V::admit(shape)
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "not `Clone + Send + Sync`",
    note = "derive `Clone`, or return it in an `Arc`",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait LocalValue: Sized {
    type Value;
    fn admit<R, E, T>(shape: Shape<R, Self, E, T>) -> Shape<R, Self::Value, E, T>;
}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> LocalValue for V {
    type Value = V;

    #[inline]
    fn admit<R, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V, E, T> {
        shape
    }
}

#[inline]
pub fn local<R, V: LocalValue, E, T>(shape: Shape<R, V, E, T>) -> Shape<R, V::Value, E, T> {
    V::admit(shape)
}

#[diagnostic::on_unimplemented(
    message = "this cannot be part of a cache key",
    label = "not `Serialize + Hash + Eq + Clone + Send + Sync`",
    note = "derive those traits, or say what identifies the call with `key = ...`",
    note = "use `skip(...)` only if the result does not depend on it: callers that differ in a skipped argument, such as a tenant, share one entry"
)]
pub trait KeyPart {
    type View;
    fn admit(self) -> Self::View;
}

#[diagnostic::do_not_recommend]
impl<V: View> KeyPart for V {
    type View = V;

    #[inline]
    fn admit(self) -> V {
        self
    }
}

#[inline]
pub fn part<V: KeyPart>(view: V) -> V::View {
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
