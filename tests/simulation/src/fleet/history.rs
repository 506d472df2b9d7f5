//! Records what happens.

use cache_layer_checker::{Episode, Event, Nanos, Process, Span, What, nanos};
use parking_lot::Mutex;
use tokio::time::Instant;

/// What the fleet did, and how many calls into the library that took.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) events: Vec<Event>,
    pub(super) reads: u64,
    pub(super) writes: u64,
}

pub(super) struct History {
    began: Instant,
    last_time: Mutex<Nanos>,
    pub(super) log: Mutex<Log>,
    pub(super) episodes: Mutex<Vec<Episode>>,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            last_time: Mutex::default(),
            log: Mutex::default(),
            episodes: Mutex::default(),
        }
    }

    pub(super) fn time_of(&self, instant: Instant) -> Nanos {
        nanos(instant - self.began)
    }

    /// Never gives one time twice, so that the events of one tick keep their order.
    pub(super) fn now(&self) -> Nanos {
        let mut last = self.last_time.lock();
        *last = self.time_of(Instant::now()).max(*last + 1);
        *last
    }

    pub(super) fn since(&self, start: Nanos) -> Span {
        Span(start, self.now())
    }

    pub(super) fn record(&self, process: Process, span: Span, what: What) {
        self.log.lock().events.push(Event(process, span, what));
    }

    /// Only what is recorded here counts as an operation, so each one is judged.
    pub(super) fn record_call(
        &self,
        process: Process,
        span: Span,
        rows: impl IntoIterator<Item = What>,
    ) {
        let log = &mut *self.log.lock();
        (log.events).extend(rows.into_iter().map(|what| Event(process, span, what)));
        match log.events.last() {
            Some(Event(.., What::Write(..))) => log.writes += 1,
            _ => log.reads += 1,
        }
    }
}
