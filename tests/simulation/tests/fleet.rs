//! Whole runs, made from seeds.

use std::collections::BTreeSet;
use std::time::Duration;

use cache_layer_simulation::fleet::{self, Plan, Run};

/// The first short run that `shows` something. Which seed has it is chance, and changes with every
/// random number that the library draws.
fn find_run(seconds: u64, adjust: fn(Plan) -> Plan, shows: fn(&Run) -> bool) -> Run {
    let plans = Plan::small(Duration::from_secs(seconds)).take(10);
    let mut runs = plans.map(|plan| fleet::run(&adjust(plan)));
    runs.find(shows).expect("such a run")
}

#[test]
fn the_promises_hold_for_a_simulated_minute() {
    let mut checked = BTreeSet::new();
    for plan in Plan::small(Duration::from_secs(15)).take(4) {
        let run = fleet::run(&plan.audited());
        assert!(run.report.violations.is_empty(), "{run}");
        checked.extend(run.report.checked.into_keys());
    }
    assert!(
        checked.is_superset(&[1, 2, 3, 4, 5, 8, 9].into()),
        "{checked:?}"
    );
}

/// A run in which some invalidation comes late is not judged by this promise.
#[test]
fn the_audit_raises_no_false_alarm() {
    let run = find_run(10, Plan::audited, |run| {
        run.report.checked.contains_key(&10)
    });
    assert!(run.report.violations.is_empty(), "{run}");
}

#[test]
fn promise_8_is_seen_to_fail_without_dependencies() {
    let run = find_run(5, Plan::without_dependencies, |run| {
        !run.report.violations.is_empty()
    });
    assert!(
        run.report.violations.iter().all(|it| it.promise == 8),
        "{run}"
    );
}

#[test]
fn the_audit_is_seen_to_find_forgotten_invalidations() {
    let has_found = |run: &Run| run.report.violations.iter().any(|it| it.promise == 10);
    find_run(8, |plan| plan.audited().forgetful(), has_found);
}

#[test]
fn one_seed_gives_one_digest() {
    let plans = Vec::from_iter(Plan::small(Duration::from_secs(3)).take(2));
    let run_all = || Vec::from_iter(plans.iter().map(|plan| fleet::run(plan).digest));
    let digests = run_all();
    assert_eq!(run_all(), digests);
    assert_ne!(digests[0], digests[1]);
}
