//! The rules.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::trouble::{Spans, Trouble};
use crate::{Answer, Event, Fault, Nanos, Process, Report, Span, Timing, What};

/// The longest wait behind other commands, in timeouts.
const MAX_BACKLOG: Nanos = 60;

/// How long an entry lasts if it was built on a stale copy.
const STALE_LIFE: Nanos = 1_000_000_000;

/// An entry lasts this long even if it was built on one that had less left.
const MIN_STALE_LIFE: Nanos = STALE_LIFE / 10;

pub(crate) const RULES: [fn(&mut Report, &[Event], &Trouble); 9] = [
    one_load,
    invalidation_wins,
    redis_is_optional,
    redis_comes_back,
    origin_is_bounded,
    never_a_wrong_value,
    stale_inputs_are_not_kept,
    no_stampede_of_its_own,
    no_false_alarm,
];

/// The events that have a key, by that key, in the order of their starts.
fn group<K: Ord>(events: &[Event], key: impl Fn(&Event) -> Option<K>) -> BTreeMap<K, Vec<&Event>> {
    let mut groups = BTreeMap::<K, Vec<_>>::new();
    for event in events {
        if let Some(key) = key(event) {
            groups.entry(key).or_default().push(event);
        }
    }
    for group in groups.values_mut() {
        group.sort_by_key(|event| event.1.0);
    }
    groups
}

/// Promise 1: no load of a key begins while another is running.
///
/// - A write fences the loads before it, until its message has arrived everywhere, and a fenced
///   load runs on beside its successor. After a load that failed or was refused, callers load for
///   themselves.
/// - While the link of either process is in trouble, or Redis has lost its leases, the promise is
///   for each process alone. So it is for rows that are not kept in Redis.
/// - While any link is in trouble, writes are delivered late or replayed, so only unwritten keys
///   can be checked.
fn one_load(report: &mut Report, events: &[Event], trouble: &Trouble) {
    let limits = trouble.limits;
    let fences = group(events, |event| match event.2 {
        What::Write(row, ..) | What::Load(row, true) | What::Refusal(row) => Some(row),
        _ => None,
    });
    let loads = group(events, |event| match event.2 {
        What::Load(row, _) => Some(row),
        _ => None,
    });
    for (row, loads) in loads {
        let fences = fences.get(&row).into_iter().flatten();
        let fences = Spans::new(fences.map(|event| event.1), 0);
        let mut running: Vec<&Event> = Vec::new();
        for load in loads {
            let &Event(process, Span(start, _), _) = load;
            running.retain(|other| other.1.1 > start);
            let overlap = Span(running.first().map_or(start, |other| other.1.0), start);
            let lately = overlap.and_before(limits.recovery);
            let is_sound = |process| !trouble.of(process).link.meet(lately);
            let is_intact = !trouble.losses.meet(lately);
            let is_shared = is_intact && is_sound(process) && !limits.local_rows.contains(&row);
            let is_checked =
                limits.unwritten_rows.contains(&row) || (is_intact && !trouble.links.meet(lately));
            if is_checked && !fences.meet(overlap.and_before(limits.call.max(limits.delivery))) {
                let rival = (running.iter())
                    .find(|other| other.0 == process || (is_shared && is_sound(other.0)));
                report.require(1, rival.is_none(), load, || format!("ran beside {rival:?}"));
            }
            running.push(load);
        }
    }
}

/// For each moment, the write of the highest version that was due by then.
struct Floor<'a>(Vec<(Nanos, u32, &'a Event)>);

impl<'a> Floor<'a> {
    fn new(writes: &[&'a Event], due: impl Fn(&Event) -> Option<Nanos>) -> Self {
        let step = |&write: &&'a Event| match write.2 {
            What::Write(_, version, _) => Some((due(write)?, version, write)),
            _ => None,
        };
        let mut steps: Vec<_> = writes.iter().filter_map(step).collect();
        steps.sort_by_key(|(due, ..)| *due);
        steps.dedup_by(|next, last| next.1 <= last.1);
        Self(steps)
    }

    fn at(&self, time: Nanos) -> Option<&(Nanos, u32, &'a Event)> {
        self.0[..self.0.partition_point(|(due, ..)| *due < time)].last()
    }
}

