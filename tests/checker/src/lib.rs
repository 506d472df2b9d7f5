//! Checks a history of calls, loads and faults against the promises of `cache-layer`.
//!
//! Real processes and the simulation both record such histories. Each rule in `promises.rs` states
//! its promise's limits.

mod event;
mod limits;
mod promises;
#[cfg(test)]
mod tests;
mod trouble;

use std::collections::BTreeMap;
use std::fmt;

pub use self::event::{Answer, Episode, Event, Fault, Nanos, Process, RowId, Span, What, nanos};
pub use self::limits::{GuardLimits, Limits, Timing};
use self::trouble::Trouble;

/// Of the violations of one promise.
const MAX_SHOWN: usize = 4;
/// Of the events before a violation, and of the faults.
const MAX_CONTEXT: usize = 12;

/// The outcome of [`check`].
#[derive(Debug, Default)]
pub struct Report {
    /// For each promise's number, the cases that none of its limits excused from it.
    pub checked: BTreeMap<u8, u64>,
    /// The earliest first.
    pub violations: Vec<Violation>,
}

/// An event that breaks a promise.
#[derive(Debug)]
pub struct Violation {
    /// The promise's number.
    pub promise: u8,
    /// The event.
    pub event: Event,
    why: String,
}

impl Report {
    fn require(&mut self, promise: u8, holds: bool, event: &Event, why: impl Fn() -> String) {
        *self.checked.entry(promise).or_default() += 1;
        if !holds {
            self.violations.push(Violation {
                promise,
                event: *event,
                why: why(),
            });
        }
    }
}

/// Applies every rule.
pub fn check(events: &[Event], episodes: &[Episode], limits: &Limits) -> Report {
    let trouble = Trouble::new(events, episodes, limits);
    let mut report = Report::default();
    for rule in promises::RULES {
        rule(&mut report, events, &trouble);
    }
    (report.violations).sort_by_key(|violation| violation.event.1.0);
    report
}

impl Violation {
    /// What led up to it: the last faults, the last writes and loads of its row, and the last
    /// reads of that row in its process.
    pub fn history(&self, events: &[Event], episodes: &[Episode]) -> String {
        let Event(process, span, what) = self.event;
        let faults = (episodes.iter())
            .filter(|episode| episode.span.0 <= span.1)
            .map(|episode| {
                let Episode { fault, victim, .. } = episode;
                let place = victim.map_or("Redis".to_owned(), |n| format!("process {n}"));
                (episode.span, format!("{place}: {fault:?}"))
            });
        let related = |is_read: bool| {
            let related = events.iter().filter(move |other| {
                other.1.0 <= span.1
                    && match other.2 {
                        What::Read(row, _) | What::Input(row, _) => {
                            is_read && other.0 == process && Some(row) == what.row()
                        }
                        What::Congested => is_read && other.0 == process,
                        _ => !is_read && what.row().is_some() && other.2.row() == what.row(),
                    }
            });
            related
                .map(|Event(process, span, what)| (*span, format!("process {process}: {what:?}")))
        };
        let mut lines: Vec<_> = (faults.rev().take(MAX_CONTEXT))
            .chain(related(false).rev().take(MAX_CONTEXT))
            .chain(related(true).rev().take(MAX_CONTEXT / 2))
            .collect();
        lines.sort_by_key(|(span, _)| span.0);
        (lines
            .iter()
            .map(|(span, text)| format!("  {span:?}  {text}\n")))
        .collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (promise, checked) in &self.checked {
            let broken = self.violations.iter().filter(|of| of.promise == *promise);
            let count = broken.clone().count();
            writeln!(f, "promise {promise}: {checked} checks, {count} violations")?;
            for Violation { event, why, .. } in broken.step_by(count / MAX_SHOWN + 1) {
                writeln!(f, "  {event:?} {why}")?;
            }
        }
        Ok(())
    }
}
