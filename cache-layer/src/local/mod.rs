//! The in-process tier: typed values under typed keys.
//!
//! Readers share a lock-free map, and write nothing to it once a key is known to be hot. Writers
//! take one lock, which also covers the order of eviction.
//!
//! A user's `Hash`, `Eq`, `Clone` or `Drop` may be slow or panic, so the methods come in two kinds.
//! Those that take or return a key or an entry run such code, and are called under no lock. The
//! rest name an entry by its [`KeyId`]; they run none and wait for none, so the link's thread may
//! call them. Dropping a tier is of the second kind.

mod confirm;
mod dependents;
mod entry;
mod node;
mod queues;
mod reclaim;
mod slots;
mod sweep;
mod table;
mod tags;
#[cfg(test)]
mod tests;
mod write;

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::fast::RandomState;
use parking_lot::Mutex;

pub(crate) use self::confirm::Extension;
pub(crate) use self::dependents::{Dependencies, Dependents, Serial, Validity, Widened};
pub(crate) use self::entry::Entry;
use self::node::Node;
pub(crate) use self::queues::Limits;
use self::queues::Queues;
use self::reclaim::DropLater;
use self::table::Table;
pub(crate) use self::tags::{TagId, TagName, TagTable, Tags};
pub(crate) use self::write::{FillMark, Prepared};
use crate::clock::Time;
use crate::key::{Key, KeyId, View};

/// Counts the events that touch every entry at once, so that each takes constant time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Generation(u64);

pub(crate) struct Tier<K, V> {
    table: Arc<Table<K, V>>,
    /// Seeded apart from every other tier's. Nothing but a node's address depends on it.
    hasher: RandomState,
    generation: AtomicU64,
    /// Entries of earlier generations are gone; the others before the current one are unverified.
    cleared: AtomicU64,
    /// Copies of the limits in `writes`, which every miss reads. They change under its lock.
    max_entries: AtomicUsize,
    max_bytes: AtomicUsize,
    /// Boxed to keep writes away from what a hit reads.
    writes: Box<Writes>,
    /// Declared after `table`, so that this is the reference that outlives the tier.
    _last_reference: DropLater,
}

struct Writes {
    /// Taken before the table's lock.
    queues: Mutex<Queues>,
    /// How many entries have been inserted. It changes only under the lock.
    fills: AtomicU64,
}

impl<K: Key, V: Clone + Send + Sync + 'static> Tier<K, V> {
    pub(crate) fn new(limits: Limits) -> Self {
        let table = Arc::new(Table::new());
        Self {
            _last_reference: DropLater::new(table.clone()),
            table,
            hasher: RandomState::default(),
            generation: AtomicU64::new(1),
            cleared: AtomicU64::new(1),
            max_entries: limits.entries.into(),
            max_bytes: limits.bytes.into(),
            writes: Box::new(Writes {
                queues: Mutex::new(Queues::new(limits)),
                fills: AtomicU64::new(0),
            }),
        }
    }

    /// Lends `take` the entry under `key`, if it can be served at `time` with nothing else to do.
    #[inline]
    pub(crate) fn hit<Q: View<Key = K>, T>(
        &self,
        key: &Q,
        time: Time,
        take: impl FnOnce(&Entry<V>) -> T,
    ) -> Option<T> {
        let hash = self.fingerprint(key);
        let reader = self.table.read();
        let (_, node) = reader.find(hash, |other| key.is(other))?;
        let entry = node.entry()?;
        let is_servable = time < node.serve_until()
            && node.generation() == self.generation()
            && entry.tags.are_live();
        is_servable.then(|| {
            node.count_hit();
            take(entry)
        })
    }

    /// Lets hits on an entry resume, if they have stopped and `serve_until` now gives a later time.
    /// Of the calls that race for this, one is told `true`.
    pub(crate) fn renew(
        &self,
        key: &K,
        now: Time,
        serve_until: impl FnOnce(&Entry<V>) -> Time,
    ) -> bool {
        let reader = self.table.read();
        let found = reader.find(self.fingerprint(key), |other| key == other);
        found.is_some_and(|(_, node)| {
            let old = node.serve_until();
            let new = node.entry().filter(|_| old <= now).map(serve_until);
            new.is_some_and(|new| now < new && node.move_serve_until(old, new))
        })
    }

    /// The entry under `key`, however old, unless it was invalidated.
    pub(crate) fn get(&self, key: &K) -> Option<Entry<V>> {
        let reader = self.table.read();
        let (_, node) = reader.find(self.fingerprint(key), |other| key == other)?;
        self.copy(node)
    }

    /// The key of the entry that `key` finds. The two are equal, but may have different texts.
    pub(crate) fn held_key(&self, key: &K) -> Option<K> {
        let reader = self.table.read();
        let (_, node) = reader.find(self.fingerprint(key), |other| key == other)?;
        node.key().cloned()
    }

    /// [`Tier::get`], for a key that is known only by its text.
    pub(crate) fn get_by_id(&self, id: KeyId) -> Option<Entry<V>> {
        let reader = self.table.read();
        let mut queues = self.writes.queues.lock();
        let node = reader.get(queues.slot(id)?.address)?;
        drop(queues);
        self.copy(node)
    }

    fn copy(&self, node: &Node<K, V>) -> Option<Entry<V>> {
        let (current, verified) = (self.generation(), node.generation());
        let entry = node.entry()?;
        if verified < self.cleared() || !entry.tags.are_live() {
            return None;
        }
        let (mut entry, term) = (entry.clone(), node.term()?);
        (entry.checked_at, entry.confirm_by) = (term.checked_at, term.confirm_by);
        if verified != current {
            match entry.confirm_by {
                Time::NEVER => node.advance(verified, current),
                _ => entry.is_unverified = true,
            }
        }
        Some(entry)
    }

    /// Counts a use of the entry that was not a [`Tier::hit`].
    pub(crate) fn touch(&self, key: &K) {
        let reader = self.table.read();
        if let Some((_, node)) = reader.find(self.fingerprint(key), |other| key == other) {
            node.count_hit();
        }
    }

    /// Stands for a key, borrowed or owned, where there is no time to copy it.
    #[inline]
    pub(crate) fn fingerprint(&self, key: &impl Hash) -> u64 {
        self.hasher.hash_one(key)
    }

    /// The keys that have these fingerprints.
    pub(crate) fn find(&self, fingerprints: &[u64]) -> Vec<(u64, K)> {
        let reader = self.table.read();
        let find = |&fingerprint: &u64| {
            let (_, node) = reader.find(fingerprint, |key| self.fingerprint(key) == fingerprint)?;
            Some((fingerprint, node.key()?.clone()))
        };
        fingerprints.iter().filter_map(find).collect()
    }

    #[inline]
    pub(crate) fn generation(&self) -> Generation {
        Generation(self.generation.load(SeqCst))
    }

    fn cleared(&self) -> Generation {
        Generation(self.cleared.load(SeqCst))
    }
}
