use std::num::{NonZeroU32, NonZeroU64};

use super::Tags;
use crate::clock::Time;
use crate::format::entry::Basis;
use crate::protocol::confirmation::Term;
use crate::protocol::freshness::Lifetime;

/// A copy of what a load found, and how long it may be trusted.
#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct Entry<V> {
    pub(crate) tags: Tags,
    /// `None` is an absence.
    pub(crate) value: Option<V>,
    pub(crate) lifetime: Lifetime,
    /// It reflects every invalidation that Redis took before this.
    pub(crate) checked_at: Time,
    /// When Redis or the origin must be asked again, in case an invalidation was missed.
    pub(crate) confirm_by: Time,
    /// The stamp of the write to Redis that holds the same value, if one does.
    pub(crate) stamp: Option<NonZeroU64>,
    /// The epoch of the Redis that held this entry, if one did.
    pub(crate) epoch: Option<NonZeroU32>,
    /// Messages may have been missed since it was last confirmed.
    pub(crate) is_unverified: bool,
    /// It was stored by `set` or `refresh`, which Redis remembers as a later invalidation.
    pub(crate) is_replacement: bool,
    /// Its value could not be given to Redis.
    pub(crate) is_unshared: bool,
    pub(crate) basis: Basis,
}

impl<V> Entry<V> {
    /// An entry with no tags that never needs confirming.
    pub(crate) fn new(value: Option<V>, lifetime: Lifetime) -> Self {
        Self {
            tags: Tags::default(),
            value,
            lifetime,
            checked_at: lifetime.loaded_at,
            confirm_by: Time::NEVER,
            stamp: None,
            epoch: None,
            is_unverified: false,
            is_replacement: false,
            is_unshared: false,
            basis: Basis::Sound,
        }
    }

    pub(crate) fn term(&self) -> Term {
        Term {
            checked_at: self.checked_at,
            confirm_by: self.confirm_by,
        }
    }
}
