//! What a history is made of.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Nanoseconds on a clock that all processes share.
pub type Nanos = u64;

/// A duration in the unit of a history.
pub const fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos() as Nanos
}

/// A row of the origin. Rows of different tables have the same keys in different caches.
pub type RowId = u16;

/// Numbers a process. One that replaces a killed one has a new number.
pub type Process = u16;

/// A start and an end.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span(pub Nanos, pub Nanos);

impl Span {
    /// How long it lasts.
    pub fn length(self) -> Nanos {
        self.1 - self.0
    }

    /// Whether they have a moment in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }

    /// The same span, begun earlier.
    pub(crate) fn and_before(self, time: Nanos) -> Self {
        Self(self.0.saturating_sub(time), self.1)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (self.0 as f64 / 1e9, self.1 as f64 / 1e9);
        write!(f, "{start:.3}..{end:.3} s")
    }
}

/// Where, when and what.
#[derive(Clone, Copy, Debug, Hash, Serialize, Deserialize)]
pub struct Event(pub Process, pub Span, pub What);

/// What happened in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum What {
    /// A cached call, or one key of a batch.
    Read(RowId, Answer),
    /// A row as a call found it in an entry that was built on it.
    Input(RowId, Answer),
    /// A call gave an entry that was built on a stale copy.
    BuiltOnStale {
        /// When the copy was read.
        built_at: Nanos,
        /// Whether the call's status said so.
        is_labelled: bool,
        /// Whether the entry that read the copy is inside this one.
        is_outer: bool,
    },
    /// An invalidation, a refresh or a `set`, begun after this version was committed, and whether
    /// it returned `Ok`.
    Write(RowId, u32, bool),
    /// A call to the origin, and whether it failed.
    Load(RowId, bool),
    /// A load began although this process and Redis both held the same fresh copy, whose own load
    /// began at this time.
    Reload(RowId, Nanos),
    /// A guarded load, in any process, left nothing for the processes that waited for it.
    Refusal(RowId),
    /// A call to the origin that only compares.
    Audit(RowId),
    /// The audit reported a missed invalidation, at some time in the span.
    Alarm,
    /// The process got no time on a core.
    Stall,
    /// `Store::health` gave an error.
    Down,
    /// The process's link had more to carry than its bandwidth allows.
    Congested,
}

impl What {
    pub(crate) fn row(self) -> Option<RowId> {
        match self {
            Self::Read(row, _) | Self::Input(row, _) | Self::Write(row, ..) => Some(row),
            Self::Load(row, _) | Self::Reload(row, _) | Self::Audit(row) | Self::Refusal(row) => {
                Some(row)
            }
            Self::BuiltOnStale { .. }
            | Self::Stall
            | Self::Down
            | Self::Congested
            | Self::Alarm => None,
        }
    }
}

/// How a read ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    /// The row that the value was of, and its version.
    Fresh(RowId, u32),
    /// The same, for a value that was labelled stale.
    Stale(RowId, u32),
    /// A row that has always existed was reported absent.
    Denied,
    /// The origin's error, with the process that got it and when.
    Failed(Process, Nanos),
    /// By a guard.
    Refused,
    /// By the caller.
    Cancelled,
}

/// What a schedule can do to a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Fault {
    KillProcess,
    /// A process serves before it has connected.
    StartProcess,
    FreezeProcess,
    /// Closes every client's connections of one kind at a master.
    Disconnect,
    Flush,
    Evict,
    KillMaster,
    FreezeMaster,
    RestartEmpty,
    CutLink,
    StallLink,
    /// Connections fall silent for good, and new ones work.
    HalfOpenLink,
    /// Commands run, but their replies are held.
    StallReplies,
    /// Messages are held, with no sign of that.
    StallMessages,
    /// Messages vanish, with no sign of that.
    LoseMessages,
    DelayLink,
    PlannedFailover,
    /// The master dies with acknowledged writes that its replica never got.
    LossyFailover,
    MoveSlots,
}

impl Fault {
    /// Whether Redis may have lost any key, however old.
    pub fn loses_data(self) -> bool {
        matches!(self, Self::Flush | Self::Evict | Self::RestartEmpty)
    }
}

/// One fault, from its start until it is repaired.
#[derive(Clone, Debug, Hash)]
pub struct Episode {
    /// What was done.
    pub fault: Fault,
    /// For a lossy failover, this begins with the first write that is lost.
    pub span: Span,
    /// The process that it was aimed at, unless it is a fault of Redis.
    pub victim: Option<Process>,
    /// When the victim could get no reply at all.
    pub silence: Option<Span>,
}

impl Episode {
    pub(crate) fn hits(&self, process: Process) -> bool {
        self.victim.is_none_or(|victim| victim == process)
    }
}
