//! One cache's counts. Each thread keeps its own, so counting writes to nothing shared.

use std::ops::Index;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use foldhash::HashMap;
use parking_lot::Mutex;
use thread_local::ThreadLocal;

use super::loads::LoadStats;
use super::misses::Misses;
use super::origin::OriginStats;
use super::top::Top;
use super::unshared::{Reasons, Unshared};
use super::window::Window;
use crate::clock::{Clock, Time};

/// One call in this many, on average, is sampled for the hottest keys.
pub(crate) const SAMPLING: u64 = 64;

/// Something that happened to a call.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    /// A local hit that never entered the read path.
    QuickHit,
    Absent,
    /// A call entered the read path.
    Read,
    LocalHit,
    RedisHit,
    Load,
    LoadFailed,
    Merged,
    StaleWhileRevalidate,
    StaleOnError,
    StaleOnRefusal,
    StaleOnTimeout,
    Filtered,
    Refused,
    /// A call ended in the origin's fault or a refusal, with no stale copy to stand in.
    Failed,
    AuditedRight,
    AuditedWrong,
    /// Redis held bytes that did not decode.
    Undecodable,
    /// A value was kept out of Redis, for an [`Unshared`] reason. It is `Unstorable` too.
    Unshared,
    /// A key or a value could not be stored.
    Unstorable,
}

const COUNTERS: usize = Counter::Unstorable as usize + 1;

/// A count for each [`Counter`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally([u64; COUNTERS]);

impl Tally {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|counter| {
            self.0[counter] + other.0[counter]
        }))
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self(std::array::from_fn(|counter| {
            self.0[counter].saturating_sub(other.0[counter])
        }))
    }
}

impl Index<Counter> for Tally {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

/// One thread's counts. Only that thread writes them, so it needs no locked instruction.
///
/// Aligned so that no two threads share a cache line, or a prefetched pair of them. What a hit
/// touches comes first.
#[derive(Debug)]
#[repr(C, align(128))]
struct Own {
    /// The number of the quick hit to sample next.
    next_sample: AtomicU64,
    slice_ends: AtomicI64,
    counts: [AtomicU64; COUNTERS],
    /// Its thread never waits for this lock: while a snapshot holds it, the next call tries again.
    past: Mutex<Past>,
}

#[derive(Debug)]
struct Past {
    slices: Window<Slice>,
    random: fastrand::Rng,
}

#[derive(Debug, Default)]
struct Slice {
    /// The thread's counts when the slice began.
    before: Tally,
    /// Samples, by the fingerprint of their key.
    hot: Top<u32>,
}

impl Past {
    /// Gaps of a fixed length would always pick the same key out of periodic traffic.
    fn gap(&mut self) -> u64 {
        self.random.u64(1..SAMPLING * 2)
    }
}

impl Own {
    #[inline]
    fn add(&self, counter: Counter) -> u64 {
        let count = &self.counts[counter as usize];
        let new = count.load(Relaxed) + 1;
        count.store(new, Relaxed);
        new
    }

    #[inline]
    fn is_slice_over(&self, now: Time) -> bool {
        now.as_nanos() >= self.slice_ends.load(Relaxed)
    }

    #[cold]
    fn begin_slice(&self, now: Time) {
        if let Some(mut past) = self.past.try_lock() {
            past.slices.at(now).before = self.tally();
            let end = Window::<Slice>::end_of_slice(now);
            self.slice_ends.store(end.as_nanos(), Relaxed);
        }
    }

    #[cold]
    fn sample(&self, now: Time, fingerprint: u64) {
        if !self.is_slice_over(now)
            && let Some(mut past) = self.past.try_lock()
        {
            *past.slices.at(now).hot.note(fingerprint, 1, |it| *it = 0) += 1;
            let hits = self.counts[Counter::QuickHit as usize].load(Relaxed);
            self.next_sample.store(hits + past.gap(), Relaxed);
        }
    }

