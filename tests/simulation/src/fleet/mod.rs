//! A whole run made from a seed: a fleet, its calls and its faults, judged by the history checker.

mod baskets;
mod faults;
mod history;
mod origin;
mod plan;
mod tables;
mod totals;
mod workload;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::mem::take;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cache_layer::observe::Counts;
use cache_layer_checker::{self as checker, Episode, Report, RowId, Span, What};
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::history::{History, Log};
use self::origin::Db;
use self::plan::CONGESTION;
pub use self::plan::Plan;
pub use self::totals::Totals;
use self::workload::Client;
use crate::{Network, Process, World, simulate};

/// After the last call begins: time for every fault, and then every call, to end.
const AFTERMATH: Duration = Duration::from_secs(8);

const HEALTH_INTERVAL: Duration = Duration::from_millis(100);

/// What the tasks of a run share.
struct Fleet {
    plan: Plan,
    world: World,
    history: History,
    ends: Instant,
    /// Every process that was ever started, by its number.
    processes: Mutex<Vec<Process>>,
    /// The number of the process that is alive in each place.
    places: Mutex<BTreeMap<usize, checker::Process>>,
    /// By place.
    clients: Mutex<BTreeMap<usize, Weak<Client>>>,
    /// Held by the failover in progress.
    replica: tokio::sync::Mutex<()>,
    /// The origin's rows.
    versions: Mutex<BTreeMap<RowId, u32>>,
    stock_lock: tokio::sync::Mutex<()>,
    row_padding: Arc<str>,
    article_padding: Arc<str>,
}

impl Fleet {
    fn new(plan: &Plan, world: World) -> Self {
        Self {
            plan: plan.clone(),
            world,
            history: History::new(),
            ends: Instant::now() + plan.length,
            processes: Mutex::default(),
            places: Mutex::default(),
            clients: Mutex::default(),
            replica: tokio::sync::Mutex::default(),
            versions: Mutex::default(),
            stock_lock: tokio::sync::Mutex::default(),
            row_padding: "r".repeat(plan.row_bytes).into(),
            article_padding: "a".repeat(plan.article_bytes).into(),
        }
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.ends
    }

    fn process_at(&self, place: usize) -> (checker::Process, Process) {
        let number = self.places.lock()[&place];
        (number, self.processes.lock()[usize::from(number)].clone())
    }

    fn start_process(&self, place: usize) -> checker::Process {
        let slowest = self.plan.network;
        let latency = self.world.rng().u64(..=slowest.latency.as_millis() as u64);
        let network = Network::new(latency, slowest.megabits_per_second);
        let mut processes = self.processes.lock();
        let number = processes.len() as checker::Process;
        processes.push(self.world.start(network, self.plan.settings(place)));
        self.places.lock().insert(place, number);
        number
    }

    fn start_calls(self: &Arc<Self>, place: usize) {
        let (number, process) = self.process_at(place);
        Client::start(Db::connect(self.clone(), number), &process, place);
    }

    /// A refused load never reaches the origin, and its caller may be given a stale copy or be no
    /// caller at all. So only Redis sees every one that others waited for.
    fn record_refusals(&self) {
        for (at, path) in self.world.redis.fruitless() {
            if let Some(Ok(key)) = path.strip_prefix("price:").map(str::parse) {
                let (at, row) = (self.history.time_of(at), tables::Table::Prices.row(key));
                self.history.record(0, Span(at, at), What::Refusal(row));
            }
        }
    }

    /// Gives what each cache of each process has counted.
    async fn run(self: &Arc<Self>) -> Vec<Counts> {
        let (bystanders, reading_runs) = self.plan.bystanders();
        self.world.redis.add_bystanders("shop:#events", bystanders);
        self.world.redis.add_bystanders("shop:#runs", reading_runs);
        if self.plan.lacks_time_in_scripts() {
            self.world.redis.refuse_time_in_scripts();
        }
        let places = 0..usize::from(self.plan.processes);
        for place in places.clone() {
            self.start_process(place);
        }
        for place in places.clone() {
            self.process_at(place).1.store.ready().await;
        }
        places.clone().for_each(|place| self.start_calls(place));
        self.world.spawn(faults::cause_faults(self.clone()));

        while Instant::now() < self.ends + AFTERMATH {
            sleep(HEALTH_INTERVAL).await;
            for (number, process) in places.clone().map(|place| self.process_at(place)) {
                if process.store.health().is_err() {
                    let now = self.history.now();
                    self.history.record(number, Span(now, now), What::Down);
                }
            }
        }
        self.record_refusals();
        let mut counts = Vec::new();
        for (process, number) in self.processes.lock().iter().zip(0..) {
            let (caches, now) = (process.store.snapshot().caches, self.history.now());
            for _ in 0..caches.iter().map(|it| it.total.missed_invalidations).sum() {
                self.history.record(number, Span(0, now), What::Alarm);
            }
            counts.extend(caches.into_iter().map(|it| it.total));
            for full in process.link.saturated() {
                if full.end - full.start >= CONGESTION {
                    let [start, end] = [full.start, full.end].map(|at| self.history.time_of(at));
                    (self.history).record(number, Span(start, end), What::Congested);
                }
            }
        }
        counts
    }
}

/// Runs a plan, and checks its history.
pub fn run(plan: &Plan) -> Run {
    simulate(plan.seed, async |world| {
        let fleet = Arc::new(Fleet::new(plan, world));
        let counts = fleet.run().await;
        let log = take(&mut *fleet.history.log.lock());
        let episodes = take(&mut *fleet.history.episodes.lock());

        let mut digest = FixedState::with_seed(plan.seed).build_hasher();
        (&log.events, &episodes, fleet.world.redis.commands()).hash(&mut digest);
        for process in take(&mut *fleet.processes.lock()) {
            process.link.traffic().hash(&mut digest);
        }
        Run {
            plan: plan.clone(),
            report: checker::check(&log.events, &episodes, &plan.limits()),
            digest: digest.finish(),
            counts,
            log,
            episodes,
        }
    })
}

/// What came of one seed. It prints as its plan, its checks, and the history of its first
/// violation.
#[derive(Debug)]
pub struct Run {
    /// The checker's verdict.
    pub report: Report,
    /// Of every event and fault with its time, and of the counts of commands and bytes.
    pub digest: u64,
    plan: Plan,
    counts: Vec<Counts>,
    log: Log,
    episodes: Vec<Episode>,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.plan, self.report)?;
        if let Some(first) = self.report.violations.first() {
            let history = first.history(&self.log.events, &self.episodes);
            write!(f, "before the first, {:?}:\n{history}", first.event)?;
        }
        Ok(())
    }
}
