//! One cache's state in one process: its copies and its open flights.
//!
//! One lock orders invalidations against fills. A flight is in the table from before its first
//! read until its fill, and an invalidation takes it out; a flight that is out fills nothing. The
//! link's thread takes that lock, so none of the user's code runs under it.

use std::any::{Any, type_name};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::comparisons::Known;
use super::flight::{Flight, Marks, Outcome};
use super::flights::Flights;
use super::named::NamedCache;
use super::sync::Mutex;
use crate::clock::Clock;
use crate::env::Env;
use crate::format::message::Release;
use crate::key::{Key, KeyId, Path};
use crate::local::{Entry, Extension, FillMark, Generation, Limits, Prepared, TagId, Tags, Tier};
use crate::protocol::flight::Phase;
use crate::protocol::freshness::{Lifetime, ReloadPace};
use crate::protocol::invalidations::Change;
use crate::stats::{AtomicSwitch, Counters};

/// What was declared about a cache.
pub(crate) struct Spec<K, V> {
    pub(crate) version: u32,
    pub(crate) limits: Limits,
    pub(crate) weigh: Option<fn(&K, &V) -> usize>,
    pub(crate) settling: Duration,
    pub(crate) is_audited: bool,
}

/// Aligned, so that counting references on a miss does not disturb what a hit reads.
#[repr(align(128))]
pub(crate) struct TypedCache<K, V> {
    pub(crate) tier: Tier<K, V>,
    pub(crate) clock: Clock,
    pub(crate) counters: Arc<Counters>,
    pub(crate) switch: Arc<AtomicSwitch>,
    pub(crate) spec: Spec<K, V>,
    /// The types of another cache that had this name first. This one then stays out of Redis.
    pub(crate) rival: Option<&'static str>,
    /// Boxed to keep writes away from what a hit reads.
    writes: Box<Writes<K, V>>,
}

struct Writes<K, V> {
    comparisons: Known<K, V>,
    flights: Mutex<Flights<V>>,
    changes: AtomicU64,
    reloads: Mutex<ReloadPace>,
}

/// What the local tier held for a key, and when.
pub(crate) struct Lookup<V> {
    pub(crate) copy: Option<Arc<Entry<V>>>,
    /// The key's hash, if an equal key may have another text.
    fingerprint: Option<u64>,
    fills: FillMark,
    generation: Generation,
}

/// What to do about a flight that is open already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfOpen {
    Join,
    /// Invalidate it, and leave the copy for readers meanwhile.
    Replace,
}

/// What a flight does to the local tier.
pub(crate) enum Fill<K, V> {
    Leave,
    Remove,
    Insert(Prepared<K, V>),
}

