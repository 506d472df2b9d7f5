//! Entries that expire before another process can read them.

use cache_layer::{Cache, Policy};
use cache_layer_simulation::{Network, simulate};

use crate::shop::*;

static RATES: Cache<u64, u64> = Cache::new("rate");

/// Six processes ask for one key without pause, over links with this latency.
fn check_longest_call(latency_millis: u64, ttl_millis: u64) {
    simulate(1, async |world| {
        let (db, mut processes) = (Db::new(1, millis(5)), Vec::new());
        for _ in 0..6 {
            processes.push(world.process(Network::new(latency_millis, 1000)).await);
        }
        let times = paced(300, 0..6000, |n| {
            let db = db.clone();
            timed(&processes[n as usize % 6], async move {
                let load = || async { Ok::<_, ()>(db.load(1).await.len() as u64) };
                (RATES.get_or_load(&1, Policy::new(millis(ttl_millis)), load)).await
            })
        });
        let (longest, round_trip) = (longest(&times.await), millis(2 * latency_millis));
        assert!(longest < 9 * round_trip, "a call took {longest:?}");
    });
}

#[test]
fn a_call_does_not_wait_for_one_load_after_another_that_it_finds_expired() {
    check_longest_call(100, 300);
}

#[test]
fn a_call_does_not_wait_for_one_load_after_another_that_it_finds_gone() {
    check_longest_call(100, 100);
}
