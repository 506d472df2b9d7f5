//! Flow control for one queue of commands: what is sent next, and what is given up.
//!
//! A window bounds the jobs and bytes in flight, and the rest wait. A job is given up when Redis
//! has been silent for a timeout since it was queued. While Redis answers, a backlog is waited
//! out, since a call that gave up would load what Redis has. The exception is overload: new calls
//! keep the backlog growing, and then each job gets one timeout.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Time;

/// With this many jobs waiting, a further one is refused.
const MAX_WAITING: usize = 1 << 20;

/// The longest wait in a burst, in timeouts.
const MAX_WAIT: u32 = 60;

/// A command costs far more than a key, both here and in Redis, so jobs that can be combined gather
/// for about this long. No timer is that fine. They wait for the next answer instead, once a batch
/// is in flight for each `GATHERING` of the round trip.
const GATHERING: Duration = Duration::from_micros(100);

/// However far away Redis is, jobs gather behind this many batches.
const MAX_BATCHES: u32 = 8;

const MAX_GATHERING: Duration = Duration::from_millis(1);

/// A number of jobs, and the bytes that they move.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Volume {
    pub(crate) jobs: usize,
    pub(crate) bytes: usize,
}

impl Volume {
    fn add(&mut self, bytes: usize) {
        self.jobs += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// Nothing is sent while this much is in flight.
    pub(crate) window: Volume,
    /// The most jobs that are sent as one batch.
    pub(crate) combined: usize,
    /// Calls that begin within this many timeouts of a backlog's start are part of its burst.
    /// With `None`, no job is given up while Redis answers.
    pub(crate) burst: Option<u32>,
    /// Whether jobs start in the order of their arrival. If not, every other batch of an old
    /// backlog is taken from its newest jobs, so that a burst does not hold up the calls after it.
    pub(crate) is_ordered: bool,
}

/// What the queue is told of a job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub(crate) bytes: usize,
    /// When the call that it serves began.
    pub(crate) began_at: Time,
    pub(crate) queued_at: Time,
}

/// A batch in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    volume: Volume,
    at: Time,
}

/// Why a job is given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expiry {
    Silence,
    Overload,
}

#[derive(Debug)]
pub(crate) struct Flow<T> {
    limits: Limits,
    timeout: Duration,
    waiting: VecDeque<(T, Ticket)>,
    in_flight: Volume,
    batches: u32,
    /// The shortest of late. Longer ones tell of queues, and not of distance.
    round_trip: Duration,
    backlog: Backlog,
    gathers_until: Option<Time>,
    takes_newest: bool,
}

/// What has happened since the queue was last empty.
#[derive(Debug)]
struct Backlog {
    burst_ends: Time,
    /// Both count from the end of the burst.
    arrived: Volume,
    sent: Volume,
    is_overload: bool,
}

impl Backlog {
    fn new(burst_ends: Time) -> Self {
        Self {
            burst_ends,
            arrived: Volume::default(),
            sent: Volume::default(),
            is_overload: false,
        }
    }
}

impl<T> Flow<T> {
    pub(crate) fn new(limits: Limits, timeout: Duration) -> Self {
        Self {
            limits,
            timeout,
            waiting: VecDeque::new(),
            in_flight: Volume::default(),
            batches: 0,
            round_trip: GATHERING * MAX_BATCHES,
            backlog: Backlog::new(Time::NEVER),
            gathers_until: None,
            takes_newest: false,
        }
    }

    /// Gives the job back if the queue is full.
    pub(crate) fn push(&mut self, job: T, ticket: Ticket) -> Result<(), T> {
        if self.waiting.len() >= MAX_WAITING {
            return Err(job);
        }
        if self.waiting.is_empty() {
            let ends = |burst| ticket.queued_at + self.timeout * burst;
            self.backlog = Backlog::new(self.limits.burst.map_or(Time::NEVER, ends));
            self.waiting.shrink_to(self.limits.window.jobs);
        }
        let (backlog, window) = (&mut self.backlog, self.limits.window);
        if ticket.began_at > backlog.burst_ends {
            backlog.arrived.add(ticket.bytes);
            backlog.is_overload |= backlog.arrived.jobs > backlog.sent.jobs + window.jobs
                || backlog.arrived.bytes > backlog.sent.bytes.saturating_add(window.bytes);
        }
        self.waiting.push_back((job, ticket));
        Ok(())
    }