impl<K: Key, V: Clone + Send + Sync + 'static> TypedCache<K, V> {
    pub(super) fn new(
        spec: Spec<K, V>,
        env: &Env,
        (counters, switch): (Arc<Counters>, Arc<AtomicSwitch>),
        rival: Option<&'static str>,
    ) -> Self {
        Self {
            tier: Tier::new(spec.limits),
            clock: env.clock(),
            counters,
            switch,
            spec,
            rival,
            writes: Box::new(Writes {
                comparisons: Known::new(),
                flights: Mutex::new(Flights::new(env.hasher())),
                changes: AtomicU64::new(0),
                reloads: Mutex::default(),
            }),
        }
    }

    pub(crate) fn comparisons(&self) -> &Known<K, V> {
        &self.writes.comparisons
    }

    /// Closes the flights, other than that of `id`, whose keys hash as `key` does.
    pub(super) fn fence_alike(&self, key: &K, id: KeyId) {
        let fingerprint = self.tier.fingerprint(key);
        self.with_flights(|flights| flights.invalidate_alike(fingerprint, id));
    }

    pub(crate) fn marks(&self) -> Marks {
        Marks {
            generation: self.tier.generation(),
            changes: self.writes.changes.load(SeqCst),
        }
    }

    pub(crate) fn look_up(&self, key: &K) -> Lookup<V> {
        Lookup {
            fingerprint: (!self.comparisons().has_plain_keys).then(|| self.tier.fingerprint(key)),
            fills: self.tier.fill_mark(),
            generation: self.tier.generation(),
            copy: self.tier.get(key).map(Arc::new),
        }
    }

    /// Whether one more unverified copy may be reloaded now, if all are to be within `period`.
    pub(crate) fn admits_reload(&self, period: Duration) -> bool {
        let (copies, now) = (self.tier.size().0, self.clock.now());
        self.writes.reloads.lock().admits(copies, period, now)
    }

    /// Makes the caller a member of the key's flight, and says whether it is the first. It gives
    /// `None` if the tier has changed since `seen`, and must be looked at again.
    pub(crate) fn enter(
        &self,
        id: KeyId,
        seen: &Lookup<V>,
        if_open: IfOpen,
        tags: impl FnOnce() -> Tags,
    ) -> Option<(Arc<Flight<V>>, bool)> {
        let now = self.clock.now();
        self.with_flights(|flights| {
            // A tag dies a moment before its flights are taken out.
            let open = flights.get(id).filter(|open| open.tags.are_live());
            if let Some(open) = open.filter(|_| if_open == IfOpen::Join) {
                open.members.fetch_add(1, SeqCst);
                return Some((open.clone(), false));
            }
            if self.tier.is_filled_since(id, seen.fills)
                || self.tier.generation() != seen.generation
            {
                return None;
            }
            // The copy may have been removed since, or be that of an equal key with another text.
            let copy = seen.copy.clone().filter(|_| self.tier.contains(id));
            flights.invalidate(id);
            if if_open == IfOpen::Replace {
                self.writes.changes.fetch_add(1, SeqCst);
                self.tier.mark_outdated(id);
            }
            let flight = Arc::new(Flight::new(tags(), copy, self.marks(), now));
            flights.insert(id, seen.fingerprint, flight.clone());
            Some((flight, true))
        })
    }

    /// Updates the tier and the flight's stale copy together, if the flight is open.
    pub(crate) fn revise(
        &self,
        id: KeyId,
        flight: &Arc<Flight<V>>,
        mut stale: Option<Arc<Entry<V>>>,
        fill: Fill<K, V>,
    ) {
        self.fill_if_open(id, flight, fill, |_| {
            stale = flight.replace_stale(stale.take())
        });
    }

    /// Ends a flight, and says whether it was still open and so made its `fill`.
    pub(crate) fn finish(
        &self,
        id: KeyId,
        flight: &Arc<Flight<V>>,
        outcome: Outcome<V>,
        fill: Fill<K, V>,
    ) -> bool {
        let close = |flights: &mut Flights<V>| drop(flights.remove(id, Phase::Finished));
        let was_open = self.fill_if_open(id, flight, fill, close);
        flight.finish(outcome);
        was_open
    }

    /// Closes a flight early if `is_over`, so that the next call starts another.
    pub(crate) fn close(
        &self,
        id: KeyId,
        flight: &Arc<Flight<V>>,
        phase: Phase,
        is_over: impl FnOnce() -> bool,
    ) {
        self.with_flights(|flights| {
            if flights.has(id, flight) && is_over() {
                flights.remove(id, phase);
            }
        });
    }

    fn fill_if_open(
        &self,
        id: KeyId,
        flight: &Arc<Flight<V>>,
        fill: Fill<K, V>,
        then: impl FnOnce(&mut Flights<V>),
    ) -> bool {
        // What is refused or displaced is handed out of the lock, to be dropped here.
        let filled = self.with_flights(|flights| {
            if !flights.has(id, flight) {
                return Break(fill);
            }
            let mut garbage = None;
            match fill {
                Fill::Leave => {}
                Fill::Remove => self.tier.remove(id),
                Fill::Insert(prepared) => garbage = Some(self.tier.insert(prepared)),
            }
            then(flights);
            Continue(garbage)
        });
        filled.is_continue()
    }

    /// While `work` runs, no flight begins or fills and nothing is invalidated. Only a call runs
    /// this, since it drops the flights that have been closed.
    fn with_flights<T>(&self, work: impl FnOnce(&mut Flights<V>) -> T) -> T {
        let mut flights = self.writes.flights.lock();
        let output = work(&mut flights);
        let closed = std::mem::take(&mut flights.closed);
        drop(flights);
        drop(closed);
        output
    }
}

/// What can be done to a cache without knowing its types. Only `paths`, `copy` and
/// `outdate_equal_of` run any of the user's code.
pub(crate) trait AnyCache: Any + Send + Sync {
    fn types(&self) -> &'static str;

