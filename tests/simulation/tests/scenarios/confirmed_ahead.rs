//! Copies in use are confirmed together before their deadlines, and none outlives `local_ttl`.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Source, cached, with_status};
use cache_layer_simulation::{ClientKind, Impairment, Network, Process, simulate};
use tokio::time::{Instant, sleep};

use crate::shop::*;

const LOCAL_TTL: Duration = secs(60);

#[cached(ttl = "1h", cache = ITEMS, skip(db), tags = ["item:{id}"])]
async fn tagged(db: &Db, id: u64) -> Option<Arc<str>> {
    Some(db.load(1).await)
}

async fn source(process: &Process, db: &Db, id: u64) -> Source {
    let db = db.clone();
    let call = process.spawn(async move { with_status(tagged(&db, id)).await });
    call.await.1.unwrap().source
}

/// Reads a key ten times a second until it is not a local hit, or for `limit`.
async fn hit_for(limit: Duration, process: &Process, db: &Db, id: u64) -> Duration {
    let began = Instant::now();
    while began.elapsed() < limit && source(process, db, id).await == Source::Local {
        sleep(millis(100)).await;
    }
    began.elapsed()
}

#[test]
fn no_caller_of_a_hot_key_waits_and_a_key_that_goes_cold_is_read_no_more() {
    simulate(1, async |world| {
        let (process, db) = (world.process(Network::LAN).await, Db::new(10, millis(1)));
        let reads = || world.redis.commands()["MGET"];
        source(&process, &db, 1).await;
        let before = reads();
        assert!(hit_for(LOCAL_TTL * 5, &process, &db, 1).await >= LOCAL_TTL * 5);
        assert!((5..=7).contains(&(reads() - before)));

        let before = reads();
        sleep(LOCAL_TTL * 3).await;
        assert!(reads() - before <= 1);
        assert_eq!(source(&process, &db, 1).await, Source::Redis);
    });
}

#[test]
fn an_invalidation_whose_message_is_lost_is_found_within_local_ttl() {
    for seed in 0..8 {
        simulate(seed, async |world| {
            let reader = world.process(Network::LAN).await;
            let (writer, db) = (world.process(Network::LAN).await, Db::new(10, millis(1)));
            source(&reader, &db, 1).await;
            hit_for(secs(40 + 7 * seed), &reader, &db, 1).await;

            // It ends before a probe can notice.
            let loss = reader.link.impair(Impairment::LoseMessages);
            let store = writer.store.clone();
            let invalidated = writer.spawn(async move {
                match seed % 2 {
                    0 => ITEMS.invalidate(&1).await,
                    _ => store.invalidate_tag("item:1").await,
                }
            });
            invalidated.await.unwrap();
            drop(loss);
            assert!(hit_for(LOCAL_TTL * 2, &reader, &db, 1).await <= LOCAL_TTL);
            assert_eq!(db.loads(), 2);
        });
    }
}

#[test]
fn a_copy_that_redis_cannot_confirm_keeps_its_deadline() {
    simulate(1, async |world| {
        let (process, db) = (world.process(Network::LAN).await, Db::new(10, millis(1)));
        source(&process, &db, 1).await;
        let _cut = process.cut_off().await;
        let served = hit_for(LOCAL_TTL * 2, &process, &db, 1).await;
        assert!((LOCAL_TTL * 3 / 4..=LOCAL_TTL).contains(&served));
    });
}

#[test]
fn a_copy_that_was_confirmed_ahead_is_still_checked_after_a_gap() {
    simulate(1, async |world| {
        let (process, db) = (world.process(Network::LAN).await, Db::new(10, millis(1)));
        source(&process, &db, 1).await;
        hit_for(LOCAL_TTL, &process, &db, 1).await;
        world.redis.kill_clients(ClientKind::PubSub);
        sleep(secs(1)).await;
        assert_eq!(source(&process, &db, 1).await, Source::Redis);
    });
}
