//! Confirms the copies that are in use before their deadlines, so that many share one command and
//! no caller waits.
//!
//! The first hit in the last eighth of a copy's term asks for that. A copy that is not confirmed
//! in this way, for whatever reason, keeps its deadline, and the first call after it reads Redis.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Time;

/// A shorter term leaves too little time to gather anything.
const MIN_TERM: Duration = Duration::from_secs(2);

/// The most that are read together. Callers' reads are behind them, and each can take 2 KiB.
const MAX_ROUND: usize = 64;

/// From when a copy was last known to be right, until it must be confirmed again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub(crate) checked_at: Time,
    pub(crate) confirm_by: Time,
}

impl Term {
    /// From when the copy may be confirmed ahead.
    pub(crate) fn opens_at(self) -> Time {
        self.checked_at + self.step()
    }

    /// The term after so many confirmations ahead. Each counts as made at the earliest moment, so
    /// a copy needs to keep only their number.
    pub(crate) fn extended(self, times: u16) -> Self {
        let shift = self.step().saturating_mul(times.into());
        Self {
            checked_at: self.checked_at + shift,
            confirm_by: self.confirm_by + shift,
        }
    }

    /// When quick hits stop, for a copy that can be confirmed ahead and is reloaded at `due_at`.
    pub(crate) fn serve_until(self, due_at: Time) -> Time {
        match self.confirm_by < due_at && self.length() >= MIN_TERM {
            true => self.opens_at(),
            false => self.confirm_by.min(due_at),
        }
    }

    fn length(self) -> Duration {
        self.confirm_by.since(self.checked_at)
    }

    fn step(self) -> Duration {
        self.length() - self.length() / 8
    }
}

/// The copies that wait to be confirmed.
#[derive(Debug)]
pub(crate) struct Gathering<T> {
    /// Each with its deadline.
    waiting: VecDeque<(T, Time)>,
    send_at: Time,
}

impl<T> Gathering<T> {
    pub(crate) fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            send_at: Time::NEVER,
        }
    }

    /// Adds a copy, which waits for three quarters of the time that it has left at most. Says
    /// whether [`Gathering::poll`] is due sooner than it was.
    pub(crate) fn push(&mut self, copy: T, confirm_by: Time, now: Time) -> bool {
        self.waiting.push_back((copy, confirm_by));
        let send_at = match self.waiting.len() {
            ..MAX_ROUND => confirm_by - confirm_by.since(now) / 4,
            _ => now,
        };
        let is_sooner = send_at < self.send_at;
        self.send_at = self.send_at.min(send_at);
        is_sooner
    }

    /// The copies to read now, or else when to ask again. One whose deadline has passed is left to
    /// its next caller.
    pub(crate) fn poll(&mut self, now: Time) -> Result<Vec<T>, Time> {
        if now < self.send_at {
            return Err(self.send_at);
        }
        let waiting = std::iter::from_fn(|| self.waiting.pop_front());
        let in_time = waiting.filter(|(_, confirm_by)| now < *confirm_by);
        let round = in_time.map(|(copy, _)| copy).take(MAX_ROUND).collect();
        if self.waiting.is_empty() {
            self.send_at = Time::NEVER;
            self.waiting.shrink_to(MAX_ROUND);
        }
        Ok(round)
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    fn term(checked_at: u64, confirm_by: u64) -> Term {
        Term {
            checked_at: at(checked_at),
            confirm_by: at(confirm_by),
        }
    }

    #[test]
    fn an_extended_term_begins_no_later_than_its_confirmation_and_is_no_longer() {
        let first = term(1000, 9000);
        assert_eq!(first.opens_at(), at(8000));
        assert_eq!(first.extended(0), first);
        assert_eq!(first.extended(1), term(8000, 16_000));
        assert_eq!(first.extended(2).extended(1), first.extended(3));
    }

    #[test]
    fn hits_stop_early_only_for_a_long_term_that_ends_before_the_reload() {
        assert_eq!(term(0, 8000).serve_until(Time::NEVER), at(7000));
        assert_eq!(term(0, 8000).serve_until(at(7500)), at(7500));
        assert_eq!(term(0, 800).serve_until(Time::NEVER), at(800));
    }

    #[test]
    fn copies_go_together_when_the_most_urgent_has_a_quarter_of_its_time_left() {
        let mut gathering = Gathering::new();
        assert_eq!(gathering.poll(at(0)), Err(Time::NEVER));
        assert!(gathering.push(1, at(4000), at(0)));
        assert!(!gathering.push(2, at(5000), at(1000)));
        assert!(gathering.push(3, at(2400), at(2000)));
        assert_eq!(gathering.poll(at(2299)), Err(at(2300)));
        assert_eq!(gathering.poll(at(2300)), Ok(vec![1, 2, 3]));
        assert_eq!(gathering.poll(at(2300)), Err(Time::NEVER));
    }

    #[test]
    fn a_full_round_goes_at_once_and_a_backlog_drops_what_is_too_late() {
        let mut gathering = Gathering::new();
        for copy in 0..200 {
            gathering.push(copy, at(1000 + copy), at(0));
        }
        assert_eq!(gathering.poll(at(0)), Ok(Vec::from_iter(0..64)));
        assert_eq!(gathering.poll(at(1189)), Ok(Vec::from_iter(190..200)));
    }
}
