//! Floods of absent keys, where there is no filter.

use cache_layer::{Source, Store, WarmUp, cached, with_status};
use cache_layer_tests::{Redis, eventually_async};

use crate::shop::*;

async fn flood<F: Future>(store: &Store, keys: u64, read: impl FnMut(u64) -> F) {
    let flood = WarmUp::new()
        .max_concurrent(256)
        .run(1000..1000 + keys, read);
    assert_eq!(store.scope(flood).await.unwrap().warmed, keys);
}

#[tokio::test]
async fn a_flood_keeps_the_local_tier_at_its_capacity_and_the_hot_keys_in_it() {
    #[cached(ttl = "1h", capacity = 1000, skip(db))]
    async fn small(db: &Db, id: u64) -> Option<u32> {
        db.row(id).await
    }
    let (store, db) = (Store::builder("shop").build().unwrap(), Db::with(0..500));
    let count_local = async |ids: std::ops::Range<u64>| {
        let mut local = 0;
        for id in ids.rev() {
            let (_, status) = store.scope(with_status(small(&db, id))).await;
            local += usize::from(status.unwrap().source == Source::Local);
        }
        local
    };
    assert_eq!(
        (count_local(0..500).await, count_local(0..500).await),
        (0, 500)
    );
    flood(&store, 20_000, |id| small(&db, id)).await;
    assert_eq!(count_local(0..500).await, 500);
    assert!(count_local(19_000..21_000).await <= 500);
}

#[tokio::test]
async fn a_flood_leaves_at_most_ten_thousand_absences_in_redis() {
    #[cached(ttl = "1h", null_ttl = "1h", skip(db))]
    async fn lasting(db: &Db, id: u64) -> Option<u32> {
        db.row(id).await
    }
    let redis = Redis::start().await;
    let (store, db) = (connect(redis.url()).await, Db::with(0..1));
    flood(&store, 11_000, |id| lasting(&db, id)).await;
    assert_eq!(redis.keys("shop:fn/*").await.len(), 10_000);
    store.scope(lasting(&db, 0)).await;
    assert_eq!(redis.keys("shop:fn/*").await.len(), 10_001);
}

#[tokio::test]
async fn the_tag_of_an_absence_lasts_minutes_and_that_of_a_value_outlasts_it() {
    let redis = Redis::start().await;
    let (store, db) = (connect(redis.url()).await, Db::with(0..1));
    store.scope(tagged(&db, 7)).await;
    store.scope(tagged(&db, 0)).await;
    let mut lives = Vec::new();
    for key in redis.keys("shop:#tag:*").await {
        lives.push(redis.query::<i64>(("TTL", key)).await);
    }
    assert!(
        matches!(lives[..], [(3600..), (3600..), 60..=200]),
        "{lives:?}"
    );
}

#[tokio::test]
async fn the_tags_of_loads_that_store_nothing_go_within_a_lease() {
    #[cached(ttl = "1h", tags = ["row:{id}"])]
    async fn failing(id: u64) -> Result<u32, u64> {
        Err(id)
    }
    let redis = Redis::start().await;
    let lease = std::time::Duration::from_millis(500);
    let store = open(builder().redis(redis.url()).lease(lease)).await;
    for id in 0..20 {
        store.scope(failing(id)).await.unwrap_err();
    }
    eventually_async("the tags expire", || async {
        redis.keys("shop:#tag:*").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn validate_answers_before_redis_or_the_origin_is_asked() {
    #[cached(ttl = 60, cache = ITEMS, validate = id < 100, skip(db))]
    async fn checked(db: &Db, id: u64) -> Option<u32> {
        db.row(id).await
    }
    let redis = Redis::start().await;
    let (store, db) = (connect(redis.url()).await, Db::with(0..200));
    assert_eq!(store.scope(item(&db, 100)).await, Some(1));
    redis.reset_counts().await;
    for id in 100..200 {
        assert_eq!(store.scope(checked(&db, id)).await, None);
    }
    assert_eq!((db.gate.count(), redis.counts().await.of("mget")), (1, 0));
}
