//! What the calls of one flight share, and how they wake each other.
//!
//! The link's thread takes a flight's lock, so nothing of the user's is dropped under it.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};

use super::Provenance;
use super::sync::Mutex;
use crate::clock::Time;
use crate::format::message::Release;
use crate::guard::{Donors, Guard, Rejected};
use crate::local::{Entry, Generation, Tags};
use crate::protocol::flight::{FlightState, Phase, Setback};
use crate::redis::LeaseHandle;

pub(crate) struct Flight<V> {
    /// Held from before the first read, so that no invalidation of a tag is missed.
    pub(crate) tags: Tags,
    pub(crate) began: Marks,
    /// It rises from zero only under the lock of the table of flights.
    pub(crate) members: AtomicUsize,
    /// A permit makes a waiter a leader. Closed when there is an outcome, which wakes them all.
    pub(crate) leadership: Semaphore,
    pub(crate) donors: Donors,
    /// Waiters should look at the state again.
    pub(crate) changed: Notify,
    pub(crate) load_began: Notify,
    /// A leader that waits for another process should read again.
    pub(crate) released: Notify,
    shared: Mutex<Shared<V>>,
}

/// How far a cache's history has come.
#[derive(Clone, Copy)]
pub(crate) struct Marks {
    pub(crate) generation: Generation,
    /// Invalidations and replacements of any of its keys, and clearings.
    pub(crate) changes: u64,
}

struct Shared<V> {
    state: FlightState,
    /// It is kept only if a member is there to take it.
    outcome: Option<Outcome<V>>,
    is_answered: bool,
    /// The answer was a value, found or loaded.
    has_value: bool,
    /// The best copy that cannot simply be served.
    stale: Option<Arc<Entry<V>>>,
    leases: Vec<LeaseHandle>,
}

/// How a flight ended.
#[derive(Clone)]
pub(crate) enum Outcome<V> {
    /// Redis had it.
    Found(Arc<Entry<V>>),
    Loaded(Arc<Entry<V>>),
    /// With an error that can be shared.
    Failed(Failure, Provenance, Time),
    Refused(Rejected, Guard),
    /// The answer was for its own caller alone, and the others' will be too.
    Private,
}

#[derive(Clone)]
pub(crate) struct Failure {
    /// The origin is to blame, so a stale copy may stand in.
    pub(crate) is_fault: bool,
    pub(crate) shared: Option<SharedError>,
}

impl Failure {
    /// For an error that only its own caller can be given.
    pub(crate) fn unshared(is_fault: bool) -> Self {
        let shared = None;
        Self { is_fault, shared }
    }
}

/// A copy of an error, for other callers of the function that produced it.
#[derive(Clone)]
pub(crate) struct SharedError {
    pub(crate) function: TypeId,
    pub(crate) error: Arc<dyn Any + Send + Sync>,
}

impl<V: Clone> Flight<V> {
    /// A flight whose first member is its leader.
    pub(crate) fn new(tags: Tags, stale: Option<Arc<Entry<V>>>, began: Marks, now: Time) -> Self {
        Self {
            tags,
            began,
            members: AtomicUsize::new(1),
            leadership: Semaphore::new(0),
            donors: Donors::default(),
            changed: Notify::new(),
            load_began: Notify::new(),
            released: Notify::new(),
            shared: Mutex::new(Shared {
                state: FlightState::new(now),
                outcome: None,
                is_answered: false,
                has_value: false,
                stale,
                leases: Vec::new(),
            }),
        }
    }

    pub(crate) fn state(&self) -> FlightState {
        self.shared.lock().state
    }

    pub(crate) fn outcome(&self) -> Option<Outcome<V>> {
        self.shared.lock().outcome.clone()
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.shared.lock().is_answered
    }

    pub(crate) fn has_value(&self) -> bool {
        self.shared.lock().has_value
    }

    /// How many calls are in the flight besides the one that asks.
    pub(crate) fn others(&self) -> usize {
        self.members.load(SeqCst).saturating_sub(1)
    }

    /// The flight's copy. One that was closed early has none.
    pub(crate) fn stale(&self) -> Option<Arc<Entry<V>>> {
        let shared = self.shared.lock();
        let has_copy = matches!(shared.state.phase(), Phase::Open | Phase::Finished);
        shared.stale.as_ref().filter(|_| has_copy).cloned()
    }

    /// Gives the earlier copy, to be dropped under no lock.
    pub(super) fn replace_stale(&self, stale: Option<Arc<Entry<V>>>) -> Option<Arc<Entry<V>>> {
        let earlier = std::mem::replace(&mut self.shared.lock().stale, stale);
        self.changed.notify_waiters();
        earlier
    }

    pub(crate) fn on_redis_wait(&self, took: Duration, timeout: Duration) {
        self.shared.lock().state.on_redis_wait(took, timeout);
    }

    /// A load begins. Its `lease` is freed if the flight closes early, so that nobody waits on a
    /// load that cannot be stored.
    pub(crate) fn on_load(&self, lease: Option<&LeaseHandle>, now: Time) {
        let mut shared = self.shared.lock();
        shared.state.on_load(now);
        match lease {
            Some(lease) if shared.state.phase() != Phase::Open => lease.release(Release::Free),
            Some(lease) => {
                shared.leases.retain(LeaseHandle::is_held);
                shared.leases.push(lease.clone());
            }
            None => {}
        }
        if self.others() > 0 {
            self.load_began.notify_waiters();
        }
    }

    /// A load failed, and the waiters must find their own answers.
    pub(crate) fn on_failure(&self, setback: Setback) {
        let state = &mut self.shared.lock().state;
        if state.add_leader() {
            self.leadership.add_permits(1);
        }
        if state.on_setback(setback) {
            self.changed.notify_waiters();
        }
    }

    /// Another process's lease has ended.
    pub(super) fn on_release(&self, release: Release) {
        if release == Release::Fruitless {
            self.shared.lock().state.on_setback(Setback::Elsewhere);
        }
        self.released.notify_waiters();
    }

    /// The flight has left the table.
    pub(super) fn close(&self, phase: Phase) {
        let mut shared = self.shared.lock();
        shared.state.close(phase);
        if phase != Phase::Finished {
            (shared.leases.drain(..)).for_each(|lease| lease.release(Release::Free));
        }
        // Only a member finishes a flight, and that one is not waiting.
        if phase != Phase::Finished || self.others() > 0 {
            self.released.notify_waiters();
        }
    }

    /// Answers the members of a flight that has left the table. The first outcome stands.
    pub(super) fn finish(&self, outcome: Outcome<V>) {
        let mut shared = self.shared.lock();
        if std::mem::replace(&mut shared.is_answered, true) {
            return;
        }
        shared.has_value = matches!(outcome, Outcome::Found(_) | Outcome::Loaded(_));
        // A leader that is alone then has the only reference, and need not clone the value.
        if self.others() > 0 {
            shared.outcome = Some(outcome);
            drop(shared);
            self.leadership.close();
        }
    }
}
