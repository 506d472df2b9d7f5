//! Everything that a seed chooses before its run begins.

use std::convert::Infallible;
use std::fmt;
use std::future::ready;
use std::time::Duration;

use cache_layer::{Credentials, Store, StoreBuilder};
use cache_layer_checker::{Fault, Limits, Timing, nanos};
use fastrand::Rng;

use super::faults::{PROCESS_FAULTS, REDIS_FAULTS};
use super::tables::{self, Table};
use crate::Network;

const TIMEOUT: Duration = Duration::from_millis(250);

const GRACE: Duration = Duration::from_secs(6);

/// Of an ordinary row.
pub(super) const MAX_LOAD_TIME: Duration = Duration::from_millis(40);

/// The most by which a failover moves the clock of Redis, either way.
pub(super) const CLOCK_STEP: Duration = Duration::from_secs(2);

/// The most that a fault adds to the latency of a link, each way.
pub(super) const MAX_DELAY: Duration = Duration::from_millis(250);

/// A link that is full for less time than this does not count as congested.
pub(super) const CONGESTION: Duration = Duration::from_millis(10);

/// The articles that one process holds, and that all hold together. These bound a run's real time.
const MAX_PROCESS_BYTES: u64 = 24 << 20;
const MAX_FLEET_BYTES: u64 = 64 << 20;

/// The shape of one run.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) seed: u64,
    pub(super) length: Duration,
    pub(super) processes: u16,
    /// The slowest link. A process may be nearer.
    pub(super) network: Network,
    lease: Duration,
    local_ttl: Duration,
    /// Of all processes together.
    pub(super) calls_per_second: u64,
    /// Of all processes together, and besides those calls.
    pub(super) hot_reads_per_second: u64,
    /// One call in this many writes.
    pub(super) calls_per_write: u64,
    /// Each is here as often as its share of the calls.
    pub(super) tables: Vec<Table>,
    pub(super) row_bytes: usize,
    pub(super) article_bytes: usize,
    pub(super) articles: u16,
    pub(super) faults: Vec<Fault>,
    pub(super) fault_interval: Duration,
    pub(super) has_dependencies: bool,
    /// The share of confirmations that are audited.
    audit: f64,
    pub(super) forgets_writes: bool,
}

/// Each order of magnitude is as likely as another. Integers keep it the same on every platform.
pub(super) fn spread(rng: &mut Rng, least: u64, most: u64) -> u64 {
    let floor = least << rng.u32(..=(most / least).ilog2());
    rng.u64(floor..=most.min(2 * floor - 1))
}

/// The same, but each order of magnitude is less likely than the one below it.
fn mostly_small(rng: &mut Rng, least: u64, most: u64) -> u64 {
    spread(rng, least, most).min(spread(rng, least, most))
}

