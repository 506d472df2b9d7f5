//! Each rule reports a history that breaks it, and passes one within its limits.

use super::check;
use crate::event::{Answer, Event, Process, Span, What};
use crate::origin::{PRICE_ROWS, RATE_ROWS};
use crate::schedule::{Episode, Fault};

fn event(process: Process, from_millis: u64, millis: u64, what: What) -> Event {
    let span = Span(from_millis * 1000, (from_millis + millis) * 1000);
    Event(process, span, what)
}

/// A fault of process 0, from the 9th second to the 12th.
fn fault(fault: Fault) -> Episode {
    let span = Span(9_000_000, 12_000_000);
    Episode {
        fault,
        span,
        victim: 0,
        silence: Some(span),
    }
}

fn broken(events: &[Event], episodes: &[Episode]) -> Vec<usize> {
    let violations = check(events, episodes).violations;
    violations.iter().map(|(promise, _)| *promise).collect()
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
fn loads_over_either_limit_of_the_guard_are_reported() {
    let load = |n: u8, at| event(0, at, 5, What::Load(PRICE_ROWS.start + n, false));
    let apart = |count, gap| Vec::from_iter((0..count).map(|n| load(n, u64::from(n) * gap)));
    assert_eq!(broken(&apart(8, 50), &[]), [0; 0]);
    assert_eq!(broken(&apart(3, 1), &[]), [4]);
    assert_eq!(broken(&apart(6, 6), &[]), [4]);
}

#[test]
fn another_rows_value_and_a_cached_error_are_reported() {
    let read = |answer| [event(0, 10, 1, What::Read(0, answer))];
    assert_eq!(broken(&read(Answer::Fresh(1, 1)), &[]), [5]);
    assert_eq!(broken(&read(Answer::Failed(0, 9_000)), &[]), [5]);
    assert_eq!(broken(&read(Answer::Failed(0, 10_500)), &[]), [0; 0]);
}
