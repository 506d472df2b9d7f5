//! One process of the service under test.

use std::path::PathBuf;
use std::time::Duration;

use cache_layer::{Source, Store, refresh, with_status};
use cache_layer_checker::{
    Answer, Event, GuardLimits, Limits, Process, RowId, Timing, What, nanos,
};
use cache_layer_tests::Parent;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::clock::{now, since};
use crate::deployment::Topology;
use crate::origin::{self, Failure, GROUP, Origin, Row, origin};
use crate::origin::{PRICE_ROWS, PRICES, PRODUCT_ROWS, PRODUCTS, RATE_ROWS};
use crate::soak::{self, Usage};

const TIMEOUT: Duration = Duration::from_millis(250);
const LEASE: Duration = Duration::from_secs(1);
const LOCAL_TTL: Duration = Duration::from_secs(10);

/// Each caller makes a burst of calls and then pauses, which keeps a run to part of a core.
const CALLERS: u64 = 6;
const BURST: usize = 16;
const SWEEP: usize = 96;
const PAUSE: Duration = Duration::from_millis(20);

const TICK: Duration = Duration::from_millis(10);
/// A tick that is this late is recorded as a stall.
const STALL: Duration = Duration::from_millis(50);

/// What a busy machine is given for a message, a reconnection or a call.
const LEEWAY: Duration = Duration::from_secs(1);

pub(crate) const LIMITS: Limits = Limits {
    timing: Timing::Real,
    timeout: nanos(TIMEOUT),
    lease: nanos(LEASE),
    local_ttl: nanos(LOCAL_TTL),
    grace: 0,
    delivery: nanos(LEEWAY),
    recovery: nanos(LEEWAY),
    detection: 3 * nanos(TIMEOUT) + 2 * nanos(STALL),
    call: nanos(LEEWAY),
    lateness: nanos(STALL),
    clock_step: 0,
    delay: 0,
    guard: GuardLimits {
        rows: PRICE_ROWS,
        max_concurrent: origin::MAX_CONCURRENT,
        per_second: origin::LOADS_PER_SECOND,
        burst: origin::BURST,
    },
    unwritten_rows: RATE_ROWS,
    local_rows: 0..0,
    slow_rows: 0..0,
};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) process: Process,
    pub(crate) topology: Topology,
    pub(crate) urls: Vec<String>,
    pub(crate) origin: PathBuf,
    pub(crate) seed: u64,
    pub(crate) churns: bool,
}

/// The answer to each of the test's messages after the first.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) events: Vec<Event>,
    pub(crate) is_healthy: bool,
    pub(crate) usage: Usage,
}

pub(crate) async fn main(parent: Parent) {
    let setup: Setup = parent.recv().await;
    soak::find_link_runtime();
    Origin::open(&setup.origin, setup.process);
    let builder = Store::builder("shop")
        .timeout(TIMEOUT)
        .lease(LEASE)
        .local_ttl(LOCAL_TTL);
    let store = match setup.topology {
        Topology::Server => builder.redis(&setup.urls[0]),
        Topology::Sentinel => builder.redis_sentinel("main", &setup.urls),
        Topology::Cluster => builder.redis_cluster(&setup.urls),
    };
    let store = store.install().unwrap();

    let mut seeds = Rng::with_seed(setup.seed << 16 | u64::from(setup.process));
    let mut tasks = vec![tokio::spawn(watch(store.clone()))];
    tasks.extend((0..CALLERS).map(|_| tokio::spawn(call(seeds.fork()))));
    if setup.churns {
        tasks.extend((0..CALLERS).map(|_| tokio::spawn(soak::churn(seeds.fork()))));
    }
    loop {
        parent.recv::<()>().await;
        assert!(!tasks.iter().any(|task| task.is_finished()), "a panic");
        parent.send(Update {
            events: origin().take_events(),
            is_healthy: store.health().is_ok(),
            usage: Usage::of_this_process(),
        });
    }
}

/// Records what a busy machine does to this process, which no schedule planned.
async fn watch(store: Store) {
    loop {
        let (began, was_down) = (now(), store.health().is_err());
        sleep(TICK).await;
        let span = since(began);
        if span.length() > nanos(TICK + STALL) {
            origin().record(span, What::Stall);
        }
        if was_down || store.health().is_err() {
            origin().record(span, What::Down);
        }
    }
}

