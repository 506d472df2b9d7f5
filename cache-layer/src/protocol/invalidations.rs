//! Invalidations on their way to Redis. While one is here, this process does not trust what Redis
//! holds for its target.
//!
//! They are sent in batches, and a batch takes more until it is sent. Whoever waits, waits for one
//! batch, so later invalidations of the same target do not keep it waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::replay::{Delivered, Deliveries};
use crate::clock::Time;
use crate::format::filter::may_have_filter;
use crate::format::message::Target;

/// With more than this stalled, they are replaced by a few that clear more.
const MAX_STALLED: usize = 10_000;

const MAX_BATCH: usize = 64;

/// One invalidation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) target: Target,
    /// How long a key's invalidation leaves its time behind in Redis.
    pub(crate) settling: Duration,
}

impl From<Target> for Change {
    fn from(target: Target) -> Self {
        let settling = Duration::ZERO;
        Self { target, settling }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchId(u64);

/// Where the latest invalidation of a target stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// It is on its first attempt.
    Sending(BatchId),
    /// An attempt has failed, so nobody should wait for the next.
    Stalled,
}

#[derive(Debug)]
struct Pending {
    /// Only this batch's delivery settles it.
    batch: BatchId,
    is_stalled: bool,
    settling: Duration,
    /// Those to earlier masters, if this is a replay.
    deliveries: Deliveries,
}

#[derive(Debug, Default)]
pub(crate) struct InvalidationQueue {
    pending: HashMap<Target, Pending>,
    stalled: usize,
    /// The batches whose attempts have not ended.
    batches: BTreeMap<BatchId, Vec<Change>>,
    /// The batch that has not been sent, and takes further changes.
    open: Option<BatchId>,
    last_batch: u64,
    delivered: Delivered,
    /// Caches whose filters will never be told of some keys, with the last batch before that.
    spoilt_filters: BTreeMap<String, BatchId>,
}

impl InvalidationQueue {
    /// How many invalidations Redis does not have.
    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }

    /// Queues a change, and gives its batch.
    pub(crate) fn push(&mut self, change: Change) -> BatchId {
        self.enqueue(change, false, Deliveries::NONE)
    }

    /// Queues a change that its sender repeats if a master loses it, so it is not replayed. One
    /// that it takes the place of still is.
    pub(crate) fn push_once(&mut self, change: Change) -> BatchId {
        let earlier = self.pending.get(&change.target);
        let deliveries = earlier.map_or(Deliveries::SPENT, |it| it.deliveries);
        self.enqueue(change, false, deliveries)
    }

    pub(crate) fn progress(&self, target: &Target) -> Option<Progress> {
        let pending = self.pending.get(target)?;
        Some(match pending.is_stalled {
            true => Progress::Stalled,
            false => Progress::Sending(pending.batch),
        })
    }

    /// Whether the batch takes further changes.
    pub(crate) fn has_room(&self, batch: BatchId) -> bool {
        self.open == Some(batch) && self.batches[&batch].len() < MAX_BATCH
    }

    /// The changes of a batch that is being sent. It takes no more.
    pub(crate) fn on_sending(&mut self, batch: BatchId) -> Vec<Change> {
        self.open.take_if(|open| *open == batch);
        self.batches.get(&batch).cloned().unwrap_or_default()
    }

    /// Redis has taken a change. It may have been late, and the batch given up.
    pub(crate) fn on_delivered(&mut self, batch: BatchId, change: Change, now: Time) {
        let is_settled = |pending: &Pending| pending.batch == batch;
        if self.pending.get(&change.target).is_some_and(is_settled)
            && let Some(pending) = self.remove(&change.target)
        {
            self.delivered.remember(change, pending.deliveries, now);
        }
    }

    /// A batch's attempt has ended. What it did not deliver has stalled.
    pub(crate) fn on_ended(&mut self, batch: BatchId) {
        self.open.take_if(|open| *open == batch);
        for change in self.batches.remove(&batch).unwrap_or_default() {
            if let Some(pending) = self.pending.get_mut(&change.target)
                && pending.batch == batch
                && !pending.is_stalled
            {
                pending.is_stalled = true;
                self.stalled += 1;
            }
        }
        if self.pending.is_empty() {
            self.pending.shrink_to(MAX_BATCH);
        }
    }

    /// Notes a change that reached Redis by another way, for the next master.
    pub(crate) fn remember(&mut self, change: Change, now: Time) {
        self.delivered.remember(change, Deliveries::NONE, now);
    }

    /// Stalls again what the master that was lost at `lost_at` may not have passed on.
    pub(crate) fn on_new_master(&mut self, lost_at: Time) {
        for (change, deliveries) in self.delivered.take(lost_at) {
            match self.pending.get_mut(&change.target) {
                Some(pending) => pending.settling = pending.settling.max(change.settling),
                None => self.stall(change, deliveries),
            }
        }
    }

    /// Queues again what has stalled, and gives every batch that holds some of that.
    pub(crate) fn retry(&mut self) -> Vec<BatchId> {
        if self.stalled == 0 {
            return Vec::new();
        }
        let (mut batches, mut due) = (Vec::new(), Vec::new());
        for (target, pending) in self.pending.iter().filter(|(_, it)| it.is_stalled) {
            match self.batches.contains_key(&pending.batch) {
                true => batches.push(pending.batch),
                false => due.push((target.clone(), pending.deliveries)),
            }
        }
        due.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        for (target, deliveries) in due {
            batches.push(self.enqueue(target.into(), true, deliveries));
        }
        batches.sort_unstable();
        batches.dedup();
        batches
    }

