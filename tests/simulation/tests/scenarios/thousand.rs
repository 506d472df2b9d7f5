//! A large fleet. It has 100 processes, or as many as the variable `PROCESSES` says.
//!
//! With `--nocapture`, each test prints the figures that docs/performance.md gives for 1,000.

use std::ops::Range;
use std::time::Duration;

use cache_layer::{Source, with_status};
use cache_layer_simulation::{ClientKind, Network, Process, World, simulate, until};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::shop::*;

const WRITERS: usize = 10;

/// Each process is a millisecond from Redis.
async fn fleet(world: &World) -> Vec<Process> {
    let size = std::env::var("PROCESSES").map_or(100, |it| it.parse().expect("a number"));
    join_all((0..size).map(|_| world.process(Network::new(1, 1000)))).await
}

/// Counts, from now on, the commands of these names that clients send.
fn counter(world: &World, names: &'static [&str]) -> impl Fn() -> u64 + use<> {
    let redis = world.redis.clone();
    let count = move || {
        let all = redis.commands();
        names.iter().filter_map(|it| all.get(*it)).sum::<u64>()
    };
    let before = count();
    move || count() - before
}

const READS: &[&str] = &["MGET"];
const SCRIPTS: &[&str] = &["EVAL", "EVALSHA"];

/// Has every process read the keys in one batch, and gives how long the slowest took.
async fn read_everywhere(fleet: &[Process], db: &Db, ids: Range<u64>) -> Duration {
    let read = |process| timed(process, items(db.clone(), ids.clone().collect()));
    longest(&finish(fleet.iter().map(read).collect()).await)
}

/// Invalidations that the process has made or heard of.
fn invalidations(process: &Process) -> u64 {
    let link = process.store.snapshot().link;
    link.invalidations.sent + link.invalidations.received
}

#[test]
fn a_key_that_all_miss_at_once_is_loaded_once() {
    const LOAD: Duration = millis(100);
    simulate(1, async |world| {
        let (fleet, db) = (fleet(&world).await, Db::new(200, LOAD));
        let (reads, scripts) = (counter(&world, READS), counter(&world, SCRIPTS));
        let slowest = read_everywhere(&fleet, &db, 0..1).await;
        let (size, commands) = (fleet.len(), reads() + scripts());
        println!("a cold key in {size} processes: {commands} commands, all done in {slowest:?}");
        assert_eq!(db.loads(), 1);
        assert!(commands <= 5 * size as u64 + 5);
        assert!(slowest < 2 * LOAD);
    });
}

#[test]
fn a_lone_invalidation_is_not_held_and_reaches_all_though_its_writer_dies() {
    simulate(1, async |world| {
        let (mut fleet, db) = (fleet(&world).await, Db::new(200, millis(1)));
        let writer = fleet.pop().unwrap();
        // This tells the writer that the fleet is large.
        writer.spawn(ITEMS.invalidate(&1)).await.unwrap();
        read_everywhere(&fleet, &db, 0..1).await;
        sleep(secs(1)).await;

        let took = timed(&writer, ITEMS.invalidate(&0)).await;
        writer.kill();
        println!("a lone invalidation: returned, and heard by all, in {took:?}");
        assert!(took <= millis(4));
        sleep(millis(1)).await;
        assert!(fleet.iter().all(|process| invalidations(process) == 2));
        read_everywhere(&fleet, &db, 0..1).await;
        assert_eq!(db.loads(), 2);
    });
}

#[test]
fn frequent_invalidations_leave_in_runs_and_each_has_been_published_when_it_returns() {
    const COUNT: u64 = 1000;
    simulate(1, async |world| {
        let fleet = fleet(&world).await;
        let (writers, readers) = fleet.split_at(WRITERS);
        let (scripts, mut rng) = (counter(&world, SCRIPTS), world.rng());
        let invalidate = |number: u64| {
            let writer = &writers[rng.usize(..WRITERS)];
            let store = writer.store.clone();
            timed(writer, async move {
                store.invalidate_tag(number.to_string()).await.unwrap();
            })
        };
        // As many for each tick as 2,500 a second are with 1,000 processes.
        let slowest = longest(&paced(2_500_000 / fleet.len() as u32, 0..COUNT, invalidate).await);
        writers.iter().for_each(Process::kill);
        let runs = scripts();
        println!("{COUNT} invalidations: {runs} runs, and the slowest returned in {slowest:?}");
        assert!(runs < COUNT / 4 && slowest <= millis(40));
        sleep(millis(1)).await;
        assert!(readers.iter().all(|reader| invalidations(reader) == COUNT));
    });
}

