//! When the link's thread polls for a queue's next event, and does not sleep.
//!
//! Waking a thread takes about as long as a round trip to a Redis on the same host, and a job wakes
//! the link's thread twice: to send it, and with its reply. Concurrent callers share those wake-ups,
//! but one that awaits read after read pays for them all. So the thread stays awake between such
//! jobs, and for their replies if Redis is near.
//!
//! Polling takes a processor from other work, perhaps from the very thread that is waited for. So it
//! needs credit, which such jobs earn, and which a wait in vain or a second caller uses up.

use std::time::Duration;

use crate::clock::Time;

/// The longest that the next job is polled for: time for a caller to wake, and to do little else.
const MAX_PAUSE: Duration = Duration::from_micros(100);

/// The same for a reply. It is what Linux allows an idle virtual processor.
const MAX_REPLY: Duration = Duration::from_micros(200);

/// How many jobs make up for one wait in vain, or for one job that overlaps another.
const COST: u32 = 32;
const MAX_CREDIT: u32 = 4 * COST;

#[derive(Debug)]
pub(crate) struct Polling {
    /// The next event is soon if it comes before this.
    soon_until: Time,
    credit: u32,
    /// Whether the last answer came soon after its job.
    is_near: bool,
    is_on: bool,
}

impl Polling {
    pub(crate) fn new() -> Self {
        Self {
            soon_until: Time::LONG_AGO,
            credit: 0,
            is_near: false,
            is_on: false,
        }
    }

    /// A job has arrived, which makes `jobs` that have no answer.
    pub(crate) fn on_job(&mut self, jobs: usize, queued_at: Time, now: Time) {
        if jobs > 1 || self.was_in_vain(now) {
            self.credit = self.credit.saturating_sub(COST);
        } else if queued_at < self.soon_until {
            self.credit = (self.credit + 1).min(MAX_CREDIT);
        }
        self.soon_until = now + MAX_REPLY;
        self.is_on = self.credit >= COST && jobs == 1 && self.is_near;
    }

    /// Some jobs have been answered, which leaves `jobs`.
    pub(crate) fn on_answer(&mut self, jobs: usize, now: Time) {
        if self.was_in_vain(now) {
            self.credit = self.credit.saturating_sub(COST);
        }
        self.is_near = now < self.soon_until;
        self.soon_until = now + MAX_PAUSE;
        self.is_on = self.credit >= COST && jobs == 0;
    }

    pub(crate) fn is_on(&self, now: Time) -> bool {
        self.is_on && now < self.soon_until
    }

    fn was_in_vain(&self, now: Time) -> bool {
        self.is_on && self.soon_until <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICRO: Duration = Duration::from_micros(1);

    /// One caller's jobs, each after a pause and with a reply that takes so many microseconds.
    /// Gives how many of the pauses and how many of the replies were polled for.
    fn polled(jobs: impl IntoIterator<Item = (u32, u32)>) -> (u32, u32) {
        let (mut polling, mut now) = (Polling::new(), Time::from_nanos(0));
        let (mut pauses, mut replies) = (0, 0);
        for (pause, reply) in jobs {
            pauses += u32::from(polling.is_on(now));
            assert!(!polling.is_on(now + MAX_PAUSE));
            now = now + MICRO * pause;
            polling.on_job(1, now, now);
            replies += u32::from(polling.is_on(now));
            now = now + MICRO * reply;
            polling.on_answer(0, now);
        }
        (pauses, replies)
    }

    #[test]
    fn a_caller_that_keeps_reading_is_polled_for_and_its_replies_if_redis_is_near() {
        assert_eq!(polled([(20, 30); 1000]), (999 - COST, 1000 - COST));
        assert_eq!(polled([(20, 500); 1000]), (999 - COST, 0));
    }

    #[test]
    fn calls_that_are_apart_are_not_polled_for() {
        assert_eq!(polled([(150, 30); 1000]), (0, 0));
    }

    #[test]
    fn calls_that_overlap_are_not_polled_for() {
        let (mut polling, now) = (Polling::new(), Time::from_nanos(0));
        for _ in 0..1000 {
            polling.on_job(1, now, now);
            polling.on_answer(0, now);
        }
        polling.on_job(1, now, now);
        assert!(polling.is_on(now));
        polling.on_job(2, now, now);
        assert!(!polling.is_on(now));
        polling.on_answer(1, now);
        assert!(!polling.is_on(now));
    }

    #[test]
    fn calls_that_arrive_at_random_are_not_polled_for_at_any_rate() {
        let (mut rng, reply) = (fastrand::Rng::with_seed(1), MICRO * 30);
        for rate in [1_000, 5_000, 10_000, 20_000, 50_000, 200_000] {
            let (mut polling, mut now) = (Polling::new(), Time::from_nanos(0));
            let (mut jobs, mut answer_at, mut polled) = (0, now, 0);
            for _ in 0..10_000 {
                now = now + Duration::from_secs(1).mul_f64(-(1.0 - rng.f64()).ln()) / rate;
                if jobs > 0 && answer_at <= now {
                    jobs = 0;
                    polling.on_answer(jobs, answer_at);
                    polled += u32::from(polling.is_on(answer_at));
                }
                (jobs, answer_at) = (jobs + 1, now + reply);
                polling.on_job(jobs, now, now);
            }
            assert!(polled < 100, "{polled} at {rate} a second");
        }
    }
}
