//! Redis loses writes after the process that made them has gone.

use cache_layer::relay::Cursor;
use cache_layer::{Filter, Store};
use cache_layer_tests::{Cluster, Redis, eventually};
use futures_util::stream;

use crate::support::{AGES, BRIEFLY, Db, PRODUCTS, cut_replica_off, key, ready};

async fn read_all(db: &Db, store: &Store) -> Vec<Option<i64>> {
    futures_util::future::join_all((1..=20).map(|id| db.read(store, id))).await
}

/// One that restarts from its last `SAVE`.
async fn with_snapshots() -> Redis {
    Redis::builder().config("appendonly no").start().await
}

#[tokio::test]
async fn what_one_shard_loses_is_delivered_again_and_nothing_else_is_dropped() {
    let (db, cluster) = (
        Db::sqlite(4).await.with_triggers().await,
        Cluster::start().await,
    );
    let connect = || ready(db.builder().redis_cluster(cluster.urls()));
    let (first, entry) = (connect().await, format!("{}:product:1", db.name));
    let mut relay = db.relay(&first, AGES);
    read_all(&db, &first).await;
    let master = cluster.master_of(&entry).await;
    db.recorded(master, 0).await;
    cut_replica_off(master).await;
    db.set(1, 1).await;
    db.recorded(master, 1).await;
    relay.shutdown().await;
    drop(first);

    master.kill();
    cluster.master_of(&entry).await;
    let second = connect().await;
    db.becomes(&second, 1, 0).await;
    let (loads, _relay) = (db.loads.count(), db.relay(&second, AGES));
    db.becomes(&second, 1, 1).await;
    assert_eq!(read_all(&db, &second).await[1..], [Some(0); 19]);
    assert_eq!(db.metric("clearings_total"), 0.0);
    assert!(db.loads.count() < loads + 19);
}

#[tokio::test]
async fn a_snapshot_from_before_a_removed_row_has_the_store_cleared_with_its_filters() {
    for has_position in [true, false] {
        let (db, redis) = (
            Db::sqlite(4).await.with_triggers().await,
            with_snapshots().await,
        );
        let first = db.store(&redis).await;
        let ids = stream::iter((1..=20).map(Ok::<_, std::io::Error>));
        let build = PRODUCTS.build_filter(Filter::new(10_000, 0.0001), ids);
        first.scope(build).await.unwrap();
        read_all(&db, &first).await;
        redis.run("SAVE").await;
        let mut relay = db.relay(&first, BRIEFLY);
        db.recorded(&redis, 0).await;
        if has_position {
            redis.run("SAVE").await;
        }
        db.run("UPDATE products SET cents = 1; INSERT INTO products VALUES (50, 5)")
            .await;
        db.drained().await;
        relay.shutdown().await;
        drop(first);

        redis.restart_with_data().await;
        let second = db.store(&redis).await;
        assert_eq!(db.read(&second, 1).await, Some(0));
        let _relay = db.relay(&second, BRIEFLY);
        db.becomes(&second, 1, 1).await;
        db.becomes(&second, 50, 5).await;
        db.recorded(&redis, 21).await;
        assert_eq!(db.metric("clearings_total"), 1.0);
    }
}

#[tokio::test]
async fn a_flush_an_eviction_an_empty_restart_and_a_full_redis_clear_nothing() {
    let (db, redis) = (
        Db::sqlite(4).await.with_triggers().await,
        Redis::start().await,
    );
    let store = db.store(&redis).await;
    let _relay = db.relay(&store, BRIEFLY);
    read_all(&db, &store).await;
    for cents in 1..=4 {
        db.set(1, cents).await;
        db.becomes(&store, 1, cents).await;
        db.drained().await;
        match cents {
            1 => redis.run(("DEL", redis.keys("*#cursor:*").await)).await,
            2 => redis.run("FLUSHALL").await,
            3 => redis.restart_empty().await,
            _ => redis.run(("CONFIG", "SET", "maxmemory", 1)).await,
        }
        db.recorded(&redis, cents.unsigned_abs()).await;
    }
    db.set(1, 5).await;
    db.recorded(&redis, 5).await;
    let loads = db.loads.count();
    assert_eq!(read_all(&db, &store).await[..2], [Some(5), Some(0)]);
    assert_eq!(
        (db.loads.count(), db.metric("clearings_total")),
        (loads + 1, 0.0)
    );
}