    /// Whether no job waits to be sent.
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// How many jobs are waiting or in flight.
    pub(crate) fn jobs(&self) -> usize {
        self.waiting.len() + self.in_flight.jobs
    }

    /// When the job that has waited longest was queued.
    fn oldest(&self) -> Option<Time> {
        Some(self.waiting.front()?.1.queued_at)
    }

    /// The jobs to send now as one batch. It is owed to [`Flow::on_answered`] or [`Flow::on_ended`].
    pub(crate) fn poll_batch(&mut self, now: Time) -> Option<(Vec<(T, Ticket)>, Sent)> {
        let gathers_until = self.gathers_until.take();
        let oldest = self.oldest().filter(|_| self.has_room())?;
        let is_busy = self.batches > 0 && GATHERING * self.batches >= self.round_trip;
        if is_busy && self.waiting.len() < self.limits.combined {
            let until = gathers_until.unwrap_or(now + MAX_GATHERING);
            if now < until {
                self.gathers_until = Some(until);
                return None;
            }
        }
        let is_behind = oldest + self.timeout / 4 <= now;
        self.takes_newest = !self.takes_newest && is_behind && !self.limits.is_ordered;

        let mut batch = Vec::with_capacity(self.limits.combined.min(self.waiting.len()));
        let mut volume = Volume::default();
        while batch.len() < self.limits.combined
            && self.has_room()
            && let Some((job, ticket)) = match self.takes_newest {
                true => self.waiting.pop_back(),
                false => self.waiting.pop_front(),
            }
        {
            volume.add(ticket.bytes);
            self.in_flight.add(ticket.bytes);
            if now > self.backlog.burst_ends {
                self.backlog.sent.add(ticket.bytes);
            }
            batch.push((job, ticket));
        }
        self.batches += 1;
        Some((batch, Sent { volume, at: now }))
    }

    pub(crate) fn on_answered(&mut self, sent: Sent, now: Time) {
        let at_most = (self.round_trip + GATHERING / 100).min(GATHERING * MAX_BATCHES);
        self.round_trip = now.since(sent.at).min(at_most);
        self.on_ended(sent);
    }

    /// A batch has left the window, with or without an answer.
    pub(crate) fn on_ended(&mut self, Sent { volume, .. }: Sent) {
        self.batches -= 1;
        self.in_flight.jobs -= volume.jobs;
        self.in_flight.bytes = self.in_flight.bytes.saturating_sub(volume.bytes);
    }

    /// When [`Flow::poll_batch`] must be called again, even if nothing else happens.
    pub(crate) fn gathers_until(&self) -> Option<Time> {
        self.gathers_until.filter(|_| !self.waiting.is_empty())
    }

    /// When the oldest job is given up and why, if Redis sends nothing from `silent_since` on.
    pub(crate) fn next_expiry(&self, silent_since: Time) -> Option<(Time, Expiry)> {
        let queued_at = self.oldest()?;
        let by_silence = queued_at.max(silent_since) + self.timeout;
        let by_backlog = match self.limits.burst {
            None => Time::NEVER,
            Some(_) if self.backlog.is_overload => queued_at + self.timeout,
            Some(_) => queued_at + self.timeout * MAX_WAIT,
        };
        Some(match by_silence <= by_backlog {
            true => (by_silence, Expiry::Silence),
            false => (by_backlog, Expiry::Overload),
        })
    }

    /// Takes out the job that has waited longest.
    pub(crate) fn pop(&mut self) -> Option<T> {
        Some(self.waiting.pop_front()?.0)
    }

