use std::time::Duration;

use cache_layer::{Breaker, Clients, ErrorKind, Guard, Rate, Store};

use crate::support::*;

#[test]
fn a_bad_setting_is_named() {
    let breaker = |change: fn(Breaker) -> Breaker| db().breaker(change(Breaker::new()));
    let guards = [
        ("name", Guard::builder("")),
        ("max_concurrent", db().max_concurrent(0)),
        ("max_wait", db().max_wait(Duration::MAX)),
        ("timeout", db().timeout(Duration::ZERO)),
        ("timeout", db().timeout(Duration::MAX)),
        ("rate_limit", db().rate_limit(Rate::per_second(0))),
        ("rate_limit", db().rate_limit(Rate::per_second(1).burst(0))),
        (
            "rate_limit",
            db().rate_limit(Rate::per_minute(1).burst(u32::MAX)),
        ),
        ("failure_ratio", breaker(|b| b.failure_ratio(0.0))),
        ("failure_ratio", breaker(|b| b.failure_ratio(50.0))),
        ("failure_ratio", breaker(|b| b.failure_ratio(f64::NAN))),
        ("slow_calls", breaker(|b| b.slow_calls(secs(1), -1.0))),
        ("slow_calls", breaker(|b| b.slow_calls(Duration::MAX, 0.5))),
        ("min_calls", breaker(|b| b.min_calls(0))),
        ("window", breaker(|b| b.window(19))),
        ("window", breaker(|b| b.window(u32::MAX))),
        ("probes", breaker(|b| b.probes(0))),
        ("open_for", breaker(|b| b.open_for(Duration::MAX))),
        ("recovery", breaker(|b| b.recovery(Duration::MAX))),
    ];
    let clients = Clients::<u64>::builder;
    let misses = Rate::per_second(1);
    let tables = [
        ("capacity", clients().capacity(0)),
        ("rate_limit", clients().rate_limit(Rate::per_second(0))),
        (
            "block_on_misses",
            clients().block_on_misses(misses, Duration::MAX),
        ),
    ];
    let guards = guards.map(|(setting, guard)| (setting, guard.build().unwrap_err()));
    let tables = tables.map(|(setting, table)| (setting, table.build().unwrap_err()));
    for (setting, error) in guards.into_iter().chain(tables) {
        assert!(
            error.to_string().contains(&format!("`{setting}`")),
            "{error}"
        );
    }
}

#[test]
fn a_bad_setting_names_its_guard() {
    let search = || Guard::builder("search");
    let unlimited = search().build().unwrap();
    let errors = [
        search().max_concurrent(0).build().unwrap_err(),
        search()
            .breaker(Breaker::new().probes(0))
            .build()
            .unwrap_err(),
        search()
            .rate_limit(Rate::per_second(0))
            .build()
            .unwrap_err(),
        Store::current()
            .share_rate_limit(&unlimited, 2)
            .unwrap_err(),
    ];
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Settings);
        assert!(error.to_string().starts_with("guard `search`: "), "{error}");
    }
}

#[tokio::test]
async fn the_largest_limits_work() {
    let guard = db().max_concurrent(usize::MAX).max_queued(usize::MAX);
    let guard = guard
        .rate_limit(Rate::per_second(u32::MAX))
        .build()
        .unwrap();
    assert_eq!(admitted_of(&guard, 100).await, 100);

    let clients = Clients::<u64>::builder()
        .capacity(usize::MAX)
        .build()
        .unwrap();
    clients.block(&1, Duration::MAX).unwrap();
    assert!(clients.is_blocked(&1));
}