async fn call(mut rng: Rng) {
    loop {
        for _ in 0..BURST {
            match rng.u32(..1000) {
                0..5 => write(&mut rng).await,
                5..25 => read_batch(&mut rng).await,
                25..45 => read_impatiently(any_row(&mut rng)).await,
                _ => drop(read(any_row(&mut rng)).await),
            }
        }
        // Mostly local hits, which is where a missed invalidation would show.
        for _ in 0..SWEEP {
            read(rng.u16(GROUP..PRODUCT_ROWS.end)).await;
        }
        sleep(PAUSE).await;
    }
}

fn any_row(rng: &mut Rng) -> RowId {
    match rng.u32(..4) {
        0 => rng.u16(..GROUP),
        _ => rng.u16(..origin::ROWS),
    }
}

/// The first group is written often, for the races. The rest are written seldom, so that an old
/// value would stay for long enough to be seen.
fn product_to_write(rng: &mut Rng) -> RowId {
    match rng.u32(..4) {
        0 => rng.u16(PRODUCT_ROWS),
        _ => rng.u16(..GROUP),
    }
}

fn found(row: RowId, value: Option<Row>) -> Row {
    value.unwrap_or_else(|| Row(row, origin().last_absence(row)))
}

async fn get(row: RowId) -> Result<Row, Failure> {
    if PRODUCT_ROWS.contains(&row) {
        Ok(found(row, origin::product(row / GROUP, row).await))
    } else if PRICE_ROWS.contains(&row) {
        origin::price(row - PRICE_ROWS.start).await
    } else {
        Ok(origin::rate(row - RATE_ROWS.start).await)
    }
}

async fn read(row: RowId) -> Answer {
    let began = now();
    let (result, status) = with_status(get(row)).await;
    let is_stale = status.is_some_and(|status| status.source == Source::Stale);
    let answer = match result {
        Ok(Row(of, version)) if is_stale => Answer::Stale(of, version),
        Ok(Row(of, version)) => Answer::Fresh(of, version),
        Err(Failure::Origin(process, at)) => Answer::Failed(process, at),
        Err(Failure::Refused) => Answer::Refused,
    };
    origin().record(since(began), What::Read(row, answer));
    answer
}

async fn read_impatiently(row: RowId) {
    let began = now();
    if timeout(Duration::from_millis(1), read(row)).await.is_err() {
        origin().record(since(began), What::Read(row, Answer::Cancelled));
    }
}

async fn read_batch(rng: &mut Rng) {
    let group = product_to_write(rng) / GROUP;
    let rows: Vec<_> = (group * GROUP..(group + 1) * GROUP).collect();
    let began = now();
    let values = origin::products(group, rows.clone()).await;
    let span = since(began);
    for row in rows {
        let Row(of, version) = found(row, values.get(&row).copied());
        origin().record(span, What::Read(row, Answer::Fresh(of, version)));
    }
}

/// Commits, tells the cache in one of the ways there are, and reads the row back.
async fn write(rng: &mut Rng) {
    let way = rng.u32(..1000);
    let row = match way {
        0..50 => rng.u16(PRICE_ROWS),
        _ => product_to_write(rng),
    };
    let group = row / GROUP;
    let rows = match way {
        50 => PRODUCT_ROWS,
        51..150 => group * GROUP..(group + 1) * GROUP,
        _ => row..row + 1,
    };
    let versions: Vec<_> = rows.map(|row| (row, origin().commit(row))).collect();

    let began = now();
    let is_ok = match way {
        0..50 => PRICES.invalidate(&(row - PRICE_ROWS.start)).await.is_ok(),
        50 => PRODUCTS.clear().await.is_ok(),
        51..150 => (Store::current().invalidate_tag(origin::tag(group)).await).is_ok(),
        150..350 => refresh(get(row)).await.is_ok(),
        _ => PRODUCTS.invalidate(&row).await.is_ok(),
    };
    let span = since(began);
    for (row, version) in versions {
        origin().record(span, What::Write(row, version, is_ok));
    }
    read(row).await;
}
