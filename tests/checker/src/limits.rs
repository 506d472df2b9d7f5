//! What the rules must know of a run.

use std::ops::Range;

use crate::{Nanos, RowId};

/// The settings of a run, and the time that it is given for each thing.
#[derive(Clone, Debug)]
pub struct Limits {
    /// How exact its times are.
    pub timing: Timing,
    /// The stores' setting.
    pub timeout: Nanos,
    /// The stores' setting.
    pub lease: Nanos,
    /// The stores' setting.
    pub local_ttl: Nanos,
    /// The stores' `audit_grace`.
    pub grace: Nanos,
    /// For a message to arrive on a sound link.
    pub delivery: Nanos,
    /// From the end of a fault until a process has reconnected and delivered what it had queued.
    pub recovery: Nanos,
    /// For a silent Redis to count as down.
    pub detection: Nanos,
    /// For a call that meets no fault.
    pub call: Nanos,
    /// By which the record of an event may be late.
    pub lateness: Nanos,
    /// By which a failover may set the clock of Redis back.
    pub clock_step: Nanos,
    /// The most that one delay of a link adds to a round trip, if that can exceed a timeout.
    pub delay: Nanos,
    /// The guard that each process has.
    pub guard: GuardLimits,
    /// Rows that nothing invalidates.
    pub unwritten_rows: Range<RowId>,
    /// Rows that are cached with `local = true`.
    pub local_rows: Range<RowId>,
    /// Rows whose loads outlast a lease, so that their calls have no limit.
    pub slow_rows: Range<RowId>,
}

/// What clock a history was recorded on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// The processes share a machine. One that is slow or has Redis down shows that the machine is
    /// busy, which counts as a fault, and every fault counts for all processes.
    Real,
    /// Only planned faults and a lack of bandwidth excuse anything, and only where they were.
    Simulated,
}

/// A guard's settings, and what it covers.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct GuardLimits {
    pub rows: Range<RowId>,
    pub max_concurrent: u32,
    pub per_second: u32,
    pub burst: u32,
}
