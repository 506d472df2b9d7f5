//! When invalidations leave a process of a large fleet.
//!
//! Each turn of Redis's event loop in which anything is published costs one system call for each
//! subscriber, however many messages there are. So while invalidations are frequent, every writer
//! holds its own until the next tick of Redis's clock, and all are published in a turn or two.
//!
//! They are held before they are sent, and their callers with them, so one that has returned has
//! been published. Callers that each wait for one before they make the next would only be slowed,
//! and are not held.

use std::time::Duration;

use crate::clock::Time;
use crate::format::offset::Moment;

/// Up to this many subscribers, a turn costs Redis less than holding would cost the callers.
const MAX_SMALL_FLEET: usize = 64;

/// How far apart ticks are for each subscriber: about ten times what it adds to a turn.
const PERIOD_MICROS: usize = 32;
const MAX_PERIOD: Duration = Duration::from_millis(32);

/// A caller that is back within this long of its answer is taken to be in a loop.
const RETURN: Duration = Duration::from_millis(4);

#[derive(Debug)]
pub(crate) struct Pace {
    timeout: Duration,
    /// How many heard this process's last message.
    subscribers: usize,
    /// When an invalidation last came from another process, or was made while one was under way.
    busy_at: Time,
    answered_at: Time,
    /// How many of the callers that were answered then have not made another.
    away: usize,
}

impl Pace {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            subscribers: 0,
            busy_at: Time::LONG_AGO,
            answered_at: Time::LONG_AGO,
            away: 0,
        }
    }

    pub(crate) fn is_fleet_large(&self) -> bool {
        self.subscribers > MAX_SMALL_FLEET
    }

    /// Another process has invalidated something, or this one has more than one under way.
    pub(crate) fn on_busy(&mut self, now: Time) {
        self.busy_at = now;
    }

    /// Redis has published `count` invalidations to this many subscribers.
    pub(crate) fn on_answered(&mut self, count: usize, subscribers: usize, now: Time) {
        if now > self.answered_at + RETURN {
            self.away = 0;
        }
        (self.subscribers, self.answered_at) = (subscribers, now);
        self.away += count;
    }

    /// A caller has made `count` invalidations, at `moment` on Redis's clock. Says for how long to
    /// hold them, or else that they go now with any that are held.
    pub(crate) fn on_made(&mut self, count: usize, now: Time, moment: Moment) -> Option<Duration> {
        // Once all are back, nothing more would gather.
        let are_all_back = now <= self.answered_at + RETURN && (1..=count).contains(&self.away);
        self.away = self.away.saturating_sub(count);
        let period = self.period()?;
        let micros = period.as_micros() as i64;
        let since_tick = Duration::from_micros(moment.0.rem_euclid(micros).unsigned_abs());
        (now < self.busy_at + 2 * period && !are_all_back).then(|| period - since_tick)
    }

    /// A power of two in milliseconds, so that writers who differ on it still share their ticks.
    fn period(&self) -> Option<Duration> {
        let wanted = self.subscribers.saturating_mul(PERIOD_MICROS) / 1000;
        let longest = MAX_PERIOD.min(self.timeout / 4).as_millis() as usize;
        let millis = (2 * wanted).saturating_sub(1).min(longest);
        let period = Duration::from_millis(1 << millis.checked_ilog2()?);
        self.is_fleet_large().then_some(period)
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    fn pace(subscribers: usize, timeout: u64) -> Pace {
        let mut pace = Pace::new(Duration::from_millis(timeout));
        pace.on_answered(1, subscribers, at(0));
        pace
    }

    /// The milliseconds for which one is held, where Redis's clock is ours.
    fn make(pace: &mut Pace, millis: u64) -> Option<u128> {
        let hold = pace.on_made(1, at(millis), Moment(millis as i64 * 1000));
        hold.map(|hold| hold.as_millis())
    }

    #[test]
    fn the_period_grows_with_the_fleet_up_to_a_limit_and_a_quarter_of_the_timeout() {
        let period = |subscribers, timeout| Some(pace(subscribers, timeout).period()?.as_millis());
        let sizes = [0, 64, 65, 200, 999, 1000, 50_000, usize::MAX];
        let periods = sizes.map(|size| period(size, 250).unwrap_or(0));
        assert_eq!(periods, [0, 0, 2, 8, 32, 32, 32, 32]);
        assert_eq!([50, 3].map(|it| period(1000, it)), [Some(8), None]);
    }

    #[test]
    fn only_a_large_and_busy_fleet_waits_for_the_tick() {
        let (mut small, mut large) = (pace(64, 250), pace(1000, 250));
        assert_eq!(make(&mut large, 90), None);
        small.on_busy(at(100));
        large.on_busy(at(100));
        assert_eq!(make(&mut small, 100), None);
        let holds = [100, 127, 128, 163, 164].map(|now| make(&mut large, now));
        assert_eq!(holds, [Some(28), Some(1), Some(32), Some(29), None]);
    }

    #[test]
    fn callers_in_a_loop_go_as_soon_as_all_are_back() {
        let mut pace = pace(1000, 250);
        pace.on_busy(at(100));
        pace.on_answered(1, 1000, at(100));
        assert_eq!(make(&mut pace, 101), None);

        pace.on_answered(2, 1000, at(110));
        pace.on_answered(1, 1000, at(111));
        let holds = [112; 4].map(|now| make(&mut pace, now));
        assert_eq!(holds, [Some(16), Some(16), None, Some(16)]);
    }

    #[test]
    fn callers_that_come_back_late_or_never_are_forgotten() {
        let mut pace = pace(1000, 250);
        pace.on_busy(at(100));
        pace.on_answered(9, 1000, at(100));
        pace.on_answered(1, 1000, at(110));
        assert_eq!(make(&mut pace, 110), None);
        pace.on_answered(1, 1000, at(115));
        assert_eq!(make(&mut pace, 120), Some(8));
    }
}
