//! One cache's filter in one process: the copy in force, and those being made.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, SetOnce};

use crate::clock::Time;
use crate::format::bloom::{Bloom, Probe, Shape};
use crate::format::filter::{BuildId, may_have_filter};
use crate::format::message::FilterEvent;
use crate::redis::{Link, SubscriptionId};

/// An upload during which more keys than this are added fails.
const MAX_LATE: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct LocalFilter {
    pub(super) cache: String,
    state: RwLock<Copies>,
    /// Most caches never have a filter, and their misses need not take the lock.
    was_installed: AtomicBool,
    /// Held while this process uploads or fetches, so that neither undoes the other.
    pub(super) exchange: tokio::sync::Mutex<()>,
    /// Has the follower look at Redis again.
    pub(super) changed: Notify,
    pub(super) needs_follower: AtomicBool,
    /// Orders the builds of a store without Redis.
    builds: AtomicU64,
}

#[derive(Debug, Default)]
struct Copies {
    current: Option<Current>,
    copies: Vec<Weak<FilterCopy>>,
}

#[derive(Debug)]
struct Current {
    copy: Arc<FilterCopy>,
    built_at: Time,
}

/// A copy that takes every addition for as long as it lives.
#[derive(Debug)]
pub(super) struct FilterCopy {
    pub(super) bloom: Bloom,
    pub(super) build: BuildId,
    /// `None` in a store without Redis.
    pub(super) subscription: Option<SubscriptionId>,
    /// Set when its upload's barrier is heard.
    pub(super) barrier: SetOnce<()>,
    /// During an upload, the additions that Redis's bitmap may lack.
    late: Mutex<Option<Vec<Probe>>>,
    /// It may lack a key.
    is_void: AtomicBool,
}

impl FilterCopy {
    pub(super) fn add(&self, probe: Probe) {
        // Under the lock, an addition is either in the bitmap before the upload or in the list.
        let mut late = self.late.lock();
        if self.bloom.insert(probe)
            && let Some(late) = &mut *late
        {
            if late.len() < MAX_LATE {
                late.push(probe);
            } else {
                self.void();
            }
        }
    }

    pub(super) fn void(&self) {
        self.is_void.store(true, Relaxed);
    }

    pub(super) fn collect_late(&self) {
        *self.late.lock() = Some(Vec::new());
    }

    pub(super) fn take_late(&self) -> Vec<Probe> {
        self.late.lock().take().unwrap_or_default()
    }

    /// Whether it has been told of every addition since it was begun.
    pub(super) fn is_sound(&self, link: Option<&Link>) -> bool {
        !self.is_void.load(Relaxed)
            && link.is_none_or(|link| {
                self.subscription.is_some() && self.subscription == link.client.subscription()
            })
    }
}

impl LocalFilter {
    pub(crate) fn new(cache: &str) -> Self {
        Self {
            cache: cache.to_owned(),
            state: RwLock::default(),
            was_installed: AtomicBool::new(false),
            exchange: tokio::sync::Mutex::default(),
            changed: Notify::new(),
            needs_follower: may_have_filter(cache).into(),
            builds: AtomicU64::new(0),
        }
    }

    pub(crate) fn on_event(&self, event: FilterEvent) {
        match event {
            FilterEvent::Added(probe) => self.for_each_copy(|copy| copy.add(probe)),
            FilterEvent::Barrier(build) => self.for_each_copy(|copy| {
                if copy.build == build {
                    copy.barrier.set(()).unwrap_or_default();
                }
            }),
            FilterEvent::Built => self.changed.notify_one(),
            FilterEvent::Removed => {
                self.void();
                self.changed.notify_one();
            }
        }
    }

    /// The link has gone up or down.
    pub(crate) fn on_link_changed(&self) {
        self.changed.notify_one();
    }

    pub(super) fn next_build_id(&self) -> BuildId {
        BuildId::new(self.builds.fetch_add(1, Relaxed), 0)
    }

    pub(super) fn begin_copy(
        &self,
        shape: Shape,
        build: BuildId,
        subscription: Option<SubscriptionId>,
    ) -> Arc<FilterCopy> {
        let copy = Arc::new(FilterCopy {
            bloom: Bloom::new(shape),
            build,
            subscription,
            barrier: SetOnce::new(),
            late: Mutex::default(),
            is_void: AtomicBool::new(false),
        });
        let copies = &mut self.state.write().copies;
        copies.retain(|copy| copy.strong_count() > 0);
        copies.push(Arc::downgrade(&copy));
        copy
    }

    pub(super) fn current(&self) -> Option<Arc<FilterCopy>> {
        Some(self.state.read().current.as_ref()?.copy.clone())
    }

    /// The copy in force, if it lacks this key.
    pub(super) fn lacking(&self, probe: Probe) -> Option<Arc<FilterCopy>> {
        let state = (self.was_installed.load(Relaxed)).then(|| self.state.read())?;
        let copy = &state.current.as_ref()?.copy;
        (!copy.bloom.contains(probe)).then(|| copy.clone())
    }

    pub(super) fn built_at(&self) -> Option<Time> {
        Some(self.state.read().current.as_ref()?.built_at)
    }

    pub(super) fn install(&self, copy: Arc<FilterCopy>, built_at: Time) {
        self.was_installed.store(true, Relaxed);
        self.state.write().current = Some(Current { copy, built_at });
    }

    pub(super) fn uninstall(&self) {
        self.state.write().current = None;
    }

    /// No copy that has been begun so far may be believed.
    pub(super) fn void(&self) {
        self.for_each_copy(FilterCopy::void);
        let current = &mut self.state.write().current;
        current.take_if(|current| current.copy.is_void.load(Relaxed));
    }

    fn for_each_copy(&self, visit: impl Fn(&FilterCopy)) {
        (self.state.read().copies.iter())
            .filter_map(Weak::upgrade)
            .for_each(|copy| visit(&copy));
    }
}
