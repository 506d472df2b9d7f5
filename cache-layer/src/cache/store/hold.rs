//! Keeps a process from caching what a transaction is changing.

use super::Store;
use crate::Invalidation;
use crate::protocol::invalidations::Change;

/// While this lives, this process neither keeps nor takes from Redis what an invalidation covers,
/// or anything that is built on that.
///
/// This covers a commit whose moment is not known. Meanwhile each call loads, sharing only a load
/// that begins after it. [`apply`](Self::apply) then invalidates everywhere.
#[derive(Debug)]
#[must_use = "the hold ends when this is dropped"]
pub struct Hold {
    store: Store,
    changes: Vec<Change>,
}

impl Hold {
    /// Drops the entries in this process alone, and keeps them out of it until the hold ends.
    pub fn new(changes: &Invalidation) -> Self {
        let (store, changes) = changes.clone().take_changes();
        // In this order, a load either is fenced or finds the hold.
        store.dependents().hold(changes.iter().map(|it| &it.target));
        (changes.iter()).for_each(|change| store.invalidate_here(&change.target));
        Self { store, changes }
    }

    /// Invalidates in every process, without waiting for Redis, and ends the hold.
    pub fn apply(self) {
        self.store.apply(self.changes.clone());
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        (self.store.dependents()).release(self.changes.iter().map(|it| &it.target));
    }
}
