//! What writers know of each entry, by its place in a slab or by its key's text.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::clock::Time;
use crate::key::KeyId;

pub(super) struct Slot<K> {
    pub(super) id: KeyId,
    pub(super) key: K,
    pub(super) weight: usize,
    pub(super) ticket: u32,
    pub(super) queue: Queue,
    pub(super) outdated: bool,
    pub(super) failures: u8,
    pub(super) retry_at: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queue {
    Small,
    Main,
}

/// A hash table under constant eviction settles at under half full, so it holds only numbers.
pub(super) struct Slots<K> {
    pub(super) slab: Slab<Slot<K>>,
    index: HashTable<usize>,
    hasher: RandomState,
}

impl<K> Slots<K> {
    pub(super) fn new() -> Self {
        Self {
            slab: Slab::new(),
            index: HashTable::new(),
            hasher: RandomState::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slab.len()
    }

    pub(super) fn find(&self, id: KeyId) -> Option<usize> {
        let is_it = |&number: &usize| self.slab[number].id == id;
        self.index.find(self.hasher.hash_one(id), is_it).copied()
    }

    /// No other slot has its id.
    pub(super) fn insert(&mut self, slot: Slot<K>) -> usize {
        let number = self.slab.insert(slot);
        let hash = |&number: &usize| self.hasher.hash_one(self.slab[number].id);
        self.index.insert_unique(hash(&number), number, hash);
        number
    }

    pub(super) fn remove(&mut self, number: usize) -> Slot<K> {
        let slot = self.slab.remove(number);
        let hash = self.hasher.hash_one(slot.id);
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == number) {
            entry.remove();
        }
        slot
    }
}
