//! What a cache has been doing.

mod counters;

pub(crate) use self::counters::{Counters, Event};