    fn has_room(&self) -> bool {
        let window = self.limits.window;
        self.in_flight.jobs < window.jobs && self.in_flight.bytes < window.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    fn flow(combined: usize) -> Flow<u64> {
        let limits = Limits {
            window: Volume {
                jobs: 8,
                bytes: 1000,
            },
            combined,
            burst: Some(2),
            is_ordered: false,
        };
        Flow::new(limits, Duration::from_millis(100))
    }

    fn push(flow: &mut Flow<u64>, jobs: std::ops::Range<u64>, bytes: usize, millis: u64) {
        let ticket = Ticket {
            bytes,
            began_at: at(millis),
            queued_at: at(millis),
        };
        jobs.for_each(|job| flow.push(job, ticket).unwrap());
    }

    fn sent(flow: &mut Flow<u64>, millis: u64) -> Vec<u64> {
        let batches = std::iter::from_fn(|| flow.poll_batch(at(millis)));
        let jobs = batches.flat_map(|(batch, _)| batch);
        jobs.map(|(job, _)| job).collect()
    }

    /// Has a lone job answered after so many microseconds.
    fn round_trip(flow: &mut Flow<u64>, micros: u64) {
        push(flow, 0..1, 1, 0);
        let (_, sent) = flow.poll_batch(at(0)).unwrap();
        flow.on_answered(sent, at(0) + Duration::from_micros(micros));
    }

    /// How many jobs are sent one by one, before the next one gathers.
    fn sent_alone(mut flow: Flow<u64>) -> usize {
        flow.limits.window.jobs = 100;
        let is_sent = |job: &u64| {
            push(&mut flow, *job..job + 1, 1, 0);
            !sent(&mut flow, 0).is_empty()
        };
        (0..100).take_while(is_sent).count()
    }

    #[test]
    fn the_further_redis_is_the_more_batches_are_in_flight() {
        for (micros, batches) in [(0, 1), (100, 1), (150, 2), (450, 5), (50_000, 8)] {
            let mut flow = flow(4);
            round_trip(&mut flow, micros);
            assert_eq!(sent_alone(flow), batches, "{micros} µs");
        }
    }

    #[test]
    fn only_many_slow_answers_count_as_distance() {
        for (slow, batches) in [(10, 1), (1000, 5)] {
            let mut flow = flow(4);
            round_trip(&mut flow, 50);
            (0..slow).for_each(|_| round_trip(&mut flow, 450));
            assert_eq!(sent_alone(flow), batches);
        }
    }

    #[test]
    fn the_window_bounds_jobs_and_bytes_but_passes_one_job_of_any_size() {
        for (bytes, count) in [(1, 8), (400, 3), (1 << 30, 1)] {
            let mut flow = flow(1);
            push(&mut flow, 0..20, bytes, 0);
            assert_eq!(sent(&mut flow, 0).len(), count);
            let volume = Volume { jobs: 1, bytes };
            flow.on_ended(Sent { volume, at: at(0) });
            assert_eq!(sent(&mut flow, 0).len(), 1);
        }
    }

    #[test]
    fn jobs_gather_for_a_moment_when_enough_batches_are_in_flight() {
        let mut flow = flow(4);
        round_trip(&mut flow, 200);
        for (job, expected) in [(0, &[0][..]), (1, &[1]), (2, &[]), (3, &[])] {
            push(&mut flow, job..job + 1, 1, 0);
            assert_eq!(sent(&mut flow, 0), expected);
        }
        assert_eq!(flow.gathers_until(), Some(at(1)));
        assert_eq!(sent(&mut flow, 1), [2, 3]);
    }

    #[test]
    fn no_timer_is_left_for_jobs_that_were_given_up_while_they_gathered() {
        let mut flow = flow(4);
        round_trip(&mut flow, 200);
        for job in 0..3 {
            push(&mut flow, job..job + 1, 1, 0);
            sent(&mut flow, 0);
        }
        assert_eq!((flow.gathers_until(), flow.pop()), (Some(at(1)), Some(2)));
        assert_eq!(flow.gathers_until(), None);
    }

    #[test]
    fn an_old_backlog_is_served_from_both_ends() {
        let mut flow = flow(1);
        push(&mut flow, 0..20, 250, 0);
        assert_eq!(sent(&mut flow, 50), [19, 0, 18, 1]);
    }

    #[test]
    fn a_burst_is_waited_out_only_while_redis_answers() {
        let mut flow = flow(1);
        push(&mut flow, 0..1000, 1, 0);
        let expiry = |silent_since| flow.next_expiry(at(silent_since));
        assert_eq!(expiry(0), Some((at(100), Expiry::Silence)));
        assert_eq!(expiry(3000), Some((at(3100), Expiry::Silence)));
        assert_eq!(expiry(7000), Some((at(6000), Expiry::Overload)));
    }

    #[test]
    fn a_backlog_that_keeps_growing_gives_each_job_one_timeout_until_it_is_gone() {
        let mut flow = flow(1);
        push(&mut flow, 0..1000, 1, 0);
        push(&mut flow, 0..9, 1, 300);
        assert_eq!(flow.next_expiry(at(300)), Some((at(100), Expiry::Overload)));
        while flow.pop().is_some() {}
        push(&mut flow, 0..1000, 1, 400);
        assert_eq!(flow.next_expiry(at(900)), Some((at(1000), Expiry::Silence)));
    }
}
