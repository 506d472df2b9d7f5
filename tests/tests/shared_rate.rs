//! One rate limit for several processes.

use std::cell::Cell;
use std::time::{Duration, Instant};

use cache_layer::{Guard, Rate, Store, StoreBuilder};
use cache_layer_tests::{
    Cluster, Parent, Proxy, Redis, Role, Sentinel, Worker, eventually, eventually_async,
};
use futures_util::future::join_all;
use tokio::time::sleep;

const KEY: &str = "shop:#rate:db";
const RATE: f64 = 300.0;

fn guard(burst: u32) -> Guard {
    let rate = Rate::per_second(RATE as u32).burst(burst);
    Guard::builder("db").rate_limit(rate).build().unwrap()
}

fn shared_guard(url: &str, burst: u32) -> Guard {
    shared_through(Store::builder("shop").redis(url), burst)
}

fn shared_through(store: StoreBuilder, burst: u32) -> Guard {
    let (guard, store) = (guard(burst), store.build().unwrap());
    store.share_rate_limit(&guard, 3).unwrap();
    guard
}

fn share(guard: &Guard) -> f64 {
    guard.snapshot().rate_share.unwrap()
}

fn has_one_in(parts: u32, guard: &Guard) -> bool {
    (share(guard) * f64::from(parts) - 1.0).abs() < 1e-6
}

async fn drain(guard: &Guard) {
    while guard.call(async {}, |()| false).await.is_ok() {}
}

/// Calls as often as the guard allows, for as long as `busy` holds.
async fn load(guard: &Guard, busy: &Cell<bool>) {
    loop {
        if busy.get() {
            drain(guard).await;
        }
        sleep(Duration::from_millis(2)).await;
    }
}

/// Is told whether to be busy, and answers with the number of calls admitted so far.
async fn caller(parent: Parent) {
    // The burst lasts ten seconds, so that a process which the machine stalls loses no calls.
    let guard = shared_guard(&parent.recv::<String>().await, 3000);
    let busy = Cell::new(false);
    let orders = async {
        loop {
            busy.set(parent.recv().await);
            if busy.get() {
                drain(&guard).await;
            }
            parent.send(guard.snapshot().admitted);
        }
    };
    tokio::join!(load(&guard, &busy), orders);
}

async fn fleet(role: &Role, redis: &Redis) -> Vec<Worker> {
    let workers = role.spawn_many(3).await;
    for worker in &workers {
        worker.send(redis.url());
    }
    eventually_async("three members", || members(redis, 3)).await;
    workers
}

async fn members(redis: &Redis, count: u32) -> bool {
    redis.try_query::<u32>(("HLEN", KEY)).await.ok() == Some(count + 1)
}

/// The calls a second that `workers` get through in total, which is never above the limit.
async fn measure(workers: &[Worker], span: Duration) -> f64 {
    let admitted = async || {
        let counts = join_all(workers.iter().map(|worker| worker.ask::<u32>(true))).await;
        f64::from(counts.into_iter().sum::<u32>())
    };
    let asked = Instant::now();
    let before = admitted().await;
    let began = Instant::now();
    sleep(span).await;
    let shortest = began.elapsed().as_secs_f64();
    let calls = admitted().await - before;
    // Each worker had less than one call in hand when it first answered.
    let most = 3.0 + RATE * asked.elapsed().as_secs_f64();
    assert!(calls <= most, "{calls} calls passed, of {most} allowed");
    calls / shortest
}

#[tokio::test]
async fn three_processes_keep_to_one_rate_with_redis_and_without() {
    let role = Role::new(caller).await;
    let redis = Redis::start().await;
    let workers = fleet(&role, &redis).await;
    let span = Duration::from_secs(2);
    measure(&workers, span / 2).await;

    redis.reset_counts().await;
    let began = Instant::now();
    let rate = measure(&workers, span).await;
    assert!(rate >= 0.9 * RATE, "{rate} a second");
    let scripts = redis.counts().await.of("evalsha");
    assert!(
        scripts as f64 <= 6.0 + 30.0 * began.elapsed().as_secs_f64(),
        "{scripts} round trips"
    );

    redis.kill();
    let rate = measure(&workers, span).await;
    assert!(rate >= 0.9 * RATE, "{rate} a second");
}

#[tokio::test]
async fn a_busy_process_borrows_from_idle_ones_only_while_redis_lives() {
    let role = Role::new(caller).await;
    let redis = Redis::start().await;
    let workers = fleet(&role, &redis).await;
    let rate = || measure(&workers[..1], Duration::from_millis(500));
    eventually_async("most of the rate", || async { rate().await > 0.9 * RATE }).await;

    redis.kill();
    eventually_async("a third of the rate", || async {
        rate().await < 0.36 * RATE
    })
    .await;
    let everyone = || measure(&workers, Duration::from_millis(500));
    eventually_async("the whole rate", || async { everyone().await > 0.9 * RATE }).await;
}

/// Panics as soon as the shares add up to more than the whole.
async fn audit(guards: &[Guard]) {
    loop {
        // A part that moves between two guards during one pass shows in both. Not during two.
        let first: Vec<_> = guards.iter().map(share).collect();
        let shares = guards
            .iter()
            .zip(first)
            .map(|(guard, first)| share(guard).min(first));
        let shares: Vec<_> = shares.collect();
        assert!(shares.iter().sum::<f64>() <= 1.0 + 1e-6, "{shares:?}");
        sleep(Duration::from_millis(1)).await;
    }
}

#[derive(Clone, Copy)]
enum Fault {
    None,
    Killed,
    Frozen,
    Flushed,
    LenderCutOff,
    BorrowerCutOff,
}

