//! Checks a history against promises 1 to 5. Each rule states its promise's limits.

mod promises;
mod tests;
mod trouble;

use std::fmt;

use self::trouble::Trouble;
use crate::event::Event;
use crate::schedule::Episode;

const MOST_SHOWN: usize = 12;

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// For each promise, the cases that none of its limits excused from it.
    pub(crate) checked: [u64; 5],
    /// With the promise's number.
    pub(crate) violations: Vec<(usize, String)>,
}

/// Gives each rule its verdicts' place in the report.
struct Judge<'a> {
    report: Report,
    episodes: &'a [Episode],
}

impl Judge<'_> {
    fn require(&mut self, promise: usize, holds: bool, event: &Event, why: impl Fn() -> String) {
        self.report.checked[promise - 1] += 1;
        if !holds {
            let mut before = self.episodes.iter().rev();
            let episode = before.find(|episode| episode.span.0 <= event.1.1);
            let text = format!("{event:?} {}; the last fault was {episode:?}", why());
            self.report.violations.push((promise, text));
        }
    }
}

pub(crate) fn check(events: &[Event], episodes: &[Episode]) -> Report {
    let trouble = Trouble::new(events, episodes);
    let mut judge = Judge {
        report: Report::default(),
        episodes,
    };
    promises::one_load(&mut judge, events, &trouble);
    promises::invalidation_wins(&mut judge, events, &trouble);
    promises::redis_is_optional(&mut judge, events, &trouble);
    promises::origin_is_bounded(&mut judge, events, &trouble);
    promises::never_a_wrong_value(&mut judge, events);
    judge.report
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (checked, promise) in self.checked.iter().zip(1..) {
            let broken = self.violations.iter().filter(|(of, _)| *of == promise);
            let count = broken.clone().count();
            writeln!(f, "promise {promise}: {checked} checks, {count} violations")?;
            for (_, text) in broken.step_by(count / MOST_SHOWN + 1) {
                writeln!(f, "  {text}")?;
            }
        }
        Ok(())
    }
}
