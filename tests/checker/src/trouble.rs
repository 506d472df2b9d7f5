//! When and where things were not well.

use foldhash::{HashMap, HashSet};

use crate::{Episode, Event, Fault, Limits, Nanos, Process, Span, Timing, What};

/// A process learns within a heartbeat that Redis has lost its data.
const HEARTBEAT: Nanos = 1_000_000_000;

/// Spans in order, none of which meet.
#[derive(Debug, Default)]
pub(crate) struct Spans(Vec<Span>);

impl Spans {
    /// Joins spans that are no more than `gap` apart.
    pub(crate) fn new(spans: impl Iterator<Item = Span>, gap: Nanos) -> Self {
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|span| span.0);
        spans.dedup_by(|next, last| {
            let joins = next.0 <= last.1 + gap;
            if joins {
                last.1 = last.1.max(next.1);
            }
            joins
        });
        Self(spans)
    }

    /// From the start of the first that meets `span` to the end of the last.
    pub(crate) fn around(&self, span: Span) -> Option<Span> {
        let begun = &self.0[..self.0.partition_point(|own| own.0 <= span.1)];
        let meeting = &begun[begun.partition_point(|own| own.1 < span.0)..];
        Some(Span(meeting.first()?.0, meeting.last()?.1))
    }

    pub(crate) fn meet(&self, span: Span) -> bool {
        self.around(span).is_some()
    }
}

/// The trouble of one process.
pub(crate) struct Local {
    /// The faults that kept it from Redis, or held up its messages.
    pub(crate) faults: Spans,
    /// Those, and the times when its link was slow with no fault.
    pub(crate) link: Spans,
    /// When it got no time on a core.
    pub(crate) stalls: Spans,
    pub(crate) lost_messages: Spans,
}

pub(crate) struct Trouble<'a> {
    pub(crate) limits: &'a Limits,
    pub(crate) episodes: &'a [Episode],
    /// When any process's link was in trouble.
    pub(crate) links: Spans,
    /// When any link was full.
    pub(crate) congestion: Spans,
    /// When Redis lost data, and leases with it.
    pub(crate) losses: Spans,
    processes: HashMap<Process, Local>,
    loads: Vec<&'a Event>,
}

impl<'a> Trouble<'a> {
    pub(crate) fn new(events: &'a [Event], episodes: &'a [Episode], limits: &'a Limits) -> Self {
        let is_real = limits.timing == Timing::Real;
        let unplanned: Vec<_> = (events.iter())
            .filter(|Event(_, span, what)| match what {
                What::Congested => true,
                What::Down => is_real,
                What::Stall => span.length() >= limits.timeout / 2,
                _ => is_real && span.length() >= limits.timeout,
            })
            .collect();
        // These hold up no message.
        let planned = episodes.iter().filter(|episode| {
            !matches!(
                episode.fault,
                Fault::Flush | Fault::Evict | Fault::MoveSlots
            )
        });
        let stalls: Vec<_> = events.iter().filter(|e| e.2 == What::Stall).collect();

        let local = |process| {
            let faults = planned.clone().filter(|e| is_real || e.hits(process));
            let losing = faults.clone().filter(|e| e.fault == Fault::LoseMessages);
            let faults = faults.map(|e| e.span);
            let slow = unplanned.iter().filter(|e| is_real || e.0 == process);
            Local {
                faults: Spans::new(faults.clone(), 0),
                link: Spans::new(faults.chain(slow.map(|e| e.1)), limits.recovery),
                stalls: Spans::new(stalls.iter().filter(|e| e.0 == process).map(|e| e.1), 0),
                lost_messages: Spans::new(losing.map(|e| e.span), 0),
            }
        };
        let mut processes = HashSet::default();
        events
            .iter()
            .for_each(|event| _ = processes.insert(event.0));
        let links = (planned.clone().map(|e| e.span)).chain(unplanned.iter().map(|e| e.1));
        let losses = episodes.iter().filter(|episode| episode.fault.loses_data());
        let congestion = unplanned.iter().filter(|e| e.2 == What::Congested);
        Self {
            congestion: Spans::new(congestion.map(|e| e.1), 0),
            limits,
            episodes,
            links: Spans::new(links, limits.recovery),
            losses: Spans::new(losses.map(|e| Span(e.span.0, e.span.1 + HEARTBEAT)), 0),
            processes: processes.into_iter().map(|n| (n, local(n))).collect(),
            loads: (events.iter())
                .filter(|e| matches!(e.2, What::Load(..)))
                .collect(),
        }
    }

    pub(crate) fn of(&self, process: Process) -> &Local {
        &self.processes[&process]
    }

    /// Whether a process on a busy machine was loading the row of `call` for as long as a lease.
    /// Its link, which is another thread, may have gone on renewing.
    pub(crate) fn holds_up_load(&self, call: &Event) -> bool {
        self.limits.timing == Timing::Real
            && self.loads.iter().any(|&&Event(process, span, what)| {
                what.row() == call.2.row()
                    && span.length() >= self.limits.lease
                    && span.meets(call.1)
                    && self.of(process).stalls.meet(span)
            })
    }

    /// How many other processes loaded the row of `call` during a fault of their own, near enough
    /// in time to have left a lease in its way. On real servers faults do not overlap.
    pub(crate) fn lost_holders(&self, call: &Event, lease: Nanos) -> u64 {
        let (&Event(caller, Span(start, end), what), recovery) = (call, self.limits.recovery);
        let near = Span(start, end + recovery).and_before(lease);
        let is_lost = |&&&Event(process, span, load): &&&Event| {
            let around = Span(span.0, span.1 + recovery).and_before(recovery);
            self.limits.timing == Timing::Simulated
                && load.row() == what.row()
                && process != caller
                && span.meets(near)
                && self.of(process).faults.meet(around)
        };
        HashSet::from_iter(self.loads.iter().filter(is_lost).map(|load| load.0)).len() as u64
    }

    /// How long a lease that nobody renews can hold up `call`. Each failover while it is held adds
    /// a step of the clock.
    pub(crate) fn longest_lease(&self, call: Span) -> Nanos {
        let failovers = (self.episodes.iter()).filter(|e| e.fault == Fault::LossyFailover);
        failovers.rfold(self.limits.lease, |lease, failover| {
            let longer = lease + self.limits.clock_step;
            match failover.span.meets(call.and_before(longer)) {
                true => longer,
                false => lease,
            }
        })
    }

    pub(crate) fn had(&self, fault: Fault, process: Process, span: Span) -> bool {
        self.count(fault, process, span) > 0
    }

    pub(crate) fn count(&self, fault: Fault, process: Process, span: Span) -> usize {
        let own = self.episodes.iter().filter(|e| e.hits(process));
        own.filter(|e| e.fault == fault && e.span.meets(span))
            .count()
    }
}
