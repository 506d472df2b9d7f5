//! The order of eviction: S3-FIFO (Yang et al., SOSP 2023).
//!
//! A new key waits in a small queue, and moves to the main one only if it is read again. So a
//! flood of keys that are each asked for once displaces nothing but itself. A hit never reorders
//! anything, which is what lets readers go without a lock.

use std::cell::Cell;
use std::collections::VecDeque;

use foldhash::HashSet;
use thread_local::ThreadLocal;

use super::slots::{Queue, Slot, Slots};
use crate::clock::Time;
use crate::key::KeyId;

/// An entry of this weight is worth freeing at once.
const HEAVY: usize = 32 << 10;

/// How much a tier holds. It evicts until it is within both.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
}

/// A slot's place in a queue. A removed key leaves its place behind; the ticket tells that from the
/// place of the next key to have the slot.
#[derive(Clone, Copy)]
struct Place {
    number: usize,
    ticket: u32,
}

impl Place {
    fn slot<K>(self, slots: &Slots<K>) -> Option<&Slot<K>> {
        let slot = slots.slab.get(self.number)?;
        (slot.ticket == self.ticket).then_some(slot)
    }
}

pub(super) struct Queues<K> {
    pub(super) limits: Limits,
    slots: Slots<K>,
    small: VecDeque<Place>,
    main: VecDeque<Place>,
    in_small: usize,
    weight: u128,
    last_ticket: u32,
    /// The next place to sweep, counting through the small queue and then the main one.
    cursor: usize,
    /// How many more places must be swept to be past all that were there at the last clearing.
    pub(super) unswept: usize,
    /// The entries that each thread has removed and not freed. A heavy one counts without limit.
    unfreed: ThreadLocal<Cell<usize>>,
    /// Keys lately evicted from the small queue. One that returns goes straight to the main one.
    ghosts: HashSet<u64>,
    ghost_order: VecDeque<u64>,
}

