//! Many calls or invalidations at once.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Source, Store, cached, with_status};
use cache_layer_simulation::{Network, simulate, until};
use tokio::time::{Instant, sleep};

use crate::shop::*;

#[cached(ttl = "1h", tags = ["group:{group}"], skip(db))]
async fn member(db: Db, group: u64, id: u64) -> Arc<str> {
    db.load(1).await
}

async fn invalidate_group(group: u64) {
    let tag = format!("group:{group}");
    Store::current().invalidate_tag(tag).await.unwrap();
}

#[test]
fn no_lease_lapses_in_a_cold_batch_that_takes_longer_than_one() {
    const IDS: u64 = 5000;
    simulate(1, async |world| {
        // Taking the leases alone is over a second of this link's time, and so is renewing them.
        let process = world.process(Network::new(2, 5)).await;
        let db = Db::new(500, secs(4));
        let found = process.spawn(items(db.clone(), (0..IDS).collect())).await;
        assert_eq!((found.len() as u64, db.loads()), (IDS, IDS));

        sleep(secs(10)).await;
        let peer = world.process(Network::LAN).await;
        peer.spawn(items(db.clone(), (0..IDS).collect())).await;
        assert_eq!(db.loads(), 0);
    });
}

#[test]
fn concurrent_cold_calls_load_each_id_once() {
    const IDS: u64 = 5000;
    simulate(1, async |world| {
        let process = world.process(Network::new(1, 100)).await;
        let db = Db::new(2000, secs(4));
        let calls = (0..IDS).map(|id| process.spawn(item(db.clone(), id)));
        finish(calls.collect()).await;
        assert_eq!(db.loads(), IDS);

        sleep(secs(10)).await;
        read_gently(&world.process(Network::LAN).await, &db, 0..IDS).await;
        assert_eq!(db.loads(), 0);
    });
}

#[test]
fn a_storm_of_invalidations_all_succeed_and_hold_up_no_read() {
    // More than an outage may queue.
    const STORM: u64 = 11_000;
    simulate(1, async |world| {
        let writer = world.process(Network::new(1, 15)).await;
        let (peer, db) = (world.process(Network::LAN).await, Db::new(10, millis(1)));
        read_gently(&peer, &db, 0..50).await;
        assert_eq!(db.loads(), 50);

        let began = Instant::now();
        let storm = (0..STORM).map(|group| writer.spawn(invalidate_group(group)));
        let storm: Vec<_> = storm.collect();
        let times = paced(100, 0..50, |id| timed(&writer, item(db.clone(), id))).await;
        finish(storm).await;
        assert!(began.elapsed() > 2 * TIMEOUT, "the storm was too short");
        assert!(longest(&times) < millis(25), "{:?}", longest(&times));
        let (_, status) = peer.spawn(with_status(item(db.clone(), 0))).await;
        assert_eq!((status.unwrap().source, db.loads()), (Source::Local, 0));
    });
}

#[test]
fn an_invalidation_arrives_promptly_after_many_tags_were_invalidated_during_loads() {
    const LOADS: u64 = 1000;
    simulate(1, async |world| {
        let network = Network::new(1, 100);
        let (writer, reader) = (world.process(network).await, world.process(network).await);
        let (db, slow) = (Db::new(10, millis(1)), Db::new(10, secs(5)));
        reader.spawn(item(db.clone(), 1)).await;
        let loads = (0..LOADS).map(|id| reader.spawn(member(slow.clone(), id, id)));
        let loads: Vec<_> = loads.collect();
        sleep(secs(1)).await;
        assert_eq!(slow.loads(), LOADS);

        let connections = reader.link.traffic().connections;
        let storm = (0..5 * LOADS).map(|group| writer.spawn(invalidate_group(group)));
        let storm: Vec<_> = storm.collect();
        sleep(millis(1)).await;
        let began = Instant::now();
        writer.spawn(ITEMS.invalidate(&1)).await.unwrap();
        until("the invalidation arrives", async || {
            let (_, status) = reader.spawn(with_status(item(db.clone(), 1))).await;
            status.unwrap().source == Source::Load
        })
        .await;
        assert!(began.elapsed() < secs(1), "{:?}", began.elapsed());
        finish(storm).await;
        finish(loads).await;
        assert_eq!(reader.link.traffic().connections, connections);
    });
}

#[test]
fn a_process_that_keeps_invalidating_a_tag_reads_as_fast_as_its_peers() {
    simulate(1, async |world| {
        let network = Network::new(5, 1000);
        let (writer, peer) = (world.process(network).await, world.process(network).await);
        let db = Db::new(10, millis(1));
        let (_, own, peers) = tokio::join!(
            biased;
            paced(400, 0..800, |_| writer.spawn(invalidate_group(0))),
            paced(20, 0..40, |id| timed(&writer, member(db.clone(), 0, id))),
            paced(20, 40..80, |id| timed(&peer, member(db.clone(), 0, id))),
        );
        // It may wait one round trip for the invalidations that it made before the read.
        let [own, peers] = [own, peers].map(|times| times.iter().sum::<Duration>() / 40);
        assert!(own <= peers + millis(12), "{own:?} against {peers:?}");
    });
}
