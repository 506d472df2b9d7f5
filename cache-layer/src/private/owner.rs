//! Gives a background load its own copies of what the call borrowed.
//!
//! `own` splits an argument into what the load keeps and a lender, and inside the load the lender
//! turns what was kept back into the argument's type.

use std::borrow::Borrow;
use std::marker::PhantomData;

use super::Probe;

#[diagnostic::on_unimplemented(
    message = "a background load needs its own copy of `{Self}`, which is not `Clone`",
    label = "borrowed here",
    note = "implement `Clone`, or pass it in an `Arc`",
    note = "or add `background = false`: one caller then reloads while the others get the old value"
)]
pub trait Detach {
    type Owned: Borrow<Self> + Clone;
    fn detach(&self) -> Self::Owned;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Clone> + ?Sized> Detach for T {
    type Owned = T::Owned;

    fn detach(&self) -> T::Owned {
        self.to_owned()
    }
}

pub trait OwnBorrowed {
    type Owner;
    fn __cached_owner(&self) -> Self::Owner;
}

impl<T: ?Sized> OwnBorrowed for &Probe<&T> {
    type Owner = Borrowed<T>;

    fn __cached_owner(&self) -> Borrowed<T> {
        Borrowed(PhantomData)
    }
}

impl<T: ?Sized> OwnBorrowed for &Probe<Option<&T>> {
    type Owner = MaybeBorrowed<T>;

    fn __cached_owner(&self) -> MaybeBorrowed<T> {
        MaybeBorrowed(PhantomData)
    }
}

pub trait OwnAny {
    fn __cached_owner(&self) -> Mover {
        Mover
    }
}

impl<T> OwnAny for Probe<T> {}

#[derive(Debug)]
pub struct Borrowed<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> Borrowed<T> {
    pub fn own<U: Detach + ?Sized>(self, argument: &U) -> (U::Owned, Borrowed<U>) {
        (argument.detach(), Borrowed(PhantomData))
    }

    pub fn lend(self, kept: &impl Borrow<T>) -> &T {
        kept.borrow()
    }
}

#[derive(Debug)]
pub struct MaybeBorrowed<T: ?Sized>(PhantomData<fn(&T)>);

impl<T: ?Sized> MaybeBorrowed<T> {
    pub fn own<U: Detach + ?Sized>(
        self,
        argument: Option<&U>,
    ) -> (Option<U::Owned>, MaybeBorrowed<U>) {
        (argument.map(U::detach), MaybeBorrowed(PhantomData))
    }

    pub fn lend(self, kept: &Option<impl Borrow<T>>) -> Option<&T> {
        kept.as_ref().map(Borrow::borrow)
    }
}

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
    pub fn lend(self, (): &()) -> T {
        self.0
    }
}

impl<T: ?Sized> Clone for Borrowed<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T: ?Sized> Clone for MaybeBorrowed<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}
