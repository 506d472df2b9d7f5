//! Borrowed forms of keys, with which a hit is looked up before anything is allocated.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};

use super::Key;

/// A key that borrows from a call's arguments. It hashes as its owned form does.
pub trait View: Hash {
    /// The key as the cache keeps it.
    type Key: Key;

    /// Whether `key` is this key.
    fn is(&self, key: &Self::Key) -> bool;

    /// Copies what is borrowed.
    fn to_key(&self) -> Self::Key;
}

impl<T: ToOwned<Owned: Key> + Hash + Eq + ?Sized> View for &T {
    type Key = T::Owned;

    #[inline]
    fn is(&self, key: &Self::Key) -> bool {
        *self == key.borrow()
    }

    fn to_key(&self) -> Self::Key {
        T::to_owned(self)
    }
}

impl<V: View> View for Option<V> {
    type Key = Option<V::Key>;

    fn is(&self, key: &Self::Key) -> bool {
        match (self, key) {
            (Some(view), Some(key)) => view.is(key),
            (view, key) => view.is_none() && key.is_none(),
        }
    }

    fn to_key(&self) -> Self::Key {
        self.as_ref().map(V::to_key)
    }
}

/// A list of references, such as `&[&str]`, whose owned form is a `Vec` of owned items.
#[derive(Debug)]
pub struct Each<'a, V>(pub(crate) &'a [V]);

impl<V: Hash> Hash for Each<'_, V> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // A slice of references to integers hashes item by item and a `Vec` of integers in one
        // piece. Such a list misses the fast look-up, and is found by its owned key instead.
        self.0.hash(state);
    }
}

impl<V: View> View for Each<'_, V> {
    type Key = Vec<V::Key>;

    fn is(&self, key: &Self::Key) -> bool {
        self.0.len() == key.len() && self.0.iter().zip(key).all(|(view, key)| view.is(key))
    }

    fn to_key(&self) -> Self::Key {
        self.0.iter().map(V::to_key).collect()
    }
}

impl View for () {
    type Key = ();

    fn is(&self, (): &()) -> bool {
        true
    }

    fn to_key(&self) {}
}

macro_rules! tuples {
    ($(($($view:ident $index:tt)+))+) => {$(
        impl<$($view: View),+> View for ($($view,)+) {
            type Key = ($($view::Key,)+);

            #[inline]
            fn is(&self, key: &Self::Key) -> bool {
                $(self.$index.is(&key.$index))&&+
            }

            fn to_key(&self) -> Self::Key {
                ($(self.$index.to_key(),)+)
            }
        }
    )+};
}

tuples! {
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11)
}