/// When `reader` must have followed a write, if ever.
fn due(write: &Event, reader: Process, is_stale: bool, trouble: &Trouble) -> Option<Nanos> {
    let (&Event(writer, span, what), limits) = (write, trouble.limits);
    if reader == writer {
        return Some(span.1);
    }
    let until = |due| Span(span.0, due).and_before(limits.recovery);
    let after = |outage: Span| outage.1.max(span.1) + limits.recovery;

    let mut due = span.1 + limits.delivery;
    if let Some(outage) = trouble.of(writer).link.around(until(due)) {
        due = after(outage);
        if is_stale || trouble.had(Fault::KillProcess, writer, until(due)) {
            return None;
        }
    } else if matches!(what, What::Write(.., false)) {
        return None;
    }
    if let Some(outage) = trouble.of(reader).link.around(until(due)) {
        if is_stale {
            return None;
        }
        due = due.max(after(outage));
        if trouble.losses.meet(Span(outage.0, due))
            || trouble.of(reader).lost_messages.meet(Span(span.0, due))
        {
            due += limits.local_ttl;
        }
    }
    Some(due)
}

/// Whether `read` may have got a copy that Redis cannot confirm, and that is waiting for its reload
/// after the gap in which `write` was missed. `loads` are the reader's own of the row.
fn awaits_its_turn(read: &Event, write: &Event, loads: &[&Event], trouble: &Trouble) -> bool {
    let (limits, link) = (trouble.limits, &trouble.of(read.0).link);
    let last_load = loads.iter().rfind(|load| load.1.1 < read.1.0);
    let is_unshared = last_load.is_some_and(|Event(_, span, what)| {
        let is_local = what
            .row()
            .is_some_and(|row| limits.local_rows.contains(&row));
        is_local || link.meet(span.and_before(limits.recovery))
    });
    let lately = Span(read.1.0, read.1.0).and_before(limits.recovery + limits.local_ttl / 4);
    write.0 != read.0 && is_unshared && link.meet(lately)
}

/// Whether Redis may have lost its record of `write` before every process had heard of it.
fn is_forgotten(write: &Event, trouble: &Trouble) -> bool {
    let limits = trouble.limits;
    let unheard = match trouble.links.around(write.1.and_before(limits.recovery)) {
        Some(outage) => outage.1 + limits.recovery + limits.local_ttl,
        None => write.1.1 + limits.delivery,
    };
    trouble.losses.meet(Span(write.1.0, unheard))
}

/// Promise 2: a read gives no version older than one whose write was due when the read began.
///
/// - In the writer's process a write is due when it returns, with `Ok` or not, under any fault.
/// - Elsewhere it is due `delivery` later, or `recovery` after trouble on the writer's or the
///   reader's link has ended. That includes a write that failed, and one that a new master never
///   got.
/// - If Redis lost its data during the reader's trouble, or the message vanished, `local_ttl` is
///   added.
/// - After a gap, copies that are not in Redis are reloaded over a quarter of `local_ttl`.
/// - A write made during trouble is never due if its process is killed before it can deliver or
///   replay it. Nor does it bind a stale answer, which neither Redis nor the origin confirmed.
///
/// Promise 8: the same holds of a row inside an entry that was built on it, unless Redis lost its
/// record of the write while some process could still hold a copy from before it.
fn invalidation_wins(report: &mut Report, events: &[Event], trouble: &Trouble) {
    let writes = group(events, |event| match event.2 {
        What::Write(row, ..) => Some(row),
        _ => None,
    });
    let loads = group(events, |event| match event.2 {
        What::Load(row, _) => Some((row, event.0)),
        _ => None,
    });
    let mut floors = HashMap::default();
    for read in events {
        let (promise, row, answer) = match read.2 {
            What::Read(row, answer) => (2, row, answer),
            What::Input(row, answer) => (8, row, answer),
            _ => continue,
        };
        let (version, is_stale) = match answer {
            Answer::Fresh(_, version) => (version, false),
            Answer::Stale(_, version) => (version, true),
            _ => continue,
        };
        let floor = floors.entry((row, read.0, is_stale)).or_insert_with(|| {
            let writes = writes.get(&row).map_or(&[][..], Vec::as_slice);
            Floor::new(writes, |write| due(write, read.0, is_stale, trouble))
        });
        if let Some((due, least, write)) = floor.at(read.1.0) {
            let own_loads = || loads.get(&(row, read.0)).map_or(&[][..], Vec::as_slice);
            if version < *least && awaits_its_turn(read, write, own_loads(), trouble) {
                continue;
            }
            if promise == 8 && is_forgotten(write, trouble) {
                continue;
            }
            report.require(promise, version >= *least, read, || {
                format!(
                    "began {} µs after {write:?} was due",
                    (read.1.0 - due) / 1000
                )
            });
        }
    }
}

