//! Many keys go missing at once.

use std::time::Duration;

use super::{THREE_WAYS, millis, requests, secs, with_long_tail};
use crate::database::Speed;
use crate::plan::{Check, Event, Plan, Results};
use crate::report::grouped;
use crate::settings::{Limits, Options, Settings};
use crate::worker::Pace;

const KEYS: u32 = 5000;

pub(super) const SMALL_DATABASE: Speed = Speed {
    latency: millis(20),
    capacity: Some(500),
};

/// Three of these stay under what [`SMALL_DATABASE`] can take.
pub(super) const GUARD: Limits = Limits {
    rate: 140,
    burst: 15,
    concurrent: 10,
    max_wait: millis(100),
    timeout: millis(250),
    open_for: secs(2),
    recovery: secs(2),
};

pub(super) fn expiry(rate: u32) -> Plan {
    const TTL: Duration = secs(10);
    Plan {
        name: "expiry",
        story: format!(
            "{} products are warmed together for {TTL:?}, and read in turn {} times a second.",
            grouped(KEYS),
            grouped(rate),
        ),
        ways: THREE_WAYS,
        settings: Settings {
            ttl: TTL,
            options: Options {
                jitter: secs(10),
                ..Options::default()
            },
            ..Settings::new(KEYS, KEYS)
        },
        speed: Speed {
            latency: millis(5),
            capacity: None,
        },
        ids: requests(rate, secs(21), |index, _| 1 + index % KEYS),
        pace: Pace::Open {
            per_second: rate.into(),
        },
        events: Vec::new(),
        judge: Box::new(|results| {
            let fifth = (results.cache_aside().database.peak_rate() / 5) as f64;
            vec![peak_rate(results, fifth)]
        }),
    }
}

pub(super) fn flush(rate: u32) -> Plan {
    const AT: Duration = secs(3);
    const LENGTH: Duration = secs(34);
    let (ids, products) = with_long_tail(rate, LENGTH, KEYS, 10);
    Plan {
        name: "flush",
        story: format!(
            "Of {} requests a second, 90% are for {} warm products and the rest for products not \
             seen before. After {AT:?} every cache is emptied.",
            grouped(rate),
            grouped(KEYS),
        ),
        ways: THREE_WAYS,
        settings: Settings {
            options: Options {
                guard: Some(GUARD),
                ..Options::default()
            },
            ..Settings::new(products, KEYS)
        },
        speed: SMALL_DATABASE,
        ids,
        pace: Pace::Open {
            per_second: rate.into(),
        },
        events: vec![(AT, Event::EmptyEveryCache)],
        judge: Box::new(|results| {
            let mut checks = within_the_guards(results);
            checks.push(results.at_most("seconds until 85% hits", 30.0, |way| {
                let time = (way.timeline).recovery(AT, LENGTH, |second| second.hit_ratio() >= 0.85);
                time.map(|time| time.as_secs_f64())
            }));
            checks
        }),
    }
}

pub(super) fn redis_down(rate: u32) -> Plan {
    const WARM: u32 = 1000;
    let (ids, products) = with_long_tail(rate, secs(22), WARM, 5);
    Plan {
        name: "redis-down",
        story: format!(
            "Of {} requests a second, 95% are for {} warm products and the rest for products not \
             seen before. Redis is dead from 2s to 8s and frozen from 12s to 17s, and comes back \
             empty each time.",
            grouped(rate),
            grouped(WARM),
        ),
        ways: THREE_WAYS,
        settings: Settings {
            options: Options {
                guard: Some(GUARD),
                // Shortened as the outages are, so that copies come due while Redis is away.
                local_ttl: Some(secs(8)),
                ..Options::default()
            },
            ..Settings::new(products, WARM)
        },
        speed: SMALL_DATABASE,
        ids,
        pace: Pace::Open {
            per_second: rate.into(),
        },
        events: vec![
            (secs(2), Event::KillRedis),
            (secs(8), Event::RestartRedisEmpty),
            (secs(12), Event::FreezeRedis),
            (secs(17), Event::RestartRedisEmpty),
        ],
        judge: Box::new(|results| {
            let mut checks = within_the_guards(results);
            checks.push(no_warm_errors(results));
            checks
        }),
    }
}

pub(super) fn no_warm_errors(results: &Results) -> Check {
    results.at_most("errors for warm products", 0.0, |way| {
        way.total.warm_errors as f64
    })
}

fn within_the_guards(results: &Results) -> Vec<Check> {
    let processes = results.processes as f64;
    let at_once = processes * GUARD.concurrent as f64;
    // A guard counts a query when it admits it, and the database when it arrives. So a second at
    // the database can also hold the queries that were on their way when it began.
    let a_second = processes * f64::from(GUARD.burst + GUARD.rate) + at_once;
    let concurrency = results.at_most("peak concurrency", at_once, |way| {
        way.database.peak_concurrency as f64
    });
    vec![peak_rate(results, a_second), concurrency]
}

fn peak_rate(results: &Results, limit: f64) -> Check {
    results.at_most("peak queries a second", limit, |way| {
        way.database.peak_rate() as f64
    })
}
