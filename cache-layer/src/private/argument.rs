//! From an argument to the view of it that goes in the key.

use std::borrow::Cow;

use crate::key::Each;

/// Called as `(&&&Argument(&argument)).__cached_view()`.
#[derive(Debug)]
pub struct Argument<'a, T: ?Sized>(pub &'a T);

pub trait ViewNested {
    type View;
    fn __cached_view(&self) -> Self::View;
}

pub trait ViewBorrowed {
    type View;
    fn __cached_view(&self) -> Self::View;
}

pub trait ViewAny {
    type View;
    fn __cached_view(&self) -> Self::View;
}

macro_rules! view {
    ($trait:ident for $argument:ty => $view:ty, |$value:ident| $make:expr $(, where $bound:path)?) => {
        impl<'a, T: ?Sized $(+ $bound)?> $trait for $argument {
            type View = $view;

            #[inline]
            fn __cached_view(&self) -> $view {
                let $value = self.0;
                $make
            }
        }
    };
}

view!(ViewNested for &&Argument<'a, &'a &'a T> => &'a T, |value| **value);
view!(ViewNested for &&Argument<'a, &'a [&'a T]> => Each<'a, &'a T>, |list| Each(list));
view!(ViewNested for &&Argument<'a, Vec<&'a T>> => Each<'a, &'a T>, |list| Each(list));
view!(ViewNested for &&Argument<'a, &'a Vec<&'a T>> => Each<'a, &'a T>, |list| Each(list));
view!(ViewNested for &&Argument<'a, &'a Option<&'a T>> => Option<&'a T>, |value| **value);
view!(ViewBorrowed for &Argument<'a, &'a T> => &'a T, |value| *value);
view!(ViewBorrowed for &Argument<'a, &'a mut T> => &'a T, |value| &**value);
view!(ViewBorrowed for &Argument<'a, Option<&'a T>> => Option<&'a T>, |value| *value);
view!(ViewBorrowed for &Argument<'a, Cow<'_, T>> => &'a T, |value| &**value, where ToOwned);
view!(ViewAny for Argument<'a, T> => &'a T, |value| value);
