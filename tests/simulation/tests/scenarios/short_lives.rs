//! Entries that expire or are invalidated before a distant process can read them.

use std::sync::Arc;

use cache_layer::{Cache, Policy, Source, cached, with_status};
use cache_layer_simulation::{Network, simulate, until};
use tokio::time::{sleep, timeout};

use crate::shop::*;

static RATES: Cache<u64, u64> = Cache::new("rate");

/// Only the odd ones exist.
#[cached(ttl = "1h", null_ttl = "10ms", skip(db))]
async fn offer(db: Db, id: u64) -> Option<Arc<str>> {
    Some(db.load(1).await).filter(|_| id % 2 == 1)
}

async fn rate(db: Db, ttl_millis: u64) -> Result<u64, ()> {
    let load = || async { Ok(db.load(1).await.len() as u64) };
    (RATES.get_or_load(&1, Policy::new(millis(ttl_millis)), load)).await
}

/// Six processes ask for one key without pause, over links with this latency.
fn check_longest_call(latency_millis: u64, ttl_millis: u64) {
    simulate(1, async |world| {
        let (db, mut processes) = (Db::new(1, millis(5)), Vec::new());
        for _ in 0..6 {
            processes.push(world.process(Network::new(latency_millis, 1000)).await);
        }
        let times = paced(60, 0..900, |n| {
            timed(&processes[n as usize % 6], rate(db.clone(), ttl_millis))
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

#[test]
fn a_short_null_ttl_does_not_hide_a_value_stored_between_read_and_claim() {
    simulate(1, async |world| {
        let far = world.process(Network::new(20, 1000)).await;
        let (near, db) = (world.process(Network::LAN).await, Db::new(1, millis(1)));
        let slow = far.spawn(offer(db.clone(), 1));
        sleep(millis(25)).await;
        near.spawn(offer(db.clone(), 1)).await;
        slow.await;
        assert_eq!(db.loads(), 1);
    });
}

#[test]
fn a_short_ttl_does_not_hide_a_value_that_may_be_served_stale() {
    #[cached(ttl = "10ms", stale_while_revalidate = "1m", skip(db))]
    async fn quote(db: Db, id: u64) -> Arc<str> {
        db.load(1).await
    }
    simulate(1, async |world| {
        let far = world.process(Network::new(20, 1000)).await;
        let (near, db) = (world.process(Network::LAN).await, Db::new(1, millis(1)));
        let call = far.spawn(with_status(quote(db.clone(), 1)));
        sleep(millis(25)).await;
        near.spawn(quote(db.clone(), 1)).await;
        assert_eq!(call.await.1.unwrap().source, Source::Stale);
    });
}

#[test]
fn a_short_null_ttl_does_not_keep_one_waiter_from_taking_over_a_cancelled_load() {
    simulate(1, async |world| {
        let (holder, db) = (world.process(Network::LAN).await, Db::new(1, millis(500)));
        let mut waiters = Vec::new();
        for _ in 0..5 {
            waiters.push(world.process(Network::new(20, 1000)).await);
        }
        let call = offer(db.clone(), 1);
        let cancelled = holder.spawn(async { timeout(millis(300), call).await });
        sleep(millis(20)).await;
        let calls = waiters.iter().map(|it| it.spawn(offer(db.clone(), 1)));
        finish(calls.collect()).await;
        cancelled.await.unwrap_err();
        assert_eq!(db.loads(), 2);
    });
}

#[test]
fn near_processes_share_the_next_load_when_a_distant_ones_entry_arrives_expired() {
    simulate(1, async |world| {
        let (db, mut near) = (Db::new(1, millis(5)), Vec::new());
        for _ in 0..5 {
            near.push(world.process(Network::LAN).await);
        }
        let distant = world.process(Network::new(120, 1000)).await;
        let first = distant.spawn(rate(db.clone(), 100));
        let is_leased = async || world.redis.get("shop:rate:1").is_some();
        until("the distant process has the lease", is_leased).await;
        let calls = near.iter().map(|it| it.spawn(rate(db.clone(), 100)));
        finish(calls.chain([first]).collect()).await;
        assert_eq!(db.loads(), 2);
    });
}

#[test]
fn a_call_does_not_wait_for_one_load_after_another_whose_absence_it_finds_gone() {
    simulate(1, async |world| {
        let (db, mut processes) = (Db::new(1, millis(5)), Vec::new());
        for _ in 0..6 {
            processes.push(world.process(Network::new(100, 1000)).await);
        }
        let times = paced(300, 0..6000, |n| {
            timed(&processes[n as usize % 6], offer(db.clone(), 2))
        });
        let longest = longest(&times.await);
        assert!(longest < 12 * millis(200), "a call took {longest:?}");
    });
}

#[test]
fn a_distant_call_is_not_started_again_by_every_invalidation() {
    simulate(1, async |world| {
        let writer = world.process(Network::LAN).await;
        let reader = world.process(Network::new(100, 1000)).await;
        let db = Db::new(1, millis(5));
        let times = paced(10, 0..100, |_| {
            writer.spawn(async { ITEMS.invalidate(&1).await.is_ok() });
            timed(&reader, item(db.clone(), 1))
        });
        let longest = longest(&times.await);
        assert!(longest < 6 * millis(200), "a call took {longest:?}");
    });
}

#[test]
fn a_distant_call_is_not_started_again_by_every_invalidation_of_its_own_process() {
    simulate(1, async |world| {
        let process = world.process(Network::new(100, 1000)).await;
        let db = Db::new(1, millis(5));
        let times = paced(10, 0..30, |_| {
            process.spawn(async { ITEMS.invalidate(&1).await.is_ok() });
            timed(&process, item(db.clone(), 1))
        });
        let longest = longest(&times.await);
        assert!(longest < 5 * millis(200), "a call took {longest:?}");
    });
}

#[test]
fn a_call_does_not_wait_for_every_upload_of_a_value_that_expires_on_its_way() {
    #[cached(ttl = "100ms", skip(db))]
    async fn report(db: Db, id: u64) -> Arc<str> {
        db.load(1).await
    }
    simulate(1, async |world| {
        let (db, mut processes) = (Db::new(100_000, millis(5)), Vec::new());
        for _ in 0..12 {
            processes.push(world.process(Network::new(1, 4)).await);
        }
        let calls = processes.iter().map(|it| timed(it, report(db.clone(), 1)));
        let (longest, upload) = (longest(&finish(calls.collect()).await), millis(200));
        assert!(longest < 6 * upload, "a call took {longest:?}");
    });
}
