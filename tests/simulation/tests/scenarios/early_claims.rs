//! A cache whose reads keep missing asks for the lease together with the read.

use std::sync::Arc;

use cache_layer::{Store, cached};
use cache_layer_simulation::{Network, Process, simulate};
use tokio::time::sleep;

use crate::shop::*;

/// Each way, in milliseconds.
const LATENCY: u64 = 20;

#[cached(ttl = "10s", tags = ["owner:{id}"], skip(db))]
async fn owned(db: Db, id: u64) -> Arc<str> {
    db.load(1).await
}

#[cached(ttl = "1h", tags = ["a:{id}", "b:{id}", "c:{id}"], skip(db))]
async fn listed(db: Db, id: u64) -> Arc<str> {
    db.load(1).await
}

async fn round_trips<F: Future + Send + 'static>(process: &Process, call: F) -> u64 {
    timed(process, call).await.as_millis() as u64 / (2 * LATENCY)
}

#[test]
fn a_miss_after_another_waits_for_two_round_trips() {
    simulate(1, async |world| {
        let process = world.process(Network::new(LATENCY, 1000)).await;
        let db = Db::new(100, millis(0));
        let mut trips = Vec::new();
        for id in 0..4 {
            trips.push(round_trips(&process, item(db.clone(), id)).await);
        }
        assert_eq!((trips, db.loads()), (vec![3, 2, 2, 2], 4));
    });
}

#[test]
fn so_does_one_whose_tag_is_new_or_whose_copy_has_run_out() {
    simulate(1, async |world| {
        let process = world.process(Network::new(LATENCY, 1000)).await;
        let db = Db::new(100, millis(0));
        process.spawn(owned(db.clone(), 0)).await;
        assert_eq!(round_trips(&process, owned(db.clone(), 1)).await, 2);
        sleep(secs(12)).await;
        assert_eq!(round_trips(&process, owned(db.clone(), 1)).await, 2);
        assert_eq!(db.loads(), 3);

        // The entry has its tag's version, and goes with it.
        let peer = world.process(Network::LAN).await;
        peer.spawn(owned(db.clone(), 1)).await;
        assert_eq!(db.loads(), 0);
        let invalidate = async { Store::current().invalidate_tag("owner:1").await };
        peer.spawn(invalidate).await.unwrap();
        peer.spawn(owned(db.clone(), 1)).await;
        assert_eq!(db.loads(), 1);
    });
}

#[test]
fn a_hit_does_not_wait_for_its_claim_or_disturb_the_entry() {
    simulate(1, async |world| {
        let process = world.process(Network::new(LATENCY, 1000)).await;
        let (peer, db) = (world.process(Network::LAN).await, Db::new(100, millis(0)));
        process.spawn(item(db.clone(), 0)).await;
        peer.spawn(item(db.clone(), 1)).await;
        assert_eq!(round_trips(&process, item(db.clone(), 1)).await, 1);
        let third = world.process(Network::LAN).await;
        third.spawn(item(db.clone(), 1)).await;
        assert_eq!(db.loads(), 2);
    });
}

#[test]
fn an_early_claim_after_a_clearing_stores_under_the_new_version() {
    simulate(1, async |world| {
        let process = world.process(Network::new(LATENCY, 1000)).await;
        let (peer, db) = (world.process(Network::LAN).await, Db::new(100, millis(0)));
        process.spawn(item(db.clone(), 0)).await;
        process.spawn(ITEMS.clear()).await.unwrap();
        assert_eq!(round_trips(&process, item(db.clone(), 1)).await, 3);
        peer.spawn(item(db.clone(), 1)).await;
        assert_eq!(db.loads(), 2);
    });
}

#[test]
fn processes_that_all_claim_early_make_one_load() {
    simulate(1, async |world| {
        let (mut processes, db) = (Vec::new(), Db::new(100, millis(100)));
        for id in 0..8 {
            let process = world.process(Network::new(id, 1000)).await;
            process.spawn(item(db.clone(), id)).await;
            processes.push(process);
        }
        assert_eq!(db.loads(), 8);
        let calls = processes.iter().map(|it| timed(it, item(db.clone(), 99)));
        let times = finish(calls.collect()).await;
        // A waiter that no message woke would take a second.
        assert!(longest(&times) < millis(200), "{times:?}");
        assert_eq!(db.loads(), 1);
    });
}

#[test]
fn one_miss_costs_the_hits_after_it_sixteen_scripts_however_many_tags_they_have() {
    simulate(1, async |world| {
        let process = world.process(Network::LAN).await;
        let (peer, db) = (world.process(Network::LAN).await, Db::new(100, millis(0)));
        for id in 1..40 {
            peer.spawn(listed(db.clone(), id)).await;
        }
        process.spawn(listed(db.clone(), 0)).await;

        let scripts = || world.redis.commands()["EVALSHA"];
        let before = scripts();
        for id in 1..40 {
            process.spawn(listed(db.clone(), id)).await;
        }
        assert_eq!((scripts() - before, db.loads()), (16, 40));
    });
}
