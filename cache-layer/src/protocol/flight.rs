//! The calls in one process that want the same key at the same time.
//!
//! Only a flight's leader reads Redis or loads, and the rest wait. A leader that is cancelled is
//! followed by the next waiter. One whose load fails is followed by two, so waves of loads double
//! until one succeeds.

use std::time::Duration;

use super::freshness::Freshness;
use crate::clock::Time;

const MAX_LEADERS: usize = 32;

/// After this long behind failing loads, a call loads without waiting to lead.
const MAX_BEHIND_FAILURES: Duration = Duration::from_secs(5);

/// A key that is invalidated without pause would otherwise restart its calls for ever.
const MAX_RESTARTS: u32 = 8;

/// Only an open flight is in its cache's table. The others take no more calls and store nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    Open,
    /// Its key was invalidated or replaced. A load that has begun still answers those who wait.
    Invalidated,
    /// Its load ran past `max_load_time`.
    Overdue,
    /// No call was left that could load for it.
    Abandoned,
    Finished,
}

/// The worst that has happened to a load of this key without ending the flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Setback {
    None,
    /// Another process's load left nothing, so its lease is not worth waiting for.
    Elsewhere,
    /// A load gave an error that cannot be shared.
    Error,
    /// The same, and the origin was at fault.
    Fault,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FlightState {
    phase: Phase,
    setback: Setback,
    /// When the latest load began, or the flight if none has.
    busy_since: Time,
    is_loading: bool,
    leaders: usize,
    /// For its calls, should it close before a load.
    max_restarts: u32,
}

/// One call's limits on waiting, through all the flights that it joins.
#[derive(Debug)]
pub(crate) struct Wait {
    /// If not, the call stops where it would have to wait for another's load.
    pub(crate) is_allowed: bool,
    /// If not, the call loads beside any load that it finds.
    pub(crate) merges: bool,
    /// When a stale copy will do.
    pub(crate) soft_deadline: Time,
    leads_at: Time,
    restarts: u32,
}

/// What a waiter does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WaiterAction {
    /// End the flight as overdue, and start again.
    GiveUp,
    TakeStaleAfterFailure,
    TakeStaleAfterTimeout,
    /// Load for the flight, beyond its number of leaders.
    LeadAnyway,
    /// Load now: as a leader if there is room for one, and otherwise without storing.
    LoadBeside,
    SleepUntil(Time),
}

impl FlightState {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            phase: Phase::Open,
            setback: Setback::None,
            busy_since: now,
            is_loading: false,
            leaders: 1,
            max_restarts: MAX_RESTARTS,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn setback(&self) -> Setback {
        self.setback
    }

    /// The first reason stands.
    pub(crate) fn close(&mut self, phase: Phase) {
        if self.phase == Phase::Open {
            self.phase = phase;
        }
    }

    /// A wait for Redis took this long and gave no value. A restart repeats it, so beyond the first
    /// there may be only as many as the longest such wait fits in a `timeout`.
    pub(crate) fn on_redis_wait(&mut self, took: Duration, timeout: Duration) {
        // The cast saturates, also for a wait that took no time.
        self.max_restarts = (timeout.div_duration_f32(took) as u32).clamp(1, self.max_restarts);
    }

    pub(crate) fn on_load(&mut self, now: Time) {
        (self.busy_since, self.is_loading) = (now, true);
    }

    /// Says whether that is the worst so far, which the waiters must see.
    pub(crate) fn on_setback(&mut self, setback: Setback) -> bool {
        let is_worst = self.setback < setback;
        self.setback = self.setback.max(setback);
        is_worst
    }

    /// Makes room for one more leader, unless there are enough.
    pub(crate) fn add_leader(&mut self) -> bool {
        let has_room = self.leaders < MAX_LEADERS;
        self.leaders += usize::from(has_room);
        has_room
    }

    /// For a waiter that has no answer yet. `copy` is what the best copy is good for.
    pub(crate) fn poll_waiter(
        &self,
        wait: &mut Wait,
        copy: impl FnOnce() -> Freshness,
        max_load_time: Duration,
        now: Time,
    ) -> WaiterAction {
        // This comes first, or a load that hangs would keep an old failure alive for ever.
        let overdue_at = self.busy_since + max_load_time;
        if now >= overdue_at {
            return WaiterAction::GiveUp;
        }
        // A call that would not take another's answer does not take its failure either.
        let has_failed = self.setback == Setback::Fault && wait.merges;
        let is_slow = now >= wait.soft_deadline;
        if (has_failed || is_slow) && copy() >= Freshness::Fallback {
            return match has_failed {
                true => WaiterAction::TakeStaleAfterFailure,
                false => WaiterAction::TakeStaleAfterTimeout,
            };
        }
        if self.setback >= Setback::Error {
            wait.leads_at = wait.leads_at.min(now + MAX_BEHIND_FAILURES);
        }
        if now >= wait.leads_at {
            return WaiterAction::LeadAnyway;
        }
        // Until a load has begun, Redis may still give an answer or a copy to fall back on.
        if !wait.merges && self.is_loading {
            return WaiterAction::LoadBeside;
        }
        let soft_deadline = if is_slow {
            Time::NEVER
        } else {
            wait.soft_deadline
        };
        WaiterAction::SleepUntil(overdue_at.min(wait.leads_at).min(soft_deadline))
    }
}

