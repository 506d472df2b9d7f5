//! The rules.

use std::collections::HashMap;
use std::hash::Hash;

use super::Judge;
use super::trouble::{DELIVERY, Spans, Trouble};
use crate::client::{LEASE, LOCAL_TTL, STALL, TIMEOUT};
use crate::event::{Answer, Event, Micros, Span, What, micros};
use crate::origin::{BURST, LOADS_PER_SECOND, MOST_CONCURRENT, PRICE_ROWS, RATE_ROWS};

/// What a call's loads and a busy machine may add to a limit on its time.
const LEEWAY: Micros = 1_000_000;

/// The events that have a key, by that key, in the order of their starts.
fn group<K: Hash + Eq>(
    events: &[Event],
    key: impl Fn(&Event) -> Option<K>,
) -> HashMap<K, Vec<&Event>> {
    let mut groups = HashMap::<K, Vec<_>>::new();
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
///   load runs on beside its successor. After a failed load, callers load for themselves.
/// - While a link is in trouble, or Redis has lost its leases, the promise is for each process
///   alone. Writes are then delivered late or replayed, so only unwritten keys can be checked.
pub(super) fn one_load(judge: &mut Judge, events: &[Event], trouble: &Trouble) {
    let fences = group(events, |event| match event.2 {
        What::Write(row, ..) | What::Load(row, true) => Some(row),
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
            let first = running.first().map_or(start, |other| other.1.0);
            let lately = Span(first.saturating_sub(DELIVERY), start);
            let is_calm = !trouble.links.meet(lately) && !trouble.losses.meet(lately);
            if !fences.meet(lately) && (is_calm || RATE_ROWS.contains(&row)) {
                let rival = running.iter().find(|other| is_calm || other.0 == process);
                judge.require(1, rival.is_none(), load, || format!("ran beside {rival:?}"));
            }
            running.push(load);
        }
    }
}

/// For each moment, the write of the highest version that was due by then.
#[derive(Default)]
struct Floor<'a>(Vec<(Micros, u32, &'a Event)>);

impl<'a> Floor<'a> {
    fn new(writes: &[&'a Event], due: impl Fn(&Event) -> Option<Micros>) -> Self {
        let step = |&write: &&'a Event| match write.2 {
            What::Write(_, version, _) => Some((due(write)?, version, write)),
            _ => None,
        };
        let mut steps: Vec<_> = writes.iter().filter_map(step).collect();
        steps.sort_by_key(|(due, ..)| *due);
        steps.dedup_by(|next, last| next.1 <= last.1);
        Self(steps)
    }

    fn at(&self, time: Micros) -> Option<&(Micros, u32, &'a Event)> {
        self.0[..self.0.partition_point(|(due, ..)| *due < time)].last()
    }
}

/// When other processes must have followed a write, if ever.
fn due_elsewhere(write: &Event, is_stale: bool, trouble: &Trouble) -> Option<Micros> {
    let &Event(writer, span, what) = write;
    // The writer tries again within `DELIVERY` of the trouble's end, and that may meet a loss.
    let window = Span(span.0.saturating_sub(DELIVERY), span.1 + DELIVERY);
    let Some(end) = trouble.links.end_of(window) else {
        return matches!(what, What::Write(.., true)).then_some(window.1);
    };
    let window = Span(window.0, end.max(span.1) + DELIVERY);
    if is_stale || trouble.killed(writer, window) {
        None
    } else if trouble.losses.meet(window) {
        Some(window.1 + micros(LOCAL_TTL))
    } else {
        Some(window.1)
    }
}

/// Promise 2: a read gives no version older than one whose write was due when the read began.
///
/// - In the writer's process a write is due when it returns, with `Ok` or not, under any fault.
/// - Elsewhere it is due `DELIVERY` later, or that long after trouble on a link or a failover has
///   ended. That includes a write that failed, and one that the new master never got.
/// - If Redis lost its data during the trouble, copies cannot be checked: `local_ttl` is added.
/// - A write made during trouble is never due if its process is killed before it can deliver or
///   replay it. Nor does it bind a stale answer, which neither Redis nor the origin confirmed.
pub(super) fn invalidation_wins(judge: &mut Judge, events: &[Event], trouble: &Trouble) {
    let row_of = |event: &Event| match event.2 {
        What::Write(row, ..) => Some(row),
        _ => None,
    };
    let own: HashMap<_, _> = group(events, |event| Some((row_of(event)?, event.0)))
        .into_iter()
        .map(|(key, writes)| (key, Floor::new(&writes, |write| Some(write.1.1))))
        .collect();
    let mut anyones = HashMap::new();
    for (row, writes) in group(events, row_of) {
        for is_stale in [false, true] {
            let floor = Floor::new(&writes, |write| due_elsewhere(write, is_stale, trouble));
            anyones.insert((row, is_stale), floor);
        }
    }

    for read in events {
        let (row, version, is_stale) = match read.2 {
            What::Read(row, Answer::Fresh(_, version)) => (row, version, false),
            What::Read(row, Answer::Stale(_, version)) => (row, version, true),
            _ => continue,
        };
        let floors = [own.get(&(row, read.0)), anyones.get(&(row, is_stale))];
        let binding = (floors.into_iter().flatten())
            .filter_map(|floor| floor.at(read.1.0))
            .max_by_key(|(_, least, _)| *least);
        if let Some((due, least, write)) = binding {
            judge.require(2, version >= *least, read, || {
                format!("began {} µs after {write:?} was due", read.1.0 - due)
            });
        }
    }
}

