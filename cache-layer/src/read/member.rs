//! A call's place in a flight: as a waiter, or as a leader.

use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::SemaphorePermit;

use super::execute::{Next, Resolution, Step};
use super::load::{LeaseState, Load};
use super::{Answer, ReadError, Request, Value};
use crate::cache::{Failure, Flight, Outcome, Source};
use crate::guard::Rejected;
use crate::key::Key;
use crate::local::Entry;
use crate::protocol::flight::{Phase, Wait, WaiterAction};
use crate::protocol::freshness::Freshness;
use crate::stats::Counter;

/// What a call would load for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// The caller has no answer yet.
    Fill,
    /// The caller has its answer, from a copy that is due.
    Revalidate,
    /// `refresh` or `set`.
    Replace,
    /// The load answers nobody else, and stores nothing.
    Uncached,
}

/// Dropping a leader lets the next waiter lead, and the last member to leave closes the flight.
pub(super) struct Member<K: Key, V: Value> {
    pub(super) request: Arc<Request<K, V>>,
    pub(super) flight: Arc<Flight<V>>,
    pub(super) role: Role,
    is_leader: bool,
    /// Messages may have been missed between the flight's start and this call's, so what the
    /// flight has or finds must be confirmed first.
    is_after_gap: bool,
}

impl<K: Key, V: Value> Member<K, V> {
    /// The flight has counted this member.
    pub(super) fn new(
        request: &Arc<Request<K, V>>,
        flight: Arc<Flight<V>>,
        role: Role,
        is_leader: bool,
    ) -> Self {
        Self {
            is_after_gap: request.typed.tier.generation() != flight.began.generation,
            request: request.clone(),
            flight,
            role,
            is_leader,
        }
    }

    /// A second place in the flight for the same call.
    pub(super) fn waiter(&self) -> Self {
        self.flight.members.fetch_add(1, SeqCst);
        Self::new(&self.request, self.flight.clone(), Role::Fill, false)
    }

    pub(super) fn is_leader(&self) -> bool {
        self.is_leader
    }

    /// How many other calls are in the flight.
    pub(super) fn others(&self) -> usize {
        self.flight.others()
    }

    /// The best copy there is, if it is at least this good for this call right now.
    pub(super) fn copy(&self, at_least: Freshness) -> Option<Arc<Entry<V>>> {
        let (request, flight) = (&self.request, &self.flight);
        let (stale, phase) = (flight.stale(), flight.state().phase());
        let is_tier_better = match stale {
            _ if phase == Phase::Open => false,
            // No invalidation reaches a flight that has closed, so one may have passed it by.
            Some(_) => request.typed.marks().changes != flight.began.changes,
            // A flight that was only given up has lost its copy, and the tier has not.
            None => at_least <= Freshness::Fallback,
        };
        let copy = match is_tier_better {
            true => Arc::new(request.typed.tier.get(&request.key)?),
            false => stale?,
        };
        (request.freshness(&copy, request.now()) >= at_least).then_some(copy)
    }

    /// A stale answer, counted under its cause.
    pub(super) fn stale(&self, cause: Counter) -> Option<Answer<V>> {
        let entry = self.copy(Freshness::Fallback)?;
        self.request.count(cause);
        Some(self.request.answer(entry, Source::Stale))
    }

    pub(super) async fn wait(mut self, wait: &mut Wait) -> Next<K, V> {
        let (request, flight) = (self.request.clone(), self.flight.clone());
        // One future for the whole wait, to keep this member's place in line.
        let mut leadership = pin!(flight.leadership.acquire());
        loop {
            let (changed, load_began) = (flight.changed.notified(), flight.load_began.notified());
            match flight.outcome() {
                Some(_) if self.is_after_gap => return Continue(Step::LookUp),
                Some(outcome) => return self.adopt(outcome, wait),
                None => {}
            }
            if !self.is_after_gap
                && let Some(copy) = self.copy(Freshness::Due)
                && !request.must_confirm_as_input(&copy)
            {
                return Break(request.serve(copy, Source::Merged));
            }

            let copy = || match self.copy(Freshness::Fallback) {
                Some(_) => Freshness::Fallback,
                None => Freshness::Useless,
            };
            let max_load_time = request.store.settings().max_load_time;
            let cause = match (flight.state()).poll_waiter(wait, copy, max_load_time, request.now())
            {
                WaiterAction::TakeStaleAfterFailure => Counter::StaleOnError,
                WaiterAction::TakeStaleAfterTimeout => Counter::StaleOnTimeout,
                WaiterAction::GiveUp => return self.close(Phase::Overdue),
                WaiterAction::LeadAnyway => return self.lead(),
                WaiterAction::LoadBeside => {
                    self.is_leader = flight
                        .leadership
                        .try_acquire()
                        .map(SemaphorePermit::forget)
                        .is_ok();
                    if self.is_leader {
                        return self.lead();
                    }
                    self.role = Role::Uncached;
                    return Break(Resolution::Load(Load::new(self, LeaseState::Unasked)));
                }
                WaiterAction::SleepUntil(deadline) => {
                    tokio::select! {
                        biased;
                        () = changed => {}
                        // An error means that there is an outcome, which the next round adopts.
                        permit = &mut leadership => if let Ok(permit) = permit {
                            permit.forget();
                            self.is_leader = true;
                            return self.lead();
                        },
                        () = load_began, if !wait.merges => {}
                        rejected = flight.donors.donate(request.options.guard.as_ref()) => {
                            return Break(self.refuse(rejected));
                        }
                        () = request.typed.clock.sleep_until(deadline) => {}
                    }
                    continue;
                }
            };
            if let Some(answer) = self.stale(cause) {
                return Break(Resolution::Answer(answer, None));
            }
        }
    }