    fn tally(&self) -> Tally {
        Tally(self.counts.each_ref().map(|count| count.load(Relaxed)))
    }
}

/// The counts of one cache. Aligned to keep them apart from the count of the `Arc` around them.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Counters {
    threads: ThreadLocal<Own>,
    clock: Clock,
    /// A bit for each counter that has been logged.
    logged: AtomicU32,
    unshared: Reasons,
    pub(crate) loads: Box<LoadStats>,
    pub(crate) origin: Box<OriginStats>,
    pub(crate) misses: Misses,
    #[cfg(feature = "metrics")]
    pub(crate) load_times: super::labels::LoadTimes,
}

impl Counters {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            threads: ThreadLocal::new(),
            clock,
            logged: AtomicU32::new(0),
            unshared: Reasons::default(),
            loads: Box::new(LoadStats::new(clock)),
            origin: Box::default(),
            misses: Misses::default(),
            #[cfg(feature = "metrics")]
            load_times: Default::default(),
        }
    }

    #[inline]
    fn own(&self, now: Time) -> &Own {
        let own = self.threads.get().unwrap_or_else(|| self.enrol());
        if own.is_slice_over(now) {
            own.begin_slice(now);
        }
        own
    }

    #[cold]
    fn enrol(&self) -> &Own {
        self.threads.get_or(|| {
            let mut past = Past {
                slices: Window::default(),
                random: fastrand::Rng::with_seed(crate::env::entropy()),
            };
            Own {
                next_sample: past.gap().into(),
                slice_ends: i64::MIN.into(),
                counts: Default::default(),
                past: past.into(),
            }
        })
    }

    /// Counts a hit outside the read path. `now` is from [`Clock::soon`].
    #[inline]
    pub(crate) fn quick_hit(&self, now: Time, is_absent: bool, fingerprint: impl FnOnce() -> u64) {
        let own = self.own(now);
        let hits = own.add(Counter::QuickHit);
        if is_absent {
            own.add(Counter::Absent);
        }
        if hits >= own.next_sample.load(Relaxed) {
            own.sample(now, fingerprint());
        }
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.count_at(counter, self.clock.soon());
    }

    /// [`Counters::count`], for a caller that has just read the clock.
    pub(crate) fn count_at(&self, counter: Counter, now: Time) {
        self.own(now).add(counter);
    }

    /// Counts `counter`, and says whether it is the first of its kind: the one to log.
    pub(crate) fn count_first(&self, counter: Counter) -> bool {
        self.count(counter);
        let bit = 1 << counter as u32;
        self.logged.fetch_or(bit, Relaxed) & bit == 0
    }

    /// Counts a value that could not be shared, and says whether it is the first for its reason.
    pub(crate) fn count_unshared(&self, reason: Unshared) -> bool {
        let is_first = self.unshared.note(reason);
        self.count(Counter::Unshared);
        self.count(Counter::Unstorable);
        is_first
    }

    /// The reason for the last of [`Counter::Unshared`].
    pub(crate) fn last_unshared(&self) -> Option<Unshared> {
        self.unshared.last()
    }

    pub(crate) fn total(&self) -> Tally {
        let tallies = self.threads.iter().map(Own::tally);
        tallies.fold(Tally::default(), Tally::plus)
    }

    pub(crate) fn recent(&self) -> Tally {
        let now = self.clock.soon();
        let tallies = self.threads.iter().filter_map(|own| {
            let before = own.past.lock().slices.iter(now).last()?.before;
            Some(own.tally().minus(before))
        });
        tallies.fold(Tally::default(), Tally::plus)
    }

    /// Estimates of the recent quick hits, by the fingerprint of their key.
    pub(crate) fn hot(&self) -> HashMap<u64, u64> {
        let now = self.clock.soon();
        let mut hot = HashMap::default();
        for own in &self.threads {
            let past = own.past.lock();
            for (key, &samples) in past.slices.iter(now).flat_map(|slice| slice.hot.iter()) {
                *hot.entry(key).or_default() += u64::from(samples) * SAMPLING;
            }
        }
        hot
    }
}
