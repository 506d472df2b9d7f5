//! One cache's recent loads: of which keys, and why. The diagnosis is made from this.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::counters::SAMPLING;
use super::top::Top;
use super::window::Window;
use crate::clock::{Clock, Time};
use crate::key::{KeyId, Path};

/// This many callers waiting for one load are a crowd.
const CROWD: u32 = 2;

/// A load that follows the key's last one this closely, with no expiry between, is a repeat.
const REPEAT_WITHIN: Duration = Duration::from_millis(250);

/// Why a key is loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// There was no copy: the key is new, evicted or invalidated.
    Missing,
    /// Its copy ran out, or is about to.
    Expired { is_jittered: bool },
    /// Its copy is within its `ttl`, and only the origin can confirm it.
    Unconfirmed,
    /// Redis held it, and has lost its data.
    Lost,
    /// Redis failed.
    RedisGone,
    /// The program asked for a load, or the cache is off.
    Asked,
    /// Its copy is being compared with the origin.
    Audit,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Expired { .. } => "expired",
            Self::Unconfirmed => "unconfirmed",
            Self::Lost => "lost",
            Self::RedisGone => "redis_gone",
            Self::Asked => "asked",
            Self::Audit => "audit",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct KeyLoads {
    pub(crate) path: String,
    pub(crate) loads: u64,
    pub(crate) repeats: u64,
    /// Loads, here or in another process, that a crowd waited for.
    pub(crate) crowds: u64,
    pub(crate) waiters: u64,
    pub(crate) absent: u64,
    pub(crate) failed: u64,
    last: Option<Time>,
}

impl KeyLoads {
    /// Begins the count of another key. Most loads do that, so it keeps its buffer.
    fn reset(&mut self, path: &Path) {
        let mut text = std::mem::take(&mut self.path);
        path.as_str().clone_into(&mut text);
        *self = Self::default();
        self.path = text;
    }
}

/// The loads that gave an answer in one second, other than those asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Second {
    pub(crate) loads: u64,
    pub(crate) absent: u64,
    pub(crate) unjittered_expiries: u64,
    /// Of keys that a clearing or Redis's loss of its data took away.
    pub(crate) refills: u64,
    pub(crate) without_redis: u64,
}

/// The recent loads as they stood at one moment.
#[derive(Debug)]
pub(crate) struct LoadSummary {
    pub(crate) keys: Vec<KeyLoads>,
    /// Newest first, and back to the cache's first use at most.
    pub(crate) seconds: Vec<Second>,
    /// Estimates of the calls that entered the read path, by path.
    pub(crate) reads: HashMap<String, u64>,
}

#[derive(Debug)]
pub(crate) struct LoadStats {
    clock: Clock,
    opened_at: Time,
    recent: Mutex<Recent>,
}

#[derive(Debug, Default)]
struct Recent {
    keys: Window<Top<KeyLoads>>,
    seconds: Window<Second, 60>,
    reads: Window<Top<(String, u64)>>,
    /// Until when, and for how many more loads, a miss is put down to the last clearing.
    cleared: Option<(Time, usize)>,
}

impl Recent {
    fn key(&mut self, now: Time, id: KeyId, path: &Path, waiters: usize) -> &mut KeyLoads {
        let waiters = u32::try_from(waiters).unwrap_or(u32::MAX);
        let weight = waiters.saturating_add(1);
        let key = self.keys.at(now).note(id.0[0], weight, |it| it.reset(path));
        key.crowds += u64::from(waiters >= CROWD);
        key.waiters += u64::from(waiters);
        key
    }
}

impl LoadStats {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            opened_at: clock.soon(),
            recent: Mutex::default(),
        }
    }

    /// A call entered the read path. Only a sample takes the lock.
    pub(crate) fn read(&self, id: KeyId, path: &Path) {
        if crate::env::entropy().is_multiple_of(SAMPLING) {
            let mut recent = self.recent.lock();
            let reset = |it: &mut _| *it = (path.as_str().to_owned(), 0);
            let (_, calls) = recent.reads.at(self.clock.soon()).note(id.0[0], 1, reset);
            *calls += SAMPLING;
        }
    }

    /// A load has ended, in whatever way, with this many other callers waiting for it.
    pub(crate) fn loaded(&self, id: KeyId, path: &Path, cause: Cause, waiters: usize, now: Time) {
        let mut recent = self.recent.lock();
        let key = recent.key(now, id, path, waiters);
        let is_soon = (key.last.replace(now)).is_some_and(|last| now < last + REPEAT_WITHIN);
        key.loads += 1;
        key.repeats += u64::from(is_soon && !matches!(cause, Cause::Expired { .. } | Cause::Asked));
    }

    /// This many callers have waited for another process's load.
    pub(crate) fn waited(&self, id: KeyId, path: &Path, waiters: usize) {
        self.recent.lock().key(self.clock.soon(), id, path, waiters);
    }

    pub(crate) fn failed(&self, id: KeyId) {
        if let Some(key) = (self.recent.lock().keys.at(self.clock.soon())).get_mut(id.0[0]) {
            key.failed += 1;
        }
    }

    /// A load gave a value or an absence. Failures are left out, because their retries would
    /// make a few keys look like many.
    pub(crate) fn answered(&self, id: KeyId, cause: Cause, is_absent: bool, now: Time) {
        if cause == Cause::Asked {
            return;
        }
        let recent = &mut *self.recent.lock();
        if is_absent && let Some(key) = recent.keys.at(now).get_mut(id.0[0]) {
            key.absent += 1;
        }
        let second = recent.seconds.at(now);
        second.loads += 1;
        second.absent += u64::from(is_absent);
        match (cause, &mut recent.cleared) {
            (Cause::Expired { is_jittered: false }, _) => second.unjittered_expiries += 1,
            (Cause::RedisGone, _) => second.without_redis += 1,
            (Cause::Lost, _) => second.refills += 1,
            (Cause::Missing, Some((until, left @ 1..))) if now < *until && !is_absent => {
                *left -= 1;
                second.refills += 1;
            }
            _ => {}
        }
    }

    /// The cache was cleared while this process held so many entries.
    pub(crate) fn cleared(&self, entries: usize) {
        if entries > 0 {
            let until = self.clock.soon() + Duration::from_secs(60);
            self.recent.lock().cleared = Some((until, entries));
        }
    }

    pub(crate) fn summary(&self) -> LoadSummary {
        let now = self.clock.soon();
        let recent = self.recent.lock();
        let mut keys = HashMap::<u64, KeyLoads>::default();
        for (id, part) in recent.keys.iter(now).flat_map(Top::iter) {
            let key = keys.entry(id).or_default();
            key.path.clone_from(&part.path);
            key.loads += part.loads;
            key.repeats += part.repeats;
            key.crowds += part.crowds;
            key.waiters += part.waiters;
            key.absent += part.absent;
            key.failed += part.failed;
        }
        let mut reads = HashMap::default();
        for (_, (path, calls)) in recent.reads.iter(now).flat_map(Top::iter) {
            *reads.entry(path.clone()).or_default() += calls;
        }
        let lived = now.since(self.opened_at).as_secs().min(60) as usize + 2;
        let seconds = recent.seconds.slices(now).take(lived);
        LoadSummary {
            keys: keys.into_values().collect(),
            seconds: seconds
                .map(|second| second.copied().unwrap_or_default())
                .collect(),
            reads,
        }
    }
}
