use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use thread_local::ThreadLocal;

/// Something that happened to a call, other than a plain local hit.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    RedisHit,
    Load,
    LoadFailed,
    Merged,
    StaleWhileRevalidate,
    StaleOnError,
    StaleOnRefusal,
    StaleOnTimeout,
    Absent,
    Filtered,
    Refused,
    /// Redis held bytes that did not decode.
    Undecodable,
    /// A value was too large, or failed to encode.
    Unstorable,
}

const EVENTS: usize = Event::Unstorable as usize + 1;

/// Aligned so that no two threads' counts share a cache line, or a prefetched pair of them.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Hits(AtomicU64);

/// The counts of one cache.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    local_hits: ThreadLocal<Hits>,
    events: Box<[AtomicU64; EVENTS]>,
}

impl Counters {
    #[inline]
    pub(crate) fn local_hit(&self) {
        // Only this thread writes its count, so no locked instruction is needed.
        let Hits(hits) = self.local_hits.get_or_default();
        hits.store(hits.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn count(&self, event: Event) {
        self.count_first(event);
    }

    /// Counts `event`, and says whether it is the first of its kind: the one to log.
    pub(crate) fn count_first(&self, event: Event) -> bool {
        self.events[event as usize].fetch_add(1, Relaxed) == 0
    }
}