    /// The batches whose attempts have not ended.
    pub(crate) fn batches(&self) -> Vec<BatchId> {
        self.batches.keys().copied().collect()
    }

    /// If too many have stalled, replaces the keys of the cache that has most by a clearing of
    /// that cache, or the tags by a clearing of the store. Gives the clearing, and what it replaces.
    pub(crate) fn widen(&mut self) -> Option<(Target, usize)> {
        if self.stalled <= MAX_STALLED {
            return None;
        }
        let wider = |target: &Target| match target {
            Target::Key(path) => Target::Cache(path.cache().to_owned()),
            _ => Target::Store,
        };
        let mut counts = BTreeMap::<Target, usize>::new();
        for (target, _) in self.pending.iter().filter(|(_, it)| it.is_stalled) {
            *counts.entry(wider(target)).or_default() += 1;
        }
        let (widest, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        (self.pending).retain(|target, pending| !pending.is_stalled || wider(target) != widest);
        self.stalled -= count;
        self.stall(widest.clone().into(), Deliveries::NONE);
        if let Target::Cache(cache) = &widest
            && may_have_filter(cache)
        {
            (self.spoilt_filters).insert(cache.clone(), BatchId(self.last_batch));
        }
        Some((widest, count))
    }

    /// The filters that must be removed, each with the mark to give [`Self::on_filter_removed`].
    pub(crate) fn spoilt_filters(&self) -> BTreeMap<String, BatchId> {
        self.spoilt_filters.clone()
    }

    pub(crate) fn on_filter_removed(&mut self, cache: &str, mark: BatchId) {
        if self.spoilt_filters.get(cache) == Some(&mark) {
            self.spoilt_filters.remove(cache);
        }
    }

    fn enqueue(&mut self, change: Change, is_stalled: bool, deliveries: Deliveries) -> BatchId {
        let batch = match self.open.filter(|open| self.has_room(*open)) {
            Some(open) => open,
            None => self.new_batch(),
        };
        self.open = Some(batch);
        let change = self.insert(change, batch, is_stalled, deliveries);
        self.batches.entry(batch).or_default().push(change);
        batch
    }

    /// Adds a change that waits for the next retry.
    fn stall(&mut self, change: Change, deliveries: Deliveries) {
        let never_sent = self.new_batch();
        self.insert(change, never_sent, true, deliveries);
    }

    /// Takes the place of any earlier change of the target, and gives one that stands for both.
    fn insert(
        &mut self,
        mut change: Change,
        batch: BatchId,
        is_stalled: bool,
        deliveries: Deliveries,
    ) -> Change {
        if let Some(earlier) = self.remove(&change.target) {
            change.settling = change.settling.max(earlier.settling);
        }
        let pending = Pending {
            batch,
            is_stalled,
            settling: change.settling,
            deliveries,
        };
        self.stalled += usize::from(is_stalled);
        self.pending.insert(change.target.clone(), pending);
        change
    }

    fn remove(&mut self, target: &Target) -> Option<Pending> {
        let pending = self.pending.remove(target)?;
        self.stalled -= usize::from(pending.is_stalled);
        Some(pending)
    }

    fn new_batch(&mut self) -> BatchId {
        self.last_batch += 1;
        BatchId(self.last_batch)
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;
    use crate::key::Path;

    fn key(id: usize) -> Change {
        Change {
            target: Target::Key(Path::new("row", &id).unwrap()),
            settling: Duration::from_secs(2),
        }
    }

    fn deliver(queue: &mut InvalidationQueue, batch: BatchId) -> Vec<Change> {
        let changes = queue.on_sending(batch);
        (changes.iter()).for_each(|change| queue.on_delivered(batch, change.clone(), at(0)));
        queue.on_ended(batch);
        changes
    }

    #[test]
    fn a_delivery_settles_no_invalidation_that_was_made_after_it_was_sent() {
        let mut queue = InvalidationQueue::default();
        let first = queue.push(key(1));
        assert_eq!(queue.push(key(2)), first);
        queue.on_sending(first);
        let second = queue.push(key(1));
        deliver(&mut queue, first);
        let progress = [1, 2].map(|id| queue.progress(&key(id).target));
        assert_eq!(progress, [Some(Progress::Sending(second)), None]);
    }

    #[test]
    fn what_fails_or_is_replayed_stalls_until_a_retry_delivers_it_with_its_settling_time() {
        let mut queue = InvalidationQueue::default();
        queue.remember(key(1), at(0));
        let failed = queue.push(key(2));
        queue.on_ended(failed);
        queue.on_new_master(at(1000));
        let retried = queue.retry();
        assert_eq!(queue.retry(), retried);
        assert_eq!(queue.progress(&key(1).target), Some(Progress::Stalled));
        assert_eq!(deliver(&mut queue, retried[0]), [key(1), key(2)]);
        assert_eq!((queue.len(), queue.stalled), (0, 0));
    }

    #[test]
    fn only_stalled_keys_are_widened_to_their_cache_and_spoil_its_filter() {
        let mut queue = InvalidationQueue::default();
        (0..=MAX_STALLED).for_each(|id| _ = queue.push(key(id)));
        assert_eq!(queue.widen(), None);
        (queue.batches().into_iter()).for_each(|batch| queue.on_ended(batch));
        let cache = Target::Cache("row".to_owned());
        assert_eq!(queue.widen(), Some((cache.clone(), MAX_STALLED + 1)));
        assert!(queue.spoilt_filters().contains_key("row"));
        let retried = queue.retry();
        assert_eq!(deliver(&mut queue, retried[0]), [cache.into()]);
    }
}