impl<K: Clone + Eq> Queues<K> {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            slots: Slots::new(),
            small: VecDeque::new(),
            main: VecDeque::new(),
            in_small: 0,
            weight: 0,
            last_ticket: 0,
            cursor: 0,
            unswept: 0,
            unfreed: ThreadLocal::new(),
            ghosts: HashSet::default(),
            ghost_order: VecDeque::new(),
        }
    }

    pub(super) fn size(&self) -> (usize, usize) {
        (
            self.slots.len(),
            self.weight.try_into().unwrap_or(usize::MAX),
        )
    }

    pub(super) fn places(&self) -> usize {
        self.small.len() + self.main.len()
    }

    pub(super) fn slot(&mut self, id: KeyId) -> Option<&mut Slot<K>> {
        let number = self.slots.find(id)?;
        Some(&mut self.slots.slab[number])
    }

    /// Gives the key a place, or leaves it the one it has. Returns another key that had the same
    /// text, which must go because messages could no longer reach it.
    pub(super) fn admit(&mut self, id: KeyId, key: &K, weight: usize) -> Option<K> {
        let mut slot = Slot {
            id,
            // This is the user's code, so it runs before any count has changed.
            key: key.clone(),
            weight,
            ticket: 0,
            queue: Queue::Small,
            outdated: false,
            failures: 0,
            retry_at: Time::LONG_AGO,
        };
        self.weight += weight as u128;
        let Some(old) = self.slot(id) else {
            self.enqueue(slot);
            return None;
        };
        (slot.ticket, slot.queue) = (old.ticket, old.queue);
        let old = std::mem::replace(old, slot);
        self.shed(old.weight);
        (old.key != *key).then_some(old.key)
    }

    fn enqueue(&mut self, mut slot: Slot<K>) {
        if self.places() > self.slots.len() * 2 + 64 {
            let is_current = |place: &Place| place.slot(&self.slots).is_some();
            self.small.retain(is_current);
            self.main.retain(is_current);
            // The places have moved, so a sweep that is under way starts again.
            if self.unswept > 0 {
                self.begin_sweep();
            }
        }
        self.last_ticket = self.last_ticket.wrapping_add(1);
        slot.ticket = self.last_ticket;
        let queue = if self.ghosts.remove(&slot.id.0[0]) {
            slot.queue = Queue::Main;
            &mut self.main
        } else {
            self.in_small += 1;
            &mut self.small
        };
        queue.push_back(Place {
            ticket: slot.ticket,
            number: self.slots.insert(slot),
        });
    }

    pub(super) fn remove(&mut self, id: KeyId) -> Option<K> {
        Some(self.take(self.slots.find(id)?))
    }

    fn take(&mut self, number: usize) -> K {
        let slot = self.slots.remove(number);
        self.shed(slot.weight);
        self.in_small -= usize::from(slot.queue == Queue::Small);
        slot.key
    }

    fn shed(&mut self, weight: usize) {
        self.weight -= weight as u128;
        self.unfreed.get_or_default().update(|count| match weight {
            HEAVY.. => usize::MAX,
            _ => count.saturating_add(1),
        });
    }

    /// Whether this thread has removed enough to be worth freeing, which is then its job.
    pub(super) fn take_unfreed(&mut self) -> bool {
        let unfreed = self.unfreed.get_or_default();
        let is_due = unfreed.get() > (self.limits.entries / 32).max(32);
        if is_due {
            unfreed.set(0);
        }
        is_due
    }

    pub(super) fn begin_sweep(&mut self) {
        // Twice, because keys that arrive meanwhile push the main queue's places further back.
        (self.cursor, self.unswept) = (0, self.places() * 2);
    }

    /// Looks at the next place, and takes its key out if that is dead.
    pub(super) fn sweep(&mut self, is_dead: impl Fn(&K) -> bool) -> Option<K> {
        self.unswept = self.unswept.saturating_sub(1);
        let place = self.cursor.checked_rem(self.places())?;
        self.cursor = place + 1;
        let place = match place.checked_sub(self.small.len()) {
            None => self.small[place],
            Some(place) => self.main[place],
        };
        is_dead(&place.slot(&self.slots)?.key).then(|| self.take(place.number))
    }

    /// The next key to go, while the tier is over a limit. `spend_hit` says whether a key has
    /// earned another round.
    pub(super) fn evict(&mut self, spend_hit: impl Fn(&K) -> bool) -> Option<K> {
        // Readers can earn rounds as fast as they are spent, so there is a limit to them.
        let mut rounds = self.slots.len().saturating_mul(4);
        while self.slots.len() > self.limits.entries || self.weight > self.limits.bytes as u128 {
            let from_small =
                self.in_small > (self.slots.len() / 10).max(1) || self.in_small == self.slots.len();
            let place = if from_small {
                self.small.pop_front()
            } else {
                self.main.pop_front()
            }?;
            let Some(slot) = place.slot(&self.slots) else {
                continue;
            };
            if rounds > 0 && spend_hit(&slot.key) {
                rounds -= 1;
                self.in_small -= usize::from(slot.queue == Queue::Small);
                self.slots.slab[place.number].queue = Queue::Main;
                self.main.push_back(place);
                continue;
            }
            if from_small {
                self.remember(slot.id);
            }
            return Some(self.take(place.number));
        }
        None
    }

    fn remember(&mut self, id: KeyId) {
        self.ghosts.insert(id.0[0]);
        self.ghost_order.push_back(id.0[0]);
        let excess = self.ghost_order.len().saturating_sub(self.slots.len() / 2);
        for ghost in self.ghost_order.drain(..excess) {
            self.ghosts.remove(&ghost);
        }
    }
}

#[cfg(test)]
impl<K> Queues<K> {
    /// Asserts that the sums are right and the tables bounded, for a capacity of up to 100.
    pub(super) fn check(&self) {
        let slots = || self.slots.slab.iter().map(|(_, slot)| slot);
        assert!(self.slots.len() <= self.limits.entries);
        assert!(self.weight <= self.limits.bytes as u128);
        assert_eq!(self.weight, slots().map(|slot| slot.weight as u128).sum());
        let in_small = slots().filter(|slot| slot.queue == Queue::Small);
        assert_eq!(self.in_small, in_small.count());
        assert!(self.small.len() + self.main.len() <= 2 * 100 + 65);
        assert!(self.ghosts.len() <= self.ghost_order.len() && self.ghost_order.len() <= 50);
    }
}