impl Wait {
    pub(crate) fn new(is_allowed: bool, merges: bool, soft_deadline: Time) -> Self {
        Self {
            is_allowed,
            merges,
            soft_deadline,
            leads_at: Time::NEVER,
            restarts: 0,
        }
    }

    /// The call's flight was closed before its load began. Says whether to join another, or else
    /// to load regardless.
    pub(crate) fn on_closed(&mut self, flight: FlightState) -> bool {
        self.restarts += 1;
        self.restarts <= flight.max_restarts
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::WaiterAction::*;
    use super::*;

    fn poll(state: &FlightState, wait: &mut Wait, copy: Freshness, now: u64) -> WaiterAction {
        state.poll_waiter(wait, || copy, Duration::from_secs(60), at(now))
    }

    #[test]
    fn the_slower_redis_is_the_fewer_times_a_call_starts_again() {
        let restarts = [0, 30, 100, 900].map(|millis| {
            let (mut state, mut wait) = (FlightState::new(at(0)), Wait::new(true, true, at(0)));
            state.on_redis_wait(Duration::from_millis(millis), Duration::from_millis(250));
            (0..).take_while(|_| wait.on_closed(state)).count()
        });
        assert_eq!(restarts, [8, 8, 2, 1]);
    }

    #[test]
    fn a_quick_read_does_not_make_up_for_a_slow_wait_before_it() {
        let (mut state, mut wait) = (FlightState::new(at(0)), Wait::new(true, true, at(0)));
        for millis in [200, 1] {
            state.on_redis_wait(Duration::from_millis(millis), Duration::from_millis(250));
        }
        assert_eq!((0..).take_while(|_| wait.on_closed(state)).count(), 1);
    }

    #[test]
    fn a_waiter_takes_a_stale_copy_at_its_soft_deadline_and_without_one_waits_for_the_load() {
        let (state, mut wait) = (FlightState::new(at(0)), Wait::new(true, true, at(100)));
        let mut poll = |copy, now| poll(&state, &mut wait, copy, now);
        assert_eq!(poll(Freshness::Fallback, 0), SleepUntil(at(100)));
        assert_eq!(poll(Freshness::Fallback, 100), TakeStaleAfterTimeout);
        assert_eq!(poll(Freshness::Useless, 100), SleepUntil(at(60_000)));
        assert_eq!(poll(Freshness::Fallback, 60_000), GiveUp);
    }

    #[test]
    fn behind_a_failure_a_waiter_takes_a_stale_copy_or_leads_after_a_while() {
        let (mut state, mut wait) = (FlightState::new(at(0)), Wait::new(true, true, Time::NEVER));
        assert!(state.on_setback(Setback::Fault) && !state.on_setback(Setback::Error));
        let mut poll = |copy, now| poll(&state, &mut wait, copy, now);
        assert_eq!(poll(Freshness::Fallback, 10), TakeStaleAfterFailure);
        assert_eq!(poll(Freshness::Useless, 10), SleepUntil(at(5010)));
        assert_eq!(poll(Freshness::Useless, 5010), LeadAnyway);
    }

    #[test]
    fn a_call_that_does_not_merge_waits_only_for_redis() {
        let (mut state, mut wait) = (FlightState::new(at(0)), Wait::new(true, false, Time::NEVER));
        assert_eq!(
            poll(&state, &mut wait, Freshness::Useless, 0),
            SleepUntil(at(60_000))
        );
        state.on_load(at(1));
        assert_eq!(poll(&state, &mut wait, Freshness::Useless, 1), LoadBeside);
    }

    #[test]
    fn an_invalidated_flight_stays_so_when_its_load_ends() {
        let mut state = FlightState::new(at(0));
        state.close(Phase::Invalidated);
        state.close(Phase::Finished);
        assert_eq!(state.phase(), Phase::Invalidated);
    }
}
