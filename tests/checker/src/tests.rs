//! Each rule reports a history that breaks it, and passes one within its limits.

use std::ops::Range;

use crate::*;

const MS: Nanos = 1_000_000;
const PRICE_ROWS: Range<RowId> = 48..56;
const RATE_ROWS: Range<RowId> = 56..60;

fn limits(timing: Timing) -> Limits {
    Limits {
        timing,
        timeout: 250 * MS,
        lease: 1000 * MS,
        local_ttl: 10_000 * MS,
        grace: 10_000 * MS,
        delivery: if timing == Timing::Real { 1000 } else { 5 } * MS,
        recovery: 1000 * MS,
        detection: 850 * MS,
        call: 500 * MS,
        lateness: 50 * MS,
        clock_step: 2000 * MS,
        delay: 500 * MS,
        guard: GuardLimits {
            rows: PRICE_ROWS,
            max_concurrent: 2,
            per_second: 20,
            burst: 4,
        },
        unwritten_rows: RATE_ROWS,
        local_rows: 60..61,
        slow_rows: 0..0,
    }
}

fn event(process: Process, from_millis: u64, millis: u64, what: What) -> Event {
    let span = Span(from_millis * MS, (from_millis + millis) * MS);
    Event(process, span, what)
}

/// A fault of process 0, from the 9th second to the 12th.
fn fault(fault: Fault) -> Episode {
    let span = Span(9000 * MS, 12_000 * MS);
    Episode {
        fault,
        span,
        victim: Some(0),
        silence: Some(span),
    }
}

fn broken_on(timing: Timing, events: &[Event], episodes: &[Episode]) -> Vec<u8> {
    let violations = check(events, episodes, &limits(timing)).violations;
    violations.iter().map(|broken| broken.promise).collect()
}

fn broken(events: &[Event], episodes: &[Episode]) -> Vec<u8> {
    broken_on(Timing::Real, events, episodes)
}

fn simulated(events: &[Event], episodes: &[Episode]) -> Vec<u8> {
    broken_on(Timing::Simulated, events, episodes)
}

#[test]
fn an_outage_excuses_a_second_load_only_in_another_process() {
    let load = |process| event(process, 10_000, 5, What::Load(RATE_ROWS.start, false));
    let outage = [fault(Fault::CutLink)];
    assert_eq!(broken(&[load(0), load(1)], &[]), [1]);
    assert_eq!(broken(&[load(0), load(1)], &outage), [0; 0]);
    assert_eq!(broken(&[load(0), load(0)], &outage), [1]);
}

#[test]
fn an_old_value_is_reported_once_its_write_is_due() {
    let write = event(0, 10_000, 1, What::Write(0, 2, true));
    let read = |process, at| {
        [
            write,
            event(process, at, 1, What::Read(0, Answer::Fresh(0, 1))),
        ]
    };
    let (cut, emptied) = ([fault(Fault::CutLink)], [fault(Fault::RestartEmpty)]);
    assert_eq!(broken(&read(0, 10_002), &cut), [2]);
    for (episodes, due) in [(&[][..], 11_001), (&cut, 13_000), (&emptied, 23_000)] {
        assert_eq!(broken(&read(1, due - 1), episodes), [0; 0]);
        assert_eq!(broken(&read(1, due + 1), episodes), [2]);
    }
}

#[test]
fn a_wait_for_a_silent_redis_is_reported_after_three_timeouts() {
    let read = |at| [event(0, at, 250, What::Read(0, Answer::Fresh(0, 1)))];
    assert_eq!(broken(&read(9_500), &[fault(Fault::StallLink)]), [0; 0]);
    assert_eq!(broken(&read(10_000), &[fault(Fault::StallLink)]), [3]);
}

#[test]
fn only_a_failover_lengthens_the_wait_for_a_lease() {
    let read = |millis| [event(0, 12_001, millis, What::Read(0, Answer::Fresh(0, 1)))];
    let failover = [fault(Fault::LossyFailover)];
    assert_eq!(simulated(&read(4499), &failover), [0; 0]);
    assert_eq!(simulated(&read(4500), &failover), [3]);
    assert_eq!(simulated(&read(2500), &[fault(Fault::CutLink)]), [3]);
}

#[test]
fn a_call_may_wait_for_replies_that_its_own_link_delays() {
    let read = |process, millis| {
        [event(
            process,
            10_000,
            millis,
            What::Read(0, Answer::Fresh(0, 1)),
        )]
    };
    let delay = [Episode {
        silence: None,
        ..fault(Fault::DelayLink)
    }];
    assert_eq!(simulated(&read(0, 4499), &delay), [0; 0]);
    assert_eq!(simulated(&read(0, 4500), &delay), [3]);
    assert_eq!(simulated(&read(1, 2500), &delay), [3]);
}