/// The first of three guards borrows, `fault` strikes, and the others want their parts back.
async fn a_loan_is_called_in(fault: Fault) {
    let redis = Redis::start().await;
    let proxies = [(); 3].map(|()| Proxy::start(redis.addr()));
    let guards = proxies
        .each_ref()
        .map(|proxy| shared_guard(&proxy.url(), 30));
    let (always, later) = (Cell::new(true), Cell::new(false));
    let story = async {
        eventually("a loan", || share(&guards[0]) > 0.9).await;
        match fault {
            Fault::None => {}
            Fault::Killed => redis.kill(),
            Fault::Frozen => redis.freeze(),
            Fault::Flushed => {
                proxies[0].all().stall();
                redis.run("FLUSHALL").await;
            }
            Fault::LenderCutOff => proxies[1].all().stall(),
            Fault::BorrowerCutOff => proxies[0].all().stall(),
        }
        later.set(true);
        eventually("equal parts", || {
            guards.iter().all(|guard| has_one_in(3, guard))
        })
        .await;

        match fault {
            Fault::Killed => redis.restart_empty().await,
            Fault::Frozen => redis.thaw(),
            _ => proxies.iter().for_each(Proxy::heal),
        }
        later.set(false);
        eventually("another loan", || share(&guards[0]) > 0.9).await;
    };
    let loads = guards.iter().zip([&always, &later, &later]);
    tokio::select! {
        () = story => {}
        () = audit(&guards) => {}
        _ = join_all(loads.map(|(guard, busy)| load(guard, busy))) => {}
    }
}

#[tokio::test]
async fn the_shares_never_exceed_the_whole_whatever_happens_to_redis() {
    use Fault::*;

    let faults = [None, Killed, Frozen, Flushed, LenderCutOff, BorrowerCutOff];
    join_all(faults.map(a_loan_is_called_in)).await;
}

/// After each of `faults`, the loan passes to another guard through the ledger's new master.
async fn loans_outlast(store: StoreBuilder, faults: usize, fault: impl AsyncFn(usize)) {
    let guards = [(); 3].map(|()| shared_through(store.clone(), 30));
    let busy = [true, false, false].map(Cell::new);
    let story = async {
        eventually("a loan", || share(&guards[0]) > 0.9).await;
        for round in 0..faults {
            fault(round).await;
            busy[round].set(false);
            busy[round + 1].set(true);
            eventually("the next loan", || share(&guards[round + 1]) > 0.9).await;
        }
    };
    tokio::select! {
        () = story => {}
        () = audit(&guards) => {}
        _ = join_all(guards.iter().zip(&busy).map(|(guard, busy)| load(guard, busy))) => {}
    }
}

#[tokio::test]
async fn loans_outlast_a_planned_failover_and_a_dead_master_under_sentinel() {
    let set = Sentinel::start().await;
    let store = Store::builder("shop").redis_sentinel(set.master_name(), set.urls());
    loans_outlast(store, 2, async |round| match round {
        0 => drop(set.failover().await),
        _ => {
            set.heal().await;
            set.master().await.kill();
            set.master().await;
        }
    })
    .await;
}

#[tokio::test]
async fn loans_outlast_a_moved_slot_and_a_dead_master_in_a_cluster() {
    let cluster = Cluster::start().await;
    let store = Store::builder("shop").redis_cluster(cluster.urls());
    loans_outlast(store, 2, async |round| match round {
        0 => drop(cluster.move_slot(KEY).await),
        _ => {
            cluster.master_of(KEY).await.kill();
            cluster.master_of(KEY).await;
        }
    })
    .await;
}

#[tokio::test]
async fn the_parts_shrink_while_there_are_more_processes_than_expected() {
    let redis = Redis::start().await;
    let mut guards = Vec::from([(); 4].map(|()| shared_guard(&redis.url(), 300)));
    eventually("quarters", || {
        guards.iter().all(|guard| has_one_in(4, guard))
    })
    .await;
    guards.pop();
    eventually("thirds", || guards.iter().all(|guard| has_one_in(3, guard))).await;
}

#[tokio::test]
async fn junk_in_the_ledger_is_replaced_and_the_ledger_expires() {
    let redis = Redis::start().await;
    redis.run(("SET", KEY, "junk")).await;
    let guard = shared_guard(&redis.url(), 300);
    eventually_async("a ledger", || members(&redis, 1)).await;

    redis
        .run(("HSET", KEY, "born", "junk", "a", "1 2", "b", "1 1 1 1 1 1"))
        .await;
    eventually_async("a clean ledger", || members(&redis, 1)).await;
    assert!(has_one_in(3, &guard));

    drop(guard);
    eventually_async("no ledger", || async { redis.keys(KEY).await.is_empty() }).await;
}

#[tokio::test(start_paused = true)]
async fn a_process_without_redis_has_its_part_from_the_start() {
    let guard = guard(300);
    Store::builder("shop")
        .build()
        .unwrap()
        .share_rate_limit(&guard, 3)
        .unwrap();
    drain(&guard).await;
    assert_eq!(guard.snapshot().admitted, 100);
    tokio::time::advance(Duration::from_millis(505)).await;
    drain(&guard).await;
    assert_eq!(guard.snapshot().admitted, 150);
}

#[test]
fn a_limit_that_cannot_be_shared_says_why() {
    let store = Store::builder("shop").build().unwrap();
    let (unlimited, shared) = (Guard::builder("db").build().unwrap(), guard(300));
    store.share_rate_limit(&shared, 3).unwrap();
    for (guard, processes, cause) in [
        (unlimited, 3, "`rate_limit` must be set"),
        (guard(300), 0, "`processes`"),
        (guard(u32::MAX), 1001, "`processes`"),
        (guard(2), 3, "burst"),
        (shared, 3, "shared already"),
    ] {
        let error = store.share_rate_limit(&guard, processes).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