/// Promise 3: no call waits long for Redis, and none at all once Redis has been silent for long
/// enough. No read can fail because of Redis, as the functions' error has no way to say so.
///
/// - Besides its own timeout, a call may wait for a caller ahead of it that is waiting out one,
///   and for the lease of each holder that died or lost its link. A failover that sets the clock back
///   lengthens that lease.
/// - A connection that Redis closes during a silence is made again, and that attempt is waited for.
/// - A reply that is slow but in time is no timeout, and a load takes up to four replies.
/// - A delayed link is not silent while earlier replies arrive, so a call waits for its own: those
///   four, and two more if an invalidation makes it start again.
/// - While Redis answers, a call may wait for a full link, its own or that of a lease's holder.
/// - With no trouble anywhere, a call waits for no timeout, lease or poll.
/// - A process that gets no time on a core is excused.
fn redis_is_optional(report: &mut Report, events: &[Event], trouble: &Trouble) {
    let limits = trouble.limits;
    let timeout = limits.timeout;
    for call in events {
        let &Event(process, span, What::Read(row, _) | What::Write(row, ..)) = call else {
            continue;
        };
        let stalls = &trouble.of(process).stalls;
        let is_known_down = || {
            let own = trouble.episodes.iter().filter(|e| e.hits(process));
            own.filter_map(|e| e.silence).any(|Span(from, until)| {
                let closings = [Fault::Disconnect, Fault::RestartEmpty, Fault::LossyFailover];
                let had = |fault| trouble.had(fault, process, Span(from, span.0));
                let attempts = 1 + Nanos::from(closings.into_iter().any(had));
                from + attempts * limits.detection < span.0
                    && span.1 < until
                    && !stalls.meet(Span(from, span.0))
                    && !trouble.had(Fault::StartProcess, process, Span(from, span.0))
            })
        };
        let for_replies = || {
            let delay = trouble.count(Fault::DelayLink, process, span) as Nanos * limits.delay;
            (4 * timeout).max(6 * delay)
        };
        let limit = if span.length() < timeout {
            timeout
        } else if limits.slow_rows.contains(&row) || stalls.meet(span) {
            continue;
        } else if is_known_down() {
            timeout
        } else if trouble.holds_up_load(call) {
            continue;
        } else if trouble.congestion.meet(span) {
            MAX_BACKLOG * timeout + trouble.longest_lease(span) + limits.call
        } else {
            let lease = trouble.longest_lease(span);
            let leases = lease * trouble.lost_holders(call, lease).max(1);
            let lately = span.and_before(lease + limits.recovery);
            match trouble.links.meet(lately) || trouble.losses.meet(lately) {
                true => for_replies() + leases + limits.call,
                false => limits.call,
            }
        };
        report.require(3, span.length() < limit, call, || {
            format!("took over {} ms", limit / 1_000_000)
        });
    }
}

/// Promise 3: Redis counts as down for no longer than `recovery` after the trouble has ended.
fn redis_comes_back(report: &mut Report, events: &[Event], trouble: &Trouble) {
    for down in events.iter().filter(|event| event.2 == What::Down) {
        let lately = down.1.and_before(trouble.limits.recovery);
        report.require(3, trouble.of(down.0).link.meet(lately), down, || {
            "has not reconnected".to_owned()
        });
    }
}

/// Promise 4: in each process the guarded loads never exceed the guard's concurrency, and in any
/// t seconds at most burst + rate × t begin. A load is recorded a moment after its admission, for
/// which `lateness` is added to t.
fn origin_is_bounded(report: &mut Report, events: &[Event], trouble: &Trouble) {
    let (guard, lateness) = (&trouble.limits.guard, trouble.limits.lateness);
    let guarded = group(events, |event| match event.2 {
        What::Load(row, _) | What::Audit(row) if guard.rows.contains(&row) => Some(event.0),
        _ => None,
    });
    let interval = 1_000_000_000 / Nanos::from(guard.per_second);
    for (process, loads) in guarded {
        let mut ends = Vec::new();
        // When the loads so far would have been paid for at the steady rate.
        let mut paid_at = 0;
        for load in loads {
            let Span(start, end) = load.1;
            ends.retain(|end| *end > start);
            ends.push(end);
            report.require(4, ends.len() <= guard.max_concurrent as usize, load, || {
                format!("made {} at once", ends.len())
            });
            if !(trouble.of(process).stalls).meet(Span(start, start).and_before(lateness)) {
                paid_at = start.max(paid_at) + interval;
                let allowed = Nanos::from(guard.burst) * interval + lateness;
                report.require(4, paid_at - start <= allowed, load, || {
                    "was over the rate".to_owned()
                });
            }
        }
    }
}

