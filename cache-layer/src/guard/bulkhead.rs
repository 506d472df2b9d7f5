//! A cap on concurrent calls, with a bounded first-come, first-served queue.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Slots are not tied to a borrow: whoever takes one owes a [`release`](Self::release).
#[derive(Debug)]
pub(super) struct Bulkhead {
    slots: Semaphore,
    max_concurrent: usize,
    queued: AtomicUsize,
    max_queued: usize,
}

impl Bulkhead {
    pub(super) const MAX: usize = Semaphore::MAX_PERMITS;

    pub(super) fn new(max_concurrent: usize, max_queued: usize) -> Self {
        Self {
            slots: Semaphore::new(max_concurrent),
            max_concurrent,
            queued: AtomicUsize::new(0),
            max_queued,
        }
    }

    /// Never overtakes the queue: the semaphore hands a freed slot straight to its first waiter.
    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        self.slots
            .try_acquire()
            .map(SemaphorePermit::forget)
            .is_ok()
    }

    /// Queues for a slot. False if the queue is full or `max_wait` passes.
    pub(super) async fn acquire(&self, max_wait: Duration) -> bool {
        if self.try_acquire() {
            return true;
        }
        let Some(_place) = self.join_queue() else {
            return false;
        };
        match tokio::time::timeout(max_wait, self.slots.acquire()).await {
            Ok(slot) => slot.map(SemaphorePermit::forget).is_ok(),
            Err(_) => false,
        }
    }

    #[inline]
    pub(super) fn release(&self) {
        self.slots.add_permits(1);
    }

    pub(super) fn in_flight(&self) -> usize {
        self.max_concurrent - self.slots.available_permits()
    }

    pub(super) fn queued(&self) -> usize {
        self.queued.load(Relaxed)
    }

    fn join_queue(&self) -> Option<Place<'_>> {
        let join = |queued| (queued < self.max_queued).then(|| queued + 1);
        self.queued.fetch_update(Relaxed, Relaxed, join).ok()?;
        Some(Place(&self.queued))
    }
}

struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
