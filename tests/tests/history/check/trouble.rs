//! When things were not well, whether by the schedule or because the machine was busy.

use std::collections::HashMap;

use crate::client::{LEASE, TIMEOUT};
use crate::event::{Event, Micros, Process, Span, What, micros};
use crate::schedule::{Episode, Fault};

/// What a message, or a queued invalidation and its message, is given to arrive on a sound link.
pub(super) const DELIVERY: Micros = 1_000_000;

/// A process learns within a heartbeat that Redis has lost its data.
const HEARTBEAT: Micros = 1_000_000;

/// Spans in order, none of which meet.
#[derive(Debug, Default)]
pub(super) struct Spans(Vec<Span>);

impl Spans {
    /// Joins spans that are no more than `gap` apart.
    pub(super) fn new(spans: impl Iterator<Item = Span>, gap: Micros) -> Self {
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

    /// The end of the last span that meets `span`.
    pub(super) fn end_of(&self, span: Span) -> Option<Micros> {
        let begun = self.0.partition_point(|own| own.0 <= span.1);
        let last = self.0[..begun].last()?;
        last.meets(span).then_some(last.1)
    }

    pub(super) fn meet(&self, span: Span) -> bool {
        self.end_of(span).is_some()
    }
}

pub(super) struct Trouble<'a> {
    pub(super) episodes: &'a [Episode],
    /// Faults, and the times when some process had Redis down, waited out a timeout, or was held
    /// up for most of one. A flush alone holds up no message, and nor does a move of slots.
    pub(super) links: Spans,
    /// The times when Redis lost data, and leases with it.
    pub(super) losses: Spans,
    stalls: HashMap<Process, Spans>,
    long_loads: Vec<&'a Event>,
}

impl<'a> Trouble<'a> {
    pub(super) fn new(events: &'a [Event], episodes: &'a [Episode]) -> Self {
        let unplanned = events.iter().filter(|Event(_, span, what)| match what {
            What::Down => true,
            What::Stall => span.length() >= micros(TIMEOUT) / 2,
            _ => span.length() >= micros(TIMEOUT),
        });
        let planned = (episodes.iter())
            .filter(|episode| !matches!(episode.fault, Fault::Flush | Fault::MoveSlots));
        let links = unplanned
            .map(|event| event.1)
            .chain(planned.map(|e| e.span));

        let losses = episodes.iter().filter(|episode| episode.fault.loses_data());
        let losses = losses.map(|episode| Span(episode.span.0, episode.span.1 + HEARTBEAT));

        let mut stalls = HashMap::<_, Vec<_>>::new();
        for Event(process, span, _) in events.iter().filter(|event| event.2 == What::Stall) {
            stalls.entry(*process).or_default().push(*span);
        }
        Self {
            episodes,
            links: Spans::new(links, DELIVERY),
            losses: Spans::new(losses, 0),
            long_loads: events
                .iter()
                .filter(|event| {
                    matches!(event.2, What::Load(..)) && event.1.length() >= micros(LEASE)
                })
                .collect(),
            stalls: (stalls.into_iter())
                .map(|(process, spans)| (process, Spans::new(spans.into_iter(), 0)))
                .collect(),
        }
    }

    pub(super) fn stalled(&self, process: Process, span: Span) -> bool {
        self.stalls.get(&process).is_some_and(|own| own.meet(span))
    }

    /// Whether a stalled process was loading the row of `call`, and took as long as a lease.
    pub(super) fn holds_up_load(&self, call: &Event) -> bool {
        let (What::Read(row, _) | What::Write(row, ..)) = call.2 else {
            return false;
        };
        self.long_loads.iter().any(|&&Event(process, span, what)| {
            matches!(what, What::Load(of, _) if of == row)
                && span.meets(call.1)
                && self.stalled(process, span)
        })
    }

    pub(super) fn killed(&self, process: Process, span: Span) -> bool {
        self.episodes.iter().any(|episode| {
            (episode.fault, episode.victim) == (Fault::KillProcess, process)
                && episode.span.meets(span)
        })
    }
}