/// Promise 5: a value is of the row that was asked for, though several caches have the same keys;
/// a filter denies no row that it was built with; and an error is from a load in the caller's own
/// process that ended during the call.
fn never_a_wrong_value(report: &mut Report, events: &[Event], _: &Trouble) {
    for read in events {
        let holds = match read.2 {
            What::Read(row, Answer::Fresh(of, _) | Answer::Stale(of, _)) => of == row,
            What::Read(_, Answer::Failed(process, at)) => process == read.0 && at >= read.1.0,
            What::Read(_, Answer::Denied) => false,
            _ => continue,
        };
        report.require(5, holds, read, || "was not this call's answer".to_owned());
    }
}

/// Promise 8: an entry that was built on a stale copy is labelled stale, and answers no call that
/// begins over a second later.
///
/// - An outer entry may be built at the very end of that second.
/// - A call may join a load that trouble has kept from ending.
fn stale_inputs_are_not_kept(report: &mut Report, events: &[Event], trouble: &Trouble) {
    for read in events {
        if let What::BuiltOnStale {
            built_at,
            is_labelled,
            is_outer,
        } = read.2
        {
            let is_held_up = trouble.links.meet(Span(built_at, read.1.1));
            let life = STALE_LIFE + if is_outer { MIN_STALE_LIFE } else { 0 };
            let is_recent = read.1.0 <= built_at + life + trouble.limits.lateness;
            report.require(8, is_labelled && (is_recent || is_held_up), read, || {
                "was kept as fresh on a stale copy".to_owned()
            });
        }
    }
}

/// Promise 9: a process does not load what both it and Redis hold, and does not count a Redis that
/// answers as down. A lack of bandwidth excuses neither.
///
/// - A fault of the process, its link or Redis excuses both, until `recovery` after its end.
/// - A copy may have lost its versions if Redis has lost data since the copy's load began.
/// - On a real machine, being busy cannot be told from a fault, so nothing is checked.
fn no_stampede_of_its_own(report: &mut Report, events: &[Event], trouble: &Trouble) {
    if trouble.limits.timing == Timing::Real {
        return;
    }
    for event @ &Event(process, span, what) in events {
        let why = match what {
            What::Down => "with no fault",
            What::Reload(_, loaded) => {
                let life = Span(loaded, span.1).and_before(trouble.limits.recovery);
                if trouble.losses.meet(life) || trouble.had(Fault::LossyFailover, process, life) {
                    continue;
                }
                "loaded what it and Redis held"
            }
            _ => continue,
        };
        let lately = span.and_before(trouble.limits.recovery);
        let is_excused = trouble.of(process).faults.meet(lately);
        report.require(9, is_excused, event, || why.to_owned());
    }
}

/// Promise 10: the audit reports nothing while every write invalidates in time.
///
/// An invalidation is not in time if its process is killed before it is safe from a failover, or
/// is kept from Redis for about the grace time.
fn no_false_alarm(report: &mut Report, events: &[Event], trouble: &Trouble) {
    let limits = trouble.limits;
    let is_late = |&Event(writer, span, _): &Event| {
        let own = &trouble.of(writer).link;
        let outage = own.around(Span(span.0, span.1 + limits.delivery).and_before(limits.recovery));
        outage.is_some_and(|outage| {
            let until_delivered = Span(span.0, outage.1 + limits.recovery);
            until_delivered.length() >= limits.grace
                || trouble.had(Fault::KillProcess, writer, until_delivered)
        })
    };
    let mut writes = events
        .iter()
        .filter(|event| matches!(event.2, What::Write(..)));
    if !writes.any(is_late) {
        let audits = events
            .iter()
            .filter(|event| matches!(event.2, What::Audit(_) | What::Alarm));
        for event in audits {
            report.require(10, event.2 != What::Alarm, event, || {
                "is a false alarm".to_owned()
            });
        }
    }
}
