//! Changes to a tier. Only [`Tier::prepare`] and the drop of its results run the user's code.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::node::Node;
use super::queues::Queues;
use super::slots::Slot;
use super::table::{self, Address, Writer};
use super::{Entry, Generation, Limits, Tier};
use crate::clock::Time;
use crate::key::{Key, KeyId};

/// After a clearing, each new entry sweeps this many places, so that it finds room among the dead.
const SWEPT_BY_INSERT: usize = 8;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

/// An entry that is ready for [`Tier::insert`]. If it is not inserted, drop it under no lock.
pub(crate) struct Prepared<K, V> {
    id: KeyId,
    hash: u64,
    /// Where an equal key was found, which may have another text.
    equal: Option<Address>,
    weight: usize,
    node: Node<K, V>,
}

/// What an insertion has displaced. Drop it under no lock, and soon: it keeps the tier from freeing
/// anything.
#[must_use = "dropping this can drop a user's keys and values"]
pub(crate) struct Garbage<'a, K, V> {
    _displaced: Option<table::Garbage<'a, K, V>>,
    _refused: Option<Node<K, V>>,
}

/// A point in the order of a tier's insertions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FillMark(u64);

impl<K: Key, V: Clone + Send + Sync + 'static> Tier<K, V> {
    /// Hashes, compares and clones `key`, so that [`Tier::insert`] need not.
    ///
    /// `entry` was known to be right in `generation`. A `weight` of 0 means that it is not known.
    pub(crate) fn prepare(
        &self,
        id: KeyId,
        key: &K,
        entry: Entry<V>,
        serve_until: Time,
        generation: Generation,
        weight: usize,
    ) -> Prepared<K, V> {
        let hash = self.fingerprint(key);
        let reader = self.table.read();
        let equal = reader.find(hash, |other| key == other);
        Prepared {
            id,
            hash,
            equal: equal.map(|(address, _)| address),
            weight,
            node: Node::new(key.clone(), entry, serve_until, generation),
        }
    }

    /// Stores an entry in place of any with an equal key or the same text. One that could never
    /// fit only removes those.
    pub(crate) fn insert(&self, prepared: Prepared<K, V>) -> Garbage<'_, K, V> {
        let Prepared {
            id,
            hash,
            equal,
            weight,
            mut node,
        } = prepared;
        let queues = &mut *self.writes.queues.lock();
        let mut writer = self.table.write();
        if queues.unswept > 0 {
            self.sweep_places(queues, &mut writer, SWEPT_BY_INSERT, Time::LONG_AGO);
        }
        let previous = queues.slot(id).map(|slot| (slot.address, slot.weight));
        let previous_address = previous.map(|(address, _)| address);
        if equal != previous_address
            && let Some(other) = equal.and_then(|address| writer.get(address))
        {
            let slot = queues.take(other.slot);
            writer.remove(slot.address, slot.weight);
        }
        if !queues.could_hold(weight) {
            if let Some(slot) = queues.remove(id) {
                writer.remove(slot.address, slot.weight);
            }
            return Garbage {
                _displaced: None,
                _refused: Some(node),
            };
        }

        let address = writer.address_for(hash, previous_address);
        match previous {
            Some((other, weight)) if other != address => writer.remove(other, weight),
            _ => {}
        }
        if let Some(previous) = writer.get(address) {
            node.inherit_hits(previous);
        }
        let fill = self.writes.fills.load(SeqCst) + 1;
        node.slot = queues.insert(Slot::new(id, address, weight, fill));
        let displaced = writer.insert(address, node);
        // Only now, so that whoever has this mark can also find the entry.
        self.writes.fills.store(fill, SeqCst);
        self.evict(queues, &mut writer);
        Garbage {
            _displaced: Some(writer.finish(displaced)),
            _refused: None,
        }
    }

    /// Take it before a look-up, to ask [`Tier::is_filled_since`] later.
    pub(crate) fn fill_mark(&self) -> FillMark {
        FillMark(self.writes.fills.load(SeqCst))
    }

    /// Whether there is an entry that a look-up made after `mark` may not have seen.
    pub(crate) fn is_filled_since(&self, id: KeyId, mark: FillMark) -> bool {
        self.writes.fills.load(SeqCst) > mark.0
            && (self.writes.queues.lock().slot(id)).is_some_and(|slot| slot.fill > mark.0)
    }

    pub(crate) fn contains(&self, id: KeyId) -> bool {
        self.writes.queues.lock().slot(id).is_some()
    }

    pub(crate) fn remove(&self, id: KeyId) {
        self.remove_if(id, |_| true);
    }

    fn remove_if(&self, id: KeyId, condition: impl FnOnce(&Slot) -> bool) {
        let mut queues = self.writes.queues.lock();
        if queues.slot(id).is_some_and(|slot| condition(slot))
            && let Some(slot) = queues.remove(id)
        {
            self.table.write().remove(slot.address, slot.weight);
        }
    }

    /// Marks the entry for [`Tier::remove_outdated`]. A replacement does not inherit the mark.
    pub(crate) fn mark_outdated(&self, id: KeyId) {
        if let Some(slot) = self.writes.queues.lock().slot(id) {
            slot.is_outdated = true;
        }
    }

    pub(crate) fn remove_outdated(&self, id: KeyId) {
        self.remove_if(id, |slot| slot.is_outdated);
    }

    /// Whether the entry may be reloaded in the background.
    pub(crate) fn may_reload(&self, id: KeyId, now: Time) -> bool {
        (self.writes.queues.lock().slot(id)).is_none_or(|slot| slot.retry_at <= now)
    }

    /// Puts off the entry's next background reload, by twice as long as the last time.
    pub(crate) fn back_off(&self, id: KeyId, now: Time) {
        if let Some(slot) = self.writes.queues.lock().slot(id) {
            slot.retry_at = now + (FIRST_BACKOFF * (1 << slot.failures)).min(MAX_BACKOFF);
            slot.failures = (slot.failures + 1).min(8);
        }
    }

    /// The number of entries, and their weight.
    pub(crate) fn size(&self) -> (usize, usize) {
        self.writes.queues.lock().size()
    }

    /// If it is 0, the tier is empty.
    pub(crate) fn capacity(&self) -> usize {
        self.max_entries.load(SeqCst)
    }

    pub(crate) fn set_capacity(&self, entries: usize) {
        if entries != self.capacity() {
            self.set_limits(|limits| Limits { entries, ..limits });
        }
    }

    pub(crate) fn set_max_bytes(&self, bytes: usize) {
        if bytes != self.max_bytes.load(SeqCst) {
            self.set_limits(|limits| Limits { bytes, ..limits });
        }
    }

    fn set_limits(&self, change: impl FnOnce(Limits) -> Limits) {
        let mut queues = self.writes.queues.lock();
        queues.limits = change(queues.limits);
        if queues.is_over_limit() {
            self.evict(&mut queues, &mut self.table.write());
        }
        self.max_entries.store(queues.limits.entries, SeqCst);
        self.max_bytes.store(queues.limits.bytes, SeqCst);
    }

    /// Makes every entry due for confirmation.
    pub(crate) fn mark_unverified(&self) {
        let _queues = self.writes.queues.lock();
        self.generation.fetch_add(1, SeqCst);
    }

    /// Invalidates every entry. New entries and the next sweep free their memory.
    pub(crate) fn clear(&self) {
        let mut queues = self.writes.queues.lock();
        queues.begin_sweep();
        // In this order, whoever sees the new generation also sees that it is a clearing.
        let generation = self.generation.load(SeqCst) + 1;
        self.cleared.store(generation, SeqCst);
        self.generation.store(generation, SeqCst);
    }

    fn evict(&self, queues: &mut Queues, writer: &mut Writer<'_, K, V>) {
        let cleared = self.cleared();
        let spend_hit = |node: &Node<K, V>| node.spend_hit() && node.generation() >= cleared;
        while let Some(slot) = queues.evict(|address| writer.get(address).is_some_and(spend_hit)) {
            writer.remove(slot.address, slot.weight);
        }
    }
}
