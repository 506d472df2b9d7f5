//! One key and its entry, as readers find them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU8, AtomicU16, AtomicU64};

use super::{Entry, Generation};
use crate::clock::Time;
use crate::protocol::confirmation::Term;

/// Hits are counted up to here, so a hot key's count is only ever read.
const MAX_HITS: u8 = 3;

/// The generation of a node that has been removed. It is before all others.
const REMOVED: u64 = 0;

// The fields that a hit reads come first, to share a cache line.
#[repr(C)]
pub(super) struct Node<K, V> {
    /// Until then a hit needs no other check of the time.
    serve_until: AtomicI64,
    generation: AtomicU64,
    hits: AtomicU8,
    /// How often the entry has been confirmed ahead of its deadline.
    extensions: AtomicU16,
    /// The number of its slot, for as long as it has not been removed.
    pub(super) slot: u32,
    /// `None` only in [`Node::empty`], and while it is dropped.
    contents: Option<(K, Entry<V>)>,
}

impl<K, V> Node<K, V> {
    pub(super) fn new(key: K, entry: Entry<V>, serve_until: Time, generation: Generation) -> Self {
        let mut node = Self::empty();
        node.serve_until = serve_until.as_nanos().into();
        node.generation = generation.0.into();
        node.contents = Some((key, entry));
        node
    }

    /// A node that holds nothing, and counts as removed.
    pub(super) fn empty() -> Self {
        Self {
            serve_until: Time::LONG_AGO.as_nanos().into(),
            generation: REMOVED.into(),
            hits: 0.into(),
            extensions: 0.into(),
            slot: 0,
            contents: None,
        }
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&K> {
        self.contents.as_ref().map(|(key, _)| key)
    }

    #[inline]
    pub(super) fn entry(&self) -> Option<&Entry<V>> {
        self.contents.as_ref().map(|(_, entry)| entry)
    }

    #[inline]
    pub(super) fn serve_until(&self) -> Time {
        Time::from_nanos(self.serve_until.load(Relaxed))
    }

    /// Says whether this was the call that moved it.
    pub(super) fn move_serve_until(&self, from: Time, to: Time) -> bool {
        let (from, to) = (from.as_nanos(), to.as_nanos());
        (self
            .serve_until
            .compare_exchange(from, to, Relaxed, Relaxed))
        .is_ok()
    }

    /// The entry's term, as it has been extended.
    pub(super) fn term(&self) -> Option<Term> {
        let term = self.entry()?.term();
        Some(match self.extensions.load(SeqCst) {
            0 => term,
            times => term.extended(times),
        })
    }

    /// Says whether there was room to count one more extension.
    pub(super) fn extend(&self) -> bool {
        let add_one = |times: u16| times.checked_add(1);
        (self.extensions.fetch_update(SeqCst, SeqCst, add_one)).is_ok()
    }

    /// The last generation in which the entry was known to be right.
    #[inline]
    pub(super) fn generation(&self) -> Generation {
        Generation(self.generation.load(SeqCst))
    }

    /// Moves the node to a later generation, unless it has been removed meanwhile.
    pub(super) fn advance(&self, from: Generation, to: Generation) {
        let _ = (self.generation).compare_exchange(from.0, to.0, SeqCst, SeqCst);
    }

    #[inline]
    pub(super) fn is_removed(&self) -> bool {
        self.generation().0 == REMOVED
    }

    pub(super) fn mark_removed(&self) {
        self.generation.store(REMOVED, SeqCst);
    }

    #[inline]
    pub(super) fn count_hit(&self) {
        // A lost update only undercounts, and is cheaper than a locked instruction.
        let hits = self.hits.load(Relaxed);
        if hits < MAX_HITS {
            self.hits.store(hits + 1, Relaxed);
        }
    }

    pub(super) fn inherit_hits(&self, previous: &Self) {
        self.hits.store(previous.hits.load(Relaxed), Relaxed);
    }

    /// Takes one from the count of hits, and says whether there were enough to escape eviction.
    pub(super) fn spend_hit(&self) -> bool {
        let hits = self.hits.load(Relaxed);
        self.hits.store(hits.saturating_sub(1), Relaxed);
        // An absence must be really hot to stay: anyone can ask for one twice.
        let has_value = self.entry().is_some_and(|entry| entry.value.is_some());
        hits >= if has_value { 1 } else { MAX_HITS }
    }
}

impl<K, V> Drop for Node<K, V> {
    /// Nodes are dropped in batches, by whichever thread comes last. A panic must neither reach
    /// that thread nor leak the rest of the batch.
    fn drop(&mut self) {
        if let Some((key, entry)) = self.contents.take() {
            drop_contained(key);
            drop_contained(entry);
        }
    }
}

fn drop_contained<T>(value: T) {
    // The panic hook has reported it.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}
