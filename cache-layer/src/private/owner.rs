//! Gives a background load its own copies of what the call borrowed.
//!
//! `own` splits an argument into what the load keeps and a lender. Inside the load the lender turns
//! what was kept back into the argument's type, with room for a list of references if it needs one.

use std::borrow::{Borrow, Cow};
use std::marker::PhantomData;

use super::Probe;
use super::admit::{Failed, Impossible, Passed};

#[diagnostic::on_unimplemented(
    message = "a background load needs its own copy of `{Self}`, which is not `Clone`",
    label = "borrowed here",
    note = "implement `Clone`, or pass it in an `Arc`",
    note = "or add `background = false`: one caller then reloads while the others get the old value"
)]
pub trait Detach<Check, Owned> {
    fn detach(&self) -> Owned;
}

#[diagnostic::do_not_recommend]
impl<T: Impossible + ?Sized> Detach<Failed, ()> for T {
    fn detach(&self) {}
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned + ?Sized> Detach<Passed, T::Owned> for T {
    fn detach(&self) -> T::Owned {
        self.to_owned()
    }
}

/// Called as `(&&&Probe::of(&argument)).__cached_owner()`.
pub trait OwnNested {
    type Owner;
    fn __cached_owner(&self) -> Self::Owner;
}

pub trait OwnBorrowed {
    type Owner;
    fn __cached_owner(&self) -> Self::Owner;
}

pub trait OwnAny {
    fn __cached_owner(&self) -> Mover {
        Mover
    }
}

impl<T> OwnAny for Probe<T> {}

/// Declares the owner, and later lender, of one form of argument that borrows a `T`.
macro_rules! owner {
    ($name:ident: $trait:ident for $probe:ty $(, where $bound:path)?) => {
        #[derive(Debug)]
        pub struct $name<T: ?Sized>(PhantomData<fn(&T)>);

        impl<T: ?Sized> Clone for $name<T> {
            fn clone(&self) -> Self {
                Self(PhantomData)
            }
        }

        impl<T: ?Sized $(+ $bound)?> $trait for $probe {
            type Owner = $name<T>;

            fn __cached_owner(&self) -> $name<T> {
                $name(PhantomData)
            }
        }
    };
}

owner!(Borrowed: OwnBorrowed for &Probe<&T>);

impl<T: ?Sized> Borrowed<T> {
    pub fn own<U: Detach<Check, O> + ?Sized, Check, O>(self, argument: &U) -> (O, Borrowed<U>) {
        (argument.detach(), Borrowed(PhantomData))
    }

    pub fn lend<'a>(self, kept: &'a impl Borrow<T>, (): &mut ()) -> &'a T {
        kept.borrow()
    }
}

owner!(Optional: OwnBorrowed for &Probe<Option<&T>>);

impl<T: ?Sized> Optional<T> {
    pub fn own<U: Detach<Check, O> + ?Sized, Check, O>(
        self,
        argument: Option<&U>,
    ) -> (Option<O>, Optional<U>) {
        (argument.map(U::detach), Optional(PhantomData))
    }

    pub fn lend<'a>(self, kept: &'a Option<impl Borrow<T>>, (): &mut ()) -> Option<&'a T> {
        kept.as_ref().map(Borrow::borrow)
    }
}

owner!(Slice: OwnNested for &&Probe<&[&T]>);

impl<T: ?Sized> Slice<T> {
    pub fn own<U: Detach<Check, O> + ?Sized, Check, O>(
        self,
        argument: &[&U],
    ) -> (Vec<O>, Slice<U>) {
        (
            argument.iter().copied().map(U::detach).collect(),
            Slice(PhantomData),
        )
    }

    pub fn lend<'a, 'r>(self, kept: &'a [impl Borrow<T>], room: &'r mut Vec<&'a T>) -> &'r [&'a T] {
        room.extend(kept.iter().map(Borrow::borrow));
        room
    }
}

owner!(List: OwnBorrowed for &Probe<Vec<&T>>);

impl<T: ?Sized> List<T> {
    pub fn own<U: Detach<Check, O> + ?Sized, Check, O>(
        self,
        argument: Vec<&U>,
    ) -> (Vec<O>, List<U>) {
        (
            argument.into_iter().map(U::detach).collect(),
            List(PhantomData),
        )
    }

    pub fn lend<'a>(self, kept: &'a [impl Borrow<T>], (): &mut ()) -> Vec<&'a T> {
        kept.iter().map(Borrow::borrow).collect()
    }
}

owner!(Either: OwnBorrowed for &Probe<Cow<'_, T>>, where ToOwned);

impl<T: ToOwned + ?Sized> Either<T> {
    pub fn own(self, argument: Cow<'_, T>) -> (T::Owned, Self) {
        (argument.into_owned(), self)
    }

    pub fn lend<'a>(self, kept: &'a T::Owned, (): &mut ()) -> Cow<'a, T> {
        Cow::Borrowed(kept.borrow())
    }
}

/// The owner of an argument that borrows nothing.
#[derive(Debug)]
pub struct Mover;

#[derive(Clone, Debug)]
pub struct Moved<T>(T);

impl Mover {
    pub fn own<T>(self, argument: T) -> ((), Moved<T>) {
        ((), Moved(argument))
    }
}

impl<T> Moved<T> {
    pub fn lend(self, (): &(), (): &mut ()) -> T {
        self.0
    }
}
