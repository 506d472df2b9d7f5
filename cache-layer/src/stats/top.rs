//! The heaviest keys of a stream in fixed memory: Space-Saving (Metwally et al., ICDT 2005).

/// A key with more than this fraction of the stream's weight is never lost.
const SLOTS: usize = 32;

/// What is known of a key dates from when it last gained its slot, so it never overstates. The
/// keys and ranks are apart from the rest, so that a search reads few cache lines.
#[derive(Debug, Default)]
pub(super) struct Top<T> {
    keys: [u64; SLOTS],
    /// The weight of the key and of those that had its slot before. It is 0 in a free slot.
    ranks: [u32; SLOTS],
    known: [T; SLOTS],
}

impl<T> Top<T> {
    /// Adds `weight`, which is not zero, to the key. A new key displaces the lightest, and `reset`
    /// clears what was known of that.
    pub(super) fn note(&mut self, key: u64, weight: u32, reset: impl FnOnce(&mut T)) -> &mut T {
        let slot = self.position(key).unwrap_or_else(|| {
            let least = self.ranks.into_iter().fold(u32::MAX, u32::min);
            let lightest = self.ranks.iter().position(|&rank| rank == least);
            let lightest = lightest.unwrap_or_default();
            self.keys[lightest] = key;
            reset(&mut self.known[lightest]);
            lightest
        });
        self.ranks[slot] = self.ranks[slot].saturating_add(weight);
        &mut self.known[slot]
    }

    pub(super) fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        Some(&mut self.known[self.position(key)?])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let taken = (0..SLOTS).filter(|&slot| self.ranks[slot] > 0);
        taken.map(|slot| (self.keys[slot], &self.known[slot]))
    }

    fn position(&self, key: u64) -> Option<usize> {
        // Most keys have no slot, and this finds that out without a branch for each.
        let slot = self
            .keys
            .contains(&key)
            .then(|| self.keys.iter().position(|&it| it == key))??;
        (self.ranks[slot] > 0).then_some(slot)
    }
}