#[test]
fn neither_a_writer_in_a_loop_nor_a_read_waits_for_a_tick() {
    simulate(1, async |world| {
        let (fleet, db) = (fleet(&world).await, Db::new(200, millis(1)));
        let in_a_loop = |writer| {
            timed(writer, async {
                for id in 0..20 {
                    ITEMS.invalidate(&id).await.unwrap();
                }
            })
        };
        let round_trip = timed(&fleet[0], ITEMS.invalidate(&0)).await;
        let slowest = longest(&finish(fleet[..2].iter().map(in_a_loop).collect()).await);
        assert!(slowest <= round_trip * 20, "{slowest:?}");

        // The second is made while the first is under way, and the read needs it delivered.
        for _ in 0..10 {
            sleep(millis(13)).await;
            let first = fleet[0].spawn(ITEMS.invalidate(&0));
            sleep(millis(1)).await;
            let (db, began) = (db.clone(), Instant::now());
            let second = fleet[0].spawn(async move {
                let invalidate = async { ITEMS.invalidate(&1).await.map(|()| began.elapsed()) };
                tokio::join!(biased; invalidate, item(db, 1)).0
            });
            assert!(second.await.unwrap() <= round_trip);
            first.await.unwrap();
        }
    });
}

#[test]
fn a_reconnection_of_all_loads_nothing() {
    const KEYS: u64 = 20;
    simulate(1, async |world| {
        let (fleet, db) = (fleet(&world).await, Db::new(200, millis(1)));
        read_gently(&fleet[0], &db, 0..KEYS).await;
        read_everywhere(&fleet, &db, 0..KEYS).await;
        assert_eq!(db.loads(), KEYS);

        let (reads, began) = (counter(&world, READS), Instant::now());
        world.redis.kill_clients(ClientKind::Normal);
        world.redis.kill_clients(ClientKind::PubSub);
        let is_back =
            |it: &Process| it.link.traffic().connections == 8 && it.store.health().is_ok();
        until("all are back", async || fleet.iter().all(is_back)).await;
        let took = began.elapsed();
        let slowest = read_everywhere(&fleet, &db, 0..KEYS).await;
        println!(
            "a reconnection of all: {took:?}, then {} reads in {slowest:?}",
            reads()
        );
        assert_eq!(db.loads(), 0);
        assert!(took < TIMEOUT && reads() <= 3 * fleet.len() as u64);
    });
}

#[test]
fn hot_keys_are_confirmed_together_and_no_caller_waits() {
    simulate(1, async |world| {
        let (fleet, db) = (fleet(&world).await, Db::new(200, millis(1)));
        // A thousand keys in a thousand processes.
        let keys = fleet.len() as u64;
        read_gently(&fleet[0], &db, 0..keys).await;
        // A hundredth of that, in a small fleet, keeps the test quick.
        let fleet = &fleet[..if keys < 1000 { 10 } else { fleet.len() }];
        for process in fleet {
            read_gently(process, &db, 0..keys).await;
        }
        let reads = counter(&world, READS);
        let keep_reading = |process: &Process| {
            let db = db.clone();
            process.spawn(async move {
                for _ in 0..65 {
                    for id in 0..keys {
                        let (_, status) = with_status(item(db.clone(), id)).await;
                        assert_eq!(status.unwrap().source, Source::Local);
                    }
                    sleep(secs(1)).await;
                }
            })
        };
        finish(fleet.iter().map(keep_reading).collect()).await;
        let copies = keys * fleet.len() as u64;
        println!("{copies} copies were confirmed in {} reads", reads());
        assert_eq!(db.loads(), keys);
        assert!((1..copies / 10).contains(&reads()));
    });
}
