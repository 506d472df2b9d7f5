//! A writer reads its own write right after a plain commit. No relay runs in these tests.

use cache_layer::relay::Hold;
use cache_layer::{Source, Store, add_tag, cached, with_status};
use cache_layer_tests::{Redis, eventually_async};
use futures_util::future::join_all;

use crate::support::{Db, PRODUCTS, key, on_both, price, ready};

on_both!(
    what_is_read_between_the_push_and_the_commit_is_not_kept,
    a_call_after_the_commit_does_not_join_a_load_from_before_it,
    a_rollback_leaves_redis_alone_and_caching_resumes,
);

#[cached(ttl = "1h", skip(db))]
async fn page(db: &Db, id: i64) -> Option<i64> {
    price(db, id).await
}

#[cached(ttl = "1h", skip(db))]
async fn tagged_late(db: &Db, id: i64) -> Option<i64> {
    let cents = db
        .number(&format!("SELECT cents FROM products WHERE id = {id}"))
        .await;
    add_tag(format_args!("product:{id}"));
    cents
}

async fn is_cached_again(db: &Db, store: &Store) {
    eventually_async("the hold to end", || async {
        let (_, status) = store.scope(with_status(page(db, 1))).await;
        status.unwrap().source == Source::Local
    })
    .await;
}

async fn what_is_read_between_the_push_and_the_commit_is_not_kept(db: Db) {
    let redis = Redis::start().await;
    let (shared, other) = (db.store(&redis).await, db.store(&redis).await);
    let rows = [
        &key(1),
        r#"[{"tag": "product:1"}]"#,
        r#"[{"cache": "product"}]"#,
    ];
    let mut cents = 0;
    for store in [&shared, &ready(db.builder()).await] {
        for changes in rows {
            let read = async |store: &Store| {
                let mut all = vec![db.read(store, 1).await, store.scope(page(&db, 1)).await];
                all.extend(store.scope(PRODUCTS.get(&1)).await);
                if changes.contains("tag") {
                    all.push(store.scope(tagged_late(&db, 1)).await);
                }
                all.dedup();
                all
            };
            assert_eq!(read(store).await, [Some(cents)]);
            let mut open = db.begin().await;
            open.set(1, cents + 1).await;
            open.push(store, changes).await;
            // Another process puts the old value in Redis, whatever this one has done there.
            read(&other).await;
            assert_eq!(read(store).await, [Some(cents)]);
            open.commit().await;
            cents += 1;
            assert_eq!(read(store).await, [Some(cents)], "{changes}");
            is_cached_again(&db, store).await;
            assert_eq!(read(store).await, [Some(cents)], "{changes}");
        }
    }
}

async fn a_call_after_the_commit_does_not_join_a_load_from_before_it(db: Db) {
    let store = ready(db.builder()).await;
    let mut open = db.begin().await;
    open.set(1, 1).await;
    open.push(&store, &key(1)).await;
    // This hold stands for a commit that the process has yet to see.
    let changes: cache_layer::Invalidation = serde_json::from_str(&key(1)).unwrap();
    let _hold = store.scope(async { Hold::new(&changes) }).await;

    db.loads.close();
    let later = async {
        db.loads.reached(1).await;
        open.commit().await;
        let calls = join_all((0..20).map(|_| db.read(&store, 1)));
        let release = async {
            db.loads.release(1);
            db.loads.reached(2).await;
            db.loads.open();
        };
        tokio::join!(biased; calls, release).0
    };
    let (earlier, later) = tokio::join!(db.read(&store, 1), later);
    assert_eq!((earlier, later), (Some(0), vec![Some(1); 20]));
    let loads = db.loads.count();
    assert!(loads <= 3, "the later calls should share a load: {loads}");
}

async fn a_rollback_leaves_redis_alone_and_caching_resumes(db: Db) {
    let redis = Redis::start().await;
    let (store, other) = (db.store(&redis).await, db.store(&redis).await);
    db.read(&store, 1).await;
    let mut open = db.begin().await;
    open.set(1, 1).await;
    open.push(&store, &key(1)).await;
    open.rollback().await;
    is_cached_again(&db, &store).await;

    let loads = db.loads.count();
    assert_eq!(
        [db.read(&store, 1).await, db.read(&other, 1).await],
        [Some(0); 2]
    );
    assert_eq!(
        (db.loads.count(), db.count("cache_outbox").await),
        (loads, 0)
    );
}