    fn lead(self) -> Next<K, V> {
        // What it loaded would be filed under the flight's tags, and outlive its own.
        match self.flight.tags.are(&self.request.options.tags) {
            true => Continue(Step::Lead(self)),
            false => self.close(Phase::Abandoned),
        }
    }

    fn refuse(&self, rejected: Rejected) -> Resolution<K, V> {
        self.request.context.report_refusal(&rejected);
        self.request.count(Counter::Refused);
        match self.stale(Counter::StaleOnRefusal) {
            Some(answer) => Resolution::Answer(answer, None),
            None => Resolution::Error(ReadError::Refused(rejected)),
        }
    }

    fn close(self, phase: Phase) -> Next<K, V> {
        (self.request.typed).close(self.request.id, &self.flight, phase, || true);
        Continue(Step::LookUp)
    }

    /// Makes the leader's outcome this call's own if its options allow that, or else starts again.
    fn adopt(&self, outcome: Outcome<V>, wait: &mut Wait) -> Next<K, V> {
        let (request, options) = (&self.request, &self.request.options);
        let stale_or = |cause: Option<Counter>, error| match cause.and_then(|it| self.stale(it)) {
            Some(answer) => Some(Resolution::Answer(answer, None)),
            None => Option::map(error, Resolution::Error),
        };
        let resolution = match outcome {
            Outcome::Found(entry) => {
                let freshness = request.freshness_if_confirmed(&entry, request.now());
                (freshness >= Freshness::Due).then(|| request.serve(entry, Source::Redis))
            }
            Outcome::Loaded(entry) => {
                let is_taken = options.rules.as_ref().is_none_or(|rules| {
                    rules.takes_loaded(
                        entry.lifetime.ttl(),
                        &request.policy_for(entry.value.as_ref()),
                    )
                });
                wait.merges &= is_taken;
                let may_share = request.may_share(entry.tags.dependencies());
                (is_taken && may_share && request.accepts(&entry)).then(|| {
                    request.count(Counter::Merged);
                    Resolution::Answer(request.answer(entry, Source::Merged), None)
                })
            }
            Outcome::Failed(_, read, _) if !request.may_share(read.dependencies.as_ref()) => None,
            Outcome::Failed(Failure { is_fault, shared }, read, began_at) => {
                request.become_input_as_of(began_at);
                request.pass_up_unstored(&read);
                let error = shared.filter(|shared| Some(shared.function) == options.function);
                let error = error.map(|error| ReadError::Shared { error, is_fault });
                let is_excused = is_fault || request.is_for_background();
                stale_or(is_excused.then_some(Counter::StaleOnError), error)
            }
            Outcome::Refused(rejected, by) => {
                if !(options.guard.as_ref()).is_some_and(|own| own.shares_refusal(&rejected, &by)) {
                    return Continue(Step::LookUp);
                }
                Some(self.refuse(rejected))
            }
            Outcome::Private => Some(Resolution::Load(Load::uncached(request))),
        };
        resolution.map_or(Continue(Step::LookUp), Break)
    }
}

impl<K: Key, V: Value> Drop for Member<K, V> {
    fn drop(&mut self) {
        let (request, flight) = (&self.request, &self.flight);
        if self.is_leader && self.role == Role::Revalidate && !flight.has_value() {
            request.typed.tier.back_off(request.id, request.now());
        }
        // Nobody leads or joins a flight that has been answered.
        if flight.is_answered() {
            return;
        }
        if self.is_leader {
            flight.leadership.add_permits(1);
        }
        if flight.members.fetch_sub(1, SeqCst) == 1 {
            let is_empty = || flight.members.load(SeqCst) == 0;
            (request.typed).close(request.id, flight, Phase::Abandoned, is_empty);
        }
    }
}