impl Plan {
    /// Each seed leaves out some faults and tables, so that the rest meet more often. Most runs are
    /// small, since many small ones find more than a few large ones in the same time.
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let processes = match rng.u8(..4) {
            0 => spread(rng, 1, 200),
            _ => spread(rng, 2, 8),
        };
        // A large fleet is costly even when idle, so its calls come in a shorter time.
        let seconds = spread(rng, 5, 39).min(5 + 600 / processes);
        let calls = mostly_small(rng, 300, 9599);
        let bytes = MAX_PROCESS_BYTES.min(MAX_FLEET_BYTES / processes);
        let (bytes, article_bytes) = match rng.u8(..8) {
            0 => (bytes, spread(rng, bytes / 32, bytes / 4)),
            1..4 => (bytes / 8, spread(rng, 10_000, bytes / 32)),
            _ => (bytes, spread(rng, 1, 10_000)),
        };
        let mut tables = vec![Table::Products];
        for table in Table::ALL {
            tables.extend(vec![table; [0, 1, 2, 8][rng.usize(..4)]]);
        }
        let mut faults = [REDIS_FAULTS, PROCESS_FAULTS].concat();
        rng.shuffle(&mut faults);
        faults.truncate(spread(rng, 1, faults.len() as u64) as usize + 1);
        Self {
            seed,
            length: Duration::from_secs(seconds),
            processes: processes as u16,
            network: Network::new(spread(rng, 1, 16) - 1, spread(rng, 10, 10_000) as u32),
            lease: Duration::from_secs(rng.u64(1..=3)),
            local_ttl: Duration::from_secs(spread(rng, 4, 60)),
            calls_per_second: calls / seconds,
            calls_per_write: spread(rng, 5, 159),
            tables,
            row_bytes: spread(rng, 1, 8000) as usize,
            article_bytes: article_bytes as usize,
            articles: (bytes / article_bytes).min(300) as u16,
            faults,
            fault_interval: Duration::from_millis(seconds * spread(rng, 25, 399)),
            has_dependencies: true,
            audit: [0.0, 0.0, 0.1, 1.0][rng.usize(..4)],
            hot_reads_per_second: spread(rng, 40_000, 319_999) / seconds,
            forgets_writes: false,
        }
    }

    /// Has the calls go on for this long.
    #[must_use]
    pub fn lasting(self, length: Duration) -> Self {
        Self { length, ..self }
    }

    /// The plans of successive seeds that are quick to run.
    pub fn small(length: Duration) -> impl Iterator<Item = Self> {
        let plans = (1..).map(move |seed| Self::new(seed).lasting(length));
        let plans = plans.map(|plan| Self {
            hot_reads_per_second: 500,
            ..plan
        });
        plans.filter(|plan| {
            (2..=8).contains(&plan.processes)
                && (100..=400).contains(&plan.calls_per_second)
                && plan.article_bytes <= 10_000
        })
    }

    /// Has the nested calls opt out of dependencies, which must break promise 8.
    #[must_use]
    pub fn without_dependencies(mut self) -> Self {
        self.has_dependencies = false;
        self.tables.push(Table::Baskets);
        self
    }

    /// Audits every confirmation.
    #[must_use]
    pub fn audited(self) -> Self {
        let (audit, local_ttl) = (1.0, Duration::from_secs(4));
        Self {
            audit,
            local_ttl,
            ..self
        }
    }

    /// Has writes of members not tell the cache, which the audit must find.
    #[must_use]
    pub fn forgetful(mut self) -> Self {
        (self.forgets_writes, self.calls_per_write) = (true, 10);
        self.tables.push(Table::Members);
        self
    }

    /// The tables that it reads, and the extremes that it has.
    pub(super) fn features(&self) -> impl Iterator<Item = String> {
        let has_articles = self.tables.contains(&Table::Articles);
        let extremes = [
            (self.processes >= 100, "100 processes or more"),
            (
                has_articles && self.article_bytes >= 1 << 20,
                "1 MiB or more",
            ),
            (self.bystanders().0 > 0, "paced invalidations"),
            (self.network.megabits_per_second < 100, "under 100 Mbit/s"),
        ];
        let extremes = extremes.into_iter().filter(|(has, _)| *has);
        let tables = self.tables.iter().map(|table| format!("{table:?}"));
        tables.chain(extremes.map(|(_, name)| name.to_owned()))
    }

    /// The further subscribers that Redis counts, and how many of them can read runs.
    pub(super) fn bystanders(&self) -> (usize, usize) {
        match self.seed % 7 {
            5 => (1000, 999),
            6 => (1000, 1000),
            _ => (0, 0),
        }
    }

    pub(super) fn lacks_time_in_scripts(&self) -> bool {
        self.seed.is_multiple_of(4)
    }

    pub(super) fn settings(&self, place: usize) -> StoreBuilder {
        let mut builder = Store::builder("shop")
            .timeout(TIMEOUT)
            .audit(self.audit)
            .audit_grace(GRACE);
        if self.seed.is_multiple_of(5) {
            let token = Credentials::new("default", "token").expires_in(Duration::from_secs(4));
            builder =
                builder.credentials_provider(move || ready(Ok::<_, Infallible>(token.clone())));
        }
        // In few runs, since the padding compresses to nothing and then fills no link.
        if self.seed % 4 == 3 && place.is_multiple_of(2) {
            builder = builder.compress_above(100);
        }
        builder.lease(self.lease).local_ttl(self.local_ttl)
    }

    pub(super) fn limits(&self) -> Limits {
        let (second, tick) = (Duration::from_secs(1), Duration::from_millis(1));
        let round_trip = 2 * (self.network.latency + tick);
        Limits {
            timing: Timing::Simulated,
            timeout: nanos(TIMEOUT),
            lease: nanos(self.lease),
            local_ttl: nanos(self.local_ttl),
            delivery: nanos(self.network.latency + CONGESTION + tick),
            // The longest pause between attempts to connect is half a second.
            recovery: nanos(second + 12 * round_trip),
            // The wait for the next heartbeat, and for its answer.
            detection: nanos(2 * second + 2 * round_trip),
            // Those ahead of a call may be cancelled, fenced or refused, each after a load's time.
            call: nanos(6 * (MAX_LOAD_TIME + 3 * round_trip)),
            lateness: nanos(2 * tick),
            clock_step: nanos(CLOCK_STEP),
            delay: nanos(2 * MAX_DELAY),
            grace: nanos(GRACE),
            guard: tables::GUARD,
            unwritten_rows: Table::Rates.rows().start..Table::Articles.rows().end,
            local_rows: Table::Sessions.rows(),
            slow_rows: Table::Reports.rows(),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "seed {}: {} processes for {:?}, {:?} from Redis at {} Mbit/s, lease {:?}, \
             local_ttl {:?}, {} calls and {} hot reads a second, \
             rows of {} bytes, {} articles of {} bytes, audit {}",
            self.seed,
            self.processes,
            self.length,
            self.network.latency,
            self.network.megabits_per_second,
            self.lease,
            self.local_ttl,
            self.calls_per_second,
            self.hot_reads_per_second,
            self.row_bytes,
            self.articles,
            self.article_bytes,
            self.audit,
        )
    }
}
