//! Has a copy that is in use [confirmed ahead](crate::protocol::confirmation) of its deadline.

use super::{Request, Value};
use crate::clock::Time;
use crate::format::entry::Basis;
use crate::key::Key;
use crate::local::{Entry, Extension};
use crate::redis::Unconfirmed;

impl<K: Key, V: Value> Request<K, V> {
    /// When hits stop for the entry's confirmation, or at `due_at` for its reload.
    pub(super) fn confirm_from(&self, entry: &Entry<V>, due_at: Time) -> Time {
        // For any other, reading the entry in Redis is not all that a confirmation does.
        let is_plain = entry.epoch.is_some()
            && entry.basis == Basis::Sound
            && entry.tags.dependencies().is_none()
            && !entry.is_replacement;
        match is_plain {
            true => entry.term().serve_until(due_at),
            false => entry.confirm_by.min(due_at),
        }
    }

    /// Asks for the copy to be confirmed, if this is the first call to find that due.
    pub(super) fn confirm_ahead(&self, copy: &Entry<V>) -> bool {
        let (Some(stamp), Some(epoch), term) = (copy.stamp, copy.epoch, copy.term()) else {
            return false;
        };
        if self.now() < term.opens_at() || !self.typed.tier.begin_confirmation(&self.key, term) {
            return false;
        }
        let Some((link, _)) = self.remote() else {
            return false;
        };
        link.confirmations.push(Unconfirmed {
            path: self.path.clone(),
            scopes: self.scopes().into_owned(),
            size: self.named.entry_size.clone(),
            epoch,
            extension: Extension {
                stamp,
                term,
                due_at: copy.lifetime.due_at(self.options.policy.refresh_ahead.0),
            },
        });
        true
    }
}
