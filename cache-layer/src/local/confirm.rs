//! Extends the term of a copy where it is, so that the link's thread can do it.

use std::num::NonZeroU64;

use super::Tier;
use crate::clock::Time;
use crate::key::{Key, KeyId};
use crate::protocol::confirmation::Term;

/// Names a copy that is being confirmed ahead of its deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extension {
    pub(crate) stamp: NonZeroU64,
    pub(crate) term: Term,
    /// When it is to be reloaded, however often it is confirmed.
    pub(crate) due_at: Time,
}

impl<K: Key, V: Clone + Send + Sync + 'static> Tier<K, V> {
    /// Lets hits resume for the rest of `term`, if they have stopped to have the copy confirmed
    /// ahead. Of the calls that race for this, one is told `true`.
    pub(crate) fn begin_confirmation(&self, key: &K, term: Term) -> bool {
        let reader = self.table.read();
        let found = reader.find(self.fingerprint(key), |other| key == other);
        found.is_some_and(|(_, node)| {
            node.serve_until() == term.opens_at()
                && node.term() == Some(term)
                && node.move_serve_until(term.opens_at(), term.confirm_by)
        })
    }

    /// Starts the copy's next term, if it is still the same copy. One that is unverified stays so.
    pub(crate) fn extend(&self, id: KeyId, extension: Extension) {
        let Extension {
            stamp,
            term,
            due_at,
        } = extension;
        let mut queues = self.writes.queues.lock();
        let writer = self.table.write();
        if let Some(node) = queues.slot(id).and_then(|slot| writer.get(slot.address))
            && node.entry().is_some_and(|entry| entry.stamp == Some(stamp))
            && node.term() == Some(term)
            && node.extend()
        {
            node.move_serve_until(term.confirm_by, term.extended(1).serve_until(due_at));
        }
    }
}