/// Promise 3: no call waits long for Redis, and none at all once Redis has been silent for three
/// timeouts. No read can fail because of Redis, as the functions' error has no way to say so.
///
/// - Besides its own timeout, a call may wait for a caller ahead of it that is waiting out one,
///   and for the lease of a process that died or lost its link.
/// - A reply that is slow but in time is no timeout, and a load takes up to four replies.
/// - A process that gets no time on a core is excused. So is a wait for its load, since its link
///   may go on renewing the lease.
pub(super) fn redis_is_optional(judge: &mut Judge, events: &[Event], trouble: &Trouble) {
    let timeout = micros(TIMEOUT);
    let silences = trouble.episodes.iter();
    let silences: Vec<_> = silences
        .filter_map(|episode| Some((episode.victim, episode.silence?)))
        .collect();
    for call in events {
        let &Event(process, span, What::Read(..) | What::Write(..)) = call else {
            continue;
        };
        let limit = match span.length() < timeout {
            true => timeout,
            false if trouble.stalled(process, span) => continue,
            false => {
                let is_known_down = silences.iter().any(|&(victim, Span(from, until))| {
                    victim == process
                        && from + 3 * timeout + 2 * micros(STALL) < span.0
                        && span.1 < until
                        && !trouble.stalled(process, Span(from, span.0))
                });
                if is_known_down {
                    timeout
                } else if trouble.holds_up_load(call) {
                    continue;
                } else {
                    4 * timeout + micros(LEASE) + LEEWAY
                }
            }
        };
        judge.require(3, span.length() < limit, call, || {
            format!("took {} µs, of {limit} allowed", span.length())
        });
    }
}

/// Promise 4: in each process the guarded loads never exceed the guard's concurrency, and in any
/// t seconds at most burst + rate × t begin. A load is recorded a moment after its admission, for
/// which `STALL` is added to t.
pub(super) fn origin_is_bounded(judge: &mut Judge, events: &[Event], trouble: &Trouble) {
    let guarded = group(events, |event| match event.2 {
        What::Load(row, _) if PRICE_ROWS.contains(&row) => Some(event.0),
        _ => None,
    });
    let interval = 1_000_000 / Micros::from(LOADS_PER_SECOND);
    for (process, loads) in guarded {
        let mut ends = Vec::new();
        // When the loads so far would have been paid for at the steady rate.
        let mut paid_at = 0;
        for load in loads {
            let Span(start, end) = load.1;
            ends.retain(|end| *end > start);
            ends.push(end);
            judge.require(4, ends.len() <= MOST_CONCURRENT as usize, load, || {
                format!("made {} at once", ends.len())
            });
            if !trouble.stalled(process, Span(start.saturating_sub(micros(STALL)), start)) {
                paid_at = start.max(paid_at) + interval;
                let allowed = Micros::from(BURST) * interval + micros(STALL);
                judge.require(4, paid_at - start <= allowed, load, || {
                    "was over the rate".to_owned()
                });
            }
        }
    }
}

/// Promise 5: a value is of the row that was asked for, though three caches have the same keys,
/// and an error is from a load in the caller's own process that ended during the call.
pub(super) fn never_a_wrong_value(judge: &mut Judge, events: &[Event]) {
    for read in events {
        let holds = match read.2 {
            What::Read(row, Answer::Fresh(of, _) | Answer::Stale(of, _)) => of == row,
            What::Read(_, Answer::Failed(process, at)) => process == read.0 && at >= read.1.0,
            _ => continue,
        };
        judge.require(5, holds, read, || "was not this call's answer".to_owned());
    }
}
