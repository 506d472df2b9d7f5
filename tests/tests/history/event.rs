//! What a history is made of.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Microseconds on the machine's monotonic clock, which all its processes share.
pub(crate) type Micros = u64;

pub(crate) const fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

pub(crate) fn now() -> Micros {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as Micros * 1_000_000 + time.tv_nsec as Micros / 1000
}

/// A row of the origin. Rows of different tables have the same keys in different caches.
pub(crate) type RowId = u8;

/// Numbers a process. One that replaces a killed one has a new number.
pub(crate) type Process = u16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span(pub(crate) Micros, pub(crate) Micros);

impl Span {
    pub(crate) fn since(start: Micros) -> Self {
        Self(start, now())
    }

    pub(crate) fn length(self) -> Micros {
        self.1 - self.0
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Event(pub(crate) Process, pub(crate) Span, pub(crate) What);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum What {
    /// A cached call, or one key of a batch.
    Read(RowId, Answer),
    /// An invalidation or a refresh, begun after this version was committed, and whether it
    /// returned `Ok`.
    Write(RowId, u32, bool),
    /// A call to the origin, and whether it failed.
    Load(RowId, bool),
    /// The process got no time on a core.
    Stall,
    /// `Store::health` gave an error.
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Answer {
    /// The row that the value was of, and its version.
    Fresh(RowId, u32),
    Stale(RowId, u32),
    /// The origin's error, with the process that got it and when.
    Failed(Process, Micros),
    Refused,
    Cancelled,
}
