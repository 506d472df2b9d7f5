//! What a store keeps under one cache name.

use std::any::{Any, TypeId, type_name};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::typed::{AnyCache, TypedCache};
use crate::clock::{Clock, Time};
use crate::filter::LocalFilter;
use crate::format::json_key::Example;
use crate::format::message::Target;
use crate::guard::{Guard, WeakGuard};
use crate::key::{Key, KeyId, Path};
use crate::redis::{ClaimCredit, EntrySize};
use crate::stats::{AtomicSwitch, Counters, Switch};

/// The most absences that one process writes to Redis for one cache in one `null_ttl`.
const MAX_ABSENCES: u32 = 10_000;

/// Further guards of one cache are left out of its store's snapshot.
const MAX_GUARDS: usize = 64;

/// A new `version` displaces the copies of those that were used least lately: always beyond the
/// first number, and beyond the second if they have been idle for the time.
const MAX_VERSIONS: usize = 32;
const KEPT_VERSIONS: usize = 2;
const IDLE: Duration = Duration::from_secs(60);

/// Aligned, so that counting references does not disturb the other cores' reading of it.
#[repr(align(128))]
pub(crate) struct NamedCache {
    /// Escaped, as it stands in Redis keys.
    pub(crate) name: String,
    /// A hash of the name.
    pub(crate) id: u64,
    /// What invalidates an entry that has no tags, other than its key.
    pub(crate) scopes: Arc<[Target]>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) filter: Arc<LocalFilter>,
    pub(crate) switch: Arc<AtomicSwitch>,
    pub(crate) entry_size: Arc<EntrySize>,
    pub(crate) claim_credit: ClaimCredit,
    /// A load has been kept from the background for its key's sake, and that has been logged.
    pub(crate) has_stayed_inline: AtomicBool,
    /// A key has panicked in the background, so no other is tried there.
    pub(crate) needs_caller: AtomicBool,
    /// An invalidation has named a key of another type, and that has been logged.
    pub(super) has_seen_odd_key: AtomicBool,
    example: OnceLock<Example>,
    /// Equal keys have been seen to have different texts, and that has been logged.
    pub(super) has_keys_of_two_texts: AtomicBool,
    clock: Clock,
    /// One for each `version` in use, and for each pair of types that wrongly shares the name.
    typed: RwLock<Vec<Registered>>,
    guards: Mutex<Vec<WeakGuard>>,
    settles: AtomicBool,
    absences: Mutex<(Time, u32)>,
}

struct Registered {
    identity: Identity,
    cache: Arc<dyn AnyCache>,
    settling: Duration,
    used_at: AtomicI64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Identity {
    pub(super) types: TypeId,
    /// The function that the cache is named after, if it is.
    pub(super) function: Option<TypeId>,
    pub(super) version: u32,
}

impl Identity {
    fn is_version_of(self, other: Self) -> bool {
        (self.types, self.function) == (other.types, other.function)
    }
}

impl NamedCache {
    pub(super) fn new(name: &str, clock: Clock, switch: Switch) -> Self {
        Self {
            name: name.to_owned(),
            id: KeyId::of(name).0[0],
            scopes: [Target::Store, Target::Cache(name.to_owned())].into(),
            filter: Arc::new(LocalFilter::new(name)),
            counters: Arc::new(Counters::new(clock)),
            switch: Arc::new(AtomicSwitch::new(switch)),
            entry_size: Arc::default(),
            claim_credit: ClaimCredit::default(),
            has_stayed_inline: AtomicBool::new(false),
            needs_caller: AtomicBool::new(false),
            has_seen_odd_key: AtomicBool::new(false),
            example: OnceLock::new(),
            has_keys_of_two_texts: AtomicBool::new(false),
            clock,
            typed: RwLock::default(),
            guards: Mutex::default(),
            settles: AtomicBool::new(false),
            absences: Mutex::new((Time::LONG_AGO, 0)),
        }
    }