#[tokio::test]
async fn a_store_without_redis_that_has_missed_removed_rows_is_cleared() {
    let db = Db::sqlite(4).await.with_triggers().await;
    let store = ready(db.builder()).await;
    let _relay = db.relay(&store, AGES);
    db.set(1, 1).await;
    db.counts("delivered_total", 1.0).await;
    assert_eq!(db.read(&store, 2).await, Some(0));
    // As another process would leave it, while this one stood still.
    let mut open = db.begin().await;
    open.set(2, 1).await;
    open.run("UPDATE cache_outbox_state SET removed = 2; DELETE FROM cache_outbox")
        .await;
    open.commit().await;
    db.becomes(&store, 2, 1).await;
}

#[tokio::test]
async fn a_cursor_does_not_advance_over_what_redis_may_have_lost() {
    let redis = with_snapshots().await;
    let store = ready(crate::support::builder("shop").redis(redis.url())).await;
    let [mut one, mut other] = [(); 2].map(|()| Cursor::new(&store, "a log").unwrap());
    assert!(one.advance(1).await.is_err());
    assert!(one.check(true).await.unwrap().has_turn);
    assert!(!other.check(true).await.unwrap().has_turn);
    one.advance(5).await.unwrap();
    other.advance(3).await.unwrap();
    redis.run("SAVE").await;

    // An invalidation may be lost here, though the position is not.
    redis.kill();
    eventually("Redis to count as down", || store.health().is_err()).await;
    redis.restart_with_data().await;
    store.ready().await;
    assert!(one.advance(9).await.is_err());
    let progress = one.check(true).await.unwrap();
    assert_eq!(
        (progress.position, progress.has_resubscribed),
        (Some(5), true)
    );

    drop(one);
    assert!(other.check(true).await.unwrap().has_turn);
}

#[tokio::test]
async fn rows_are_not_replayed_and_leave_room_for_the_processs_own_invalidations() {
    let (db, redis) = (Db::sqlite(4).await, with_snapshots().await);
    let store = db.store(&redis).await;
    let _relay = db.relay(&store, AGES);
    db.insert(&format!(
        "'[{}]'",
        Vec::from_iter((1..=20).map(key)).join(",")
    ))
    .await;
    db.recorded(&redis, 1).await;
    store.scope(PRODUCTS.invalidate(&50)).await.unwrap();
    let sent = || store.snapshot().link.invalidations.sent;
    let before = sent();

    redis.run("SAVE").await;
    redis.restart_with_data().await;
    eventually("the replay", || sent() > before).await;
    store.shutdown().await.unwrap();
    assert_eq!(sent(), before + 1);
}

#[tokio::test]
async fn a_process_that_hears_no_messages_gets_the_rows_from_its_own_relay() {
    let db = Db::sqlite(4).await.with_triggers().await;
    let rules = "~* &* +@all -subscribe";
    let redis = Redis::builder().user("deaf", "pw", rules).start().await;
    let _first = db.relay(&db.store(&redis).await, AGES);
    db.recorded(&redis, 0).await;
    let store = ready(db.builder().redis(redis.url_as("deaf", "pw"))).await;
    let _second = db.relay(&store, AGES);
    assert_eq!(db.read(&store, 1).await, Some(0));
    db.set(1, 1).await;
    db.becomes(&store, 1, 1).await;
    assert!(!store.snapshot().link.hears_messages);
}

#[tokio::test]
async fn a_row_over_the_limit_clears_a_process_that_is_cut_off() {
    let (db, redis) = (Db::sqlite(4).await, Redis::start().await);
    let store = db.store(&redis).await;
    assert_eq!(db.read(&store, 1).await, Some(0));
    redis.kill();
    db.set(1, 1).await;
    db.insert("zeroblob(17000000)").await;
    let _relay = db.relay(&store, AGES);
    db.becomes(&store, 1, 1).await;
}

#[tokio::test]
async fn an_outage_does_not_widen_the_entries_of_a_log_to_a_clearing() {
    let redis = Redis::start().await;
    let store = ready(crate::support::builder("shop").redis(redis.url())).await;
    redis.kill();
    eventually("Redis to count as down", || store.health().is_err()).await;
    // Where the cache is not declared, each of these keys has many readings.
    let keys = (0..1500).map(|id| format!(r#"{{"cache": "page", "key": [{id}, "en"]}}"#));
    let changes = serde_json::from_str(&format!("[{}]", Vec::from_iter(keys).join(",")));
    let cursor = Cursor::new(&store, "a log").unwrap();
    assert!(cursor.apply(changes.unwrap()).await.is_err());
    assert_eq!(store.snapshot().link.invalidations.queued, 4096);
}