    /// The local entries, and their weight.
    fn size(&self) -> (usize, usize);

    /// The paths in `cache` of the local keys that have one of these fingerprints.
    fn paths(&self, cache: &str, fingerprints: &[u64]) -> Vec<(u64, String)>;

    /// A key's copy: its lifetime, whether it is an absence, and its version.
    fn copy(&self, id: KeyId) -> Option<(Lifetime, bool, u32)>;

    fn is_in_flight(&self, id: KeyId) -> bool;

    /// Frees some of the copies that can never be served again.
    fn sweep(&self);

    fn invalidate(&self, id: KeyId);

    /// Whether equal keys may have different texts, and can be found from one.
    fn reads_keys(&self) -> bool;

    /// [`TypedCache::outdate_equal`], for a key that is known only by its text.
    fn outdate_equal_of(&self, named: &NamedCache, path: &Path) -> Option<Change>;

    /// Closes the flights that hold a tag which has been invalidated. Entries check their own tags.
    fn invalidate_tag(&self, tag: TagId);

    fn clear(&self);

    /// Bounds a cache that has not declared a bound of its own.
    fn set_default_max_bytes(&self, bytes: usize);

    /// Has every copy confirmed before it is served as fresh again.
    fn mark_unverified(&self);

    /// Redis has confirmed a copy ahead of its deadline.
    fn extend(&self, id: KeyId, extension: Extension);

    /// Has every call that waits for another process read again.
    fn wake_all(&self);

    /// Another process's lease on this key has ended.
    fn wake(&self, id: KeyId, release: Release);
}

impl<K: Key, V: Clone + Send + Sync + 'static> AnyCache for TypedCache<K, V> {
    fn types(&self) -> &'static str {
        type_name::<(K, V)>()
    }

    fn size(&self) -> (usize, usize) {
        self.tier.size()
    }

    fn paths(&self, cache: &str, fingerprints: &[u64]) -> Vec<(u64, String)> {
        let path = |(fingerprint, key)| {
            Some((
                fingerprint,
                Path::new(cache, &key).ok()?.as_str().to_owned(),
            ))
        };
        self.tier
            .find(fingerprints)
            .into_iter()
            .filter_map(path)
            .collect()
    }

    fn copy(&self, id: KeyId) -> Option<(Lifetime, bool, u32)> {
        let entry = self.tier.get_by_id(id)?;
        Some((entry.lifetime, entry.value.is_none(), self.spec.version))
    }

    fn is_in_flight(&self, id: KeyId) -> bool {
        self.writes.flights.lock().get(id).is_some()
    }

    fn sweep(&self) {
        self.tier.sweep(self.clock.now());
    }

    fn invalidate(&self, id: KeyId) {
        let mut flights = self.writes.flights.lock();
        self.writes.changes.fetch_add(1, SeqCst);
        flights.invalidate(id);
        self.tier.remove(id);
    }

    fn reads_keys(&self) -> bool {
        self.comparisons().keys().is_some()
    }

    fn outdate_equal_of(&self, named: &NamedCache, path: &Path) -> Option<Change> {
        self.outdate_equal(named, &self.comparisons().keys()?(path.key())?, path)
    }

    fn invalidate_tag(&self, tag: TagId) {
        self.writes.flights.lock().invalidate_tag(tag);
    }

    fn clear(&self) {
        let mut flights = self.writes.flights.lock();
        self.writes.changes.fetch_add(1, SeqCst);
        flights.invalidate_all();
        self.counters.loads.cleared(self.tier.size().0);
        self.tier.clear();
    }

    fn set_default_max_bytes(&self, bytes: usize) {
        if self.spec.weigh.is_none() {
            self.tier.set_max_bytes(bytes);
        }
    }

    fn mark_unverified(&self) {
        self.tier.mark_unverified();
    }

    fn extend(&self, id: KeyId, extension: Extension) {
        self.tier.extend(id, extension);
    }

    fn wake_all(&self) {
        (self.writes.flights.lock().iter()).for_each(|flight| flight.on_release(Release::Free));
    }

    fn wake(&self, id: KeyId, release: Release) {
        if let Some(flight) = self.writes.flights.lock().get(id) {
            flight.on_release(release);
        }
    }
}

impl<K, V> Clone for Spec<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, V> Copy for Spec<K, V> {}