    /// The typed cache with this identity. `make` is told the types of an earlier rival for the
    /// name.
    pub(super) fn typed<K: Key, V: Clone + Send + Sync + 'static>(
        &self,
        identity: Identity,
        make: impl FnOnce(Option<&'static str>) -> TypedCache<K, V>,
    ) -> Arc<TypedCache<K, V>> {
        let find = |all: &[Registered]| {
            let found = all.iter().find(|other| other.identity == identity)?;
            if all.len() > 1 {
                found.used_at.store(self.clock.soon().as_nanos(), Relaxed);
            }
            (found.cache.clone() as Arc<dyn Any + Send + Sync>)
                .downcast()
                .ok()
        };
        if let Some(typed) = find(&self.typed.read_recursive()) {
            return typed;
        }
        let mut all = self.typed.write();
        find(&all).unwrap_or_else(|| {
            let rival = (all.first()).filter(|first| !first.identity.is_version_of(identity));
            let typed = Arc::new(make(rival.map(|rival| rival.cache.types())));
            (self.settles).fetch_or(!typed.spec.settling.is_zero(), Relaxed);
            let now = self.clock.soon();
            drop_old_versions(&mut all, identity, now);
            all.push(Registered {
                identity,
                cache: typed.clone(),
                settling: typed.spec.settling,
                used_at: now.as_nanos().into(),
            });
            // The first stands for the types that own the name.
            if let Some(owner) = all
                .iter()
                .position(|it| it.identity.is_version_of(identity))
                && typed.rival.is_none()
            {
                all.swap(0, owner);
            }
            typed
        })
    }

    pub(crate) fn for_each_typed(&self, mut visit: impl FnMut(&dyn AnyCache)) {
        (self.typed.read_recursive().iter()).for_each(|it| visit(&*it.cache));
    }

    /// For work that runs the user's code, and so may hold no lock.
    pub(crate) fn all_typed(&self) -> Vec<Arc<dyn AnyCache>> {
        let all = self.typed.read_recursive();
        all.iter().map(|it| it.cache.clone()).collect()
    }

    /// The local entries, and their weight.
    pub(crate) fn size(&self) -> (usize, usize) {
        let (mut entries, mut bytes) = (0, 0_usize);
        self.for_each_typed(|typed| {
            let size = typed.size();
            (entries, bytes) = (entries + size.0, bytes.saturating_add(size.1));
        });
        (entries, bytes)
    }

    pub(crate) fn note_guard(&self, guard: &Guard) {
        let mut guards = self.guards.lock();
        if !guards.iter().any(|known| known.is(guard)) {
            guards.retain(WeakGuard::is_alive);
            if guards.len() < MAX_GUARDS {
                guards.push(guard.downgrade());
            }
        }
    }

    /// The guards that this cache's loads have passed through.
    pub(crate) fn guards(&self) -> Vec<Guard> {
        self.guards
            .lock()
            .iter()
            .filter_map(WeakGuard::upgrade)
            .collect()
    }

    /// Keeps the first key whose text is whole, to read keys in JSON by.
    pub(crate) fn note_key<K>(&self, path: &Path) {
        if self.example.get().is_none()
            && !path.key().contains('#')
            && let Some(example) = Example::new(path.key(), type_name::<K>())
        {
            drop(self.example.set(example));
        }
    }

    pub(super) fn example(&self) -> Option<&Example> {
        self.example.get()
    }

    /// The settling time, if this process has declared the cache.
    pub(super) fn settling(&self) -> Option<Duration> {
        let all = self.typed.read_recursive();
        all.iter().map(|it| it.settling).max()
    }

    /// Whether the times of this cache's invalidations matter.
    pub(super) fn settles(&self) -> bool {
        self.settles.load(Relaxed)
    }

    /// Whether Redis may be given one more absence, which would last for `life`.
    pub(crate) fn admits_absence(&self, now: Time, life: Duration) -> bool {
        let (since, count) = &mut *self.absences.lock();
        if now.since(*since) >= life {
            (*since, *count) = (now, 0);
        }
        *count = count.saturating_add(1);
        *count <= MAX_ABSENCES
    }
}

/// One that a call or a handle still holds must stay, or invalidations would not reach it.
fn drop_old_versions(all: &mut Vec<Registered>, new: Identity, now: Time) {
    let used_at = |it: &Registered| Time::from_nanos(it.used_at.load(Relaxed));
    let mut versions: Vec<_> = (all.iter())
        .filter(|it| it.identity.is_version_of(new) && Arc::strong_count(&it.cache) == 1)
        .map(|it| (used_at(it), it.identity.version))
        .collect();
    versions.sort_unstable_by(|one, other| other.cmp(one));
    for (newer, (used_at, version)) in (1..).zip(versions) {
        if newer >= MAX_VERSIONS || (newer >= KEPT_VERSIONS && used_at + IDLE <= now) {
            all.retain(|it| it.identity != Identity { version, ..new });
        }
    }
}