#[test]
fn a_call_may_wait_out_the_lease_of_each_holder_that_lost_its_link() {
    let history = |millis| {
        [
            event(0, 9500, 1, What::Load(0, false)),
            event(1, 10_500, 1, What::Load(0, false)),
            event(2, 9500, millis, What::Read(0, Answer::Fresh(0, 1))),
        ]
    };
    let cuts = [0, 1].map(|process| Episode {
        victim: Some(process),
        ..fault(Fault::CutLink)
    });
    assert_eq!(simulated(&history(3499), &cuts), [0; 0]);
    assert_eq!(simulated(&history(3500), &cuts), [3]);
    assert_eq!(simulated(&history(2500), &cuts[..1]), [3]);
}

#[test]
fn loads_over_either_limit_of_the_guard_are_reported() {
    let load = |n: RowId, at| event(0, at, 5, What::Load(PRICE_ROWS.start + n, false));
    let apart = |count, gap| Vec::from_iter((0..count).map(|n| load(n, u64::from(n) * gap)));
    assert_eq!(broken(&apart(8, 50), &[]), [0; 0]);
    assert_eq!(broken(&apart(3, 1), &[]), [4]);
    assert_eq!(broken(&apart(6, 6), &[]), [4]);
}

#[test]
fn another_rows_value_and_a_cached_error_are_reported() {
    let read = |answer| [event(0, 10, 1, What::Read(0, answer))];
    assert_eq!(broken(&read(Answer::Fresh(1, 1)), &[]), [5]);
    assert_eq!(broken(&read(Answer::Denied), &[]), [5]);
    assert_eq!(broken(&read(Answer::Failed(0, 9 * MS)), &[]), [5]);
    assert_eq!(broken(&read(Answer::Failed(0, 11 * MS)), &[]), [0; 0]);
}

#[test]
fn in_a_simulation_a_fault_excuses_only_the_process_that_had_it() {
    let read = |process, at| {
        [
            event(1, 10_000, 1, What::Write(0, 2, true)),
            event(process, at, 1, What::Read(0, Answer::Fresh(0, 1))),
        ]
    };
    let (cut, lost) = ([fault(Fault::CutLink)], [fault(Fault::LoseMessages)]);
    for (process, episodes, due) in [(2, &cut, 10_006), (0, &cut, 13_000), (0, &lost, 23_000)] {
        assert_eq!(simulated(&read(process, due - 1), episodes), [0; 0]);
        assert_eq!(simulated(&read(process, due + 1), episodes), [2]);
    }
}

#[test]
fn in_a_simulation_a_slow_call_is_not_its_own_excuse() {
    let read = [event(1, 10_000, 1000, What::Read(0, Answer::Fresh(0, 1)))];
    assert_eq!(simulated(&read, &[]), [3]);
    assert_eq!(simulated(&read, &[fault(Fault::CutLink)]), [0; 0]);
}

#[test]
fn a_reload_is_excused_by_a_fault_and_not_by_congestion() {
    let congested = event(0, 9000, 9000, What::Congested);
    let cut = [fault(Fault::Disconnect)];
    for what in [What::Reload(0, 0), What::Down] {
        let at = |millis| [congested, event(0, millis, 0, what)];
        assert_eq!(simulated(&at(12_999), &cut), [0; 0]);
        assert_eq!(simulated(&at(13_001), &cut), [9]);
    }
    let reload = [event(0, 20_000, 0, What::Reload(0, 0))];
    assert_eq!(simulated(&reload, &[fault(Fault::Evict)]), [0; 0]);
    assert_eq!(simulated(&[event(0, 13_001, 0, What::Down)], &cut), [3, 9]);
}

#[test]
fn only_a_copy_that_is_not_in_redis_may_outlast_a_gap() {
    let history = |row, loaded, read| {
        [
            event(0, loaded, 1, What::Load(row, false)),
            event(1, 10_000, 1, What::Write(row, 2, true)),
            event(0, read, 1, What::Read(row, Answer::Fresh(row, 1))),
        ]
    };
    let cut = [fault(Fault::CutLink)];
    assert_eq!(simulated(&history(0, 5000, 13_001), &cut), [2]);
    for (row, loaded) in [(0, 9500), (60, 5000)] {
        assert_eq!(simulated(&history(row, loaded, 15_499), &cut), [0; 0]);
        assert_eq!(simulated(&history(row, loaded, 15_501), &cut), [2]);
    }
}
