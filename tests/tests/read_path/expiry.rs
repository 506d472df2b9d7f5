//! How long values and absences last.

use std::time::Duration;

use cache_layer::cached;
use cache_layer_tests::Redis;
use tokio::time::{Instant, advance};

use crate::origin::{Origin, ROWS, Row, alone, connected, patient, row};

#[tokio::test]
async fn stored_ttls_spread_over_the_jitter() {
    let redis = Redis::start().await;
    let (store, origin) = (connected(patient(&redis.url())).await, Origin::open());
    let mut minutes = [0; 10];
    for id in 0..400 {
        let began = Instant::now();
        store.scope(row(&origin, id)).await.unwrap();
        let left = Duration::from_millis(redis.query(("PTTL", format!("test:row:{id}"))).await);
        let slack = began.elapsed() + Duration::from_millis(2);
        assert!(
            left + slack >= Duration::from_secs(3600) && left <= Duration::from_secs(4200) + slack,
            "{left:?}"
        );
        minutes[(left.as_secs().saturating_sub(3600) / 60).min(9) as usize] += 1;
    }
    // Each minute expects 40, with a deviation of 6.
    assert!(
        minutes.iter().all(|count| (8..=80).contains(count)),
        "{minutes:?}"
    );
}

#[tokio::test]
async fn an_absence_is_shared_for_a_minute_and_ends_on_invalidate() {
    let redis = Redis::start().await;
    let (store, other) = (
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    );
    let origin = Origin::open();
    origin.write(0);
    let began = Instant::now();
    assert_eq!(store.scope(row(&origin, 1)).await, Ok(None));
    let left = Duration::from_millis(redis.query(("PTTL", "test:row:1")).await);
    assert!(
        left.abs_diff(Duration::from_secs(60)) <= began.elapsed() + Duration::from_millis(2),
        "{left:?}"
    );

    origin.write(1);
    assert_eq!(other.scope(row(&origin, 1)).await, Ok(None));
    other.scope(ROWS.invalidate(&1)).await.unwrap();
    assert_eq!(other.scope(row(&origin, 1)).await, Ok(Some(1)));
}

#[tokio::test(start_paused = true)]
async fn an_absence_lasts_its_null_ttl_and_a_value_its_ttl() {
    let (store, origin) = (alone(), Origin::open());
    let after = async |millis| {
        advance(Duration::from_millis(millis)).await;
        store.scope(row(&origin, 1)).await.unwrap()
    };
    origin.write(0);
    assert_eq!(after(0).await, None);
    origin.write(1);
    assert_eq!((after(59_999).await, after(1).await), (None, Some(1)));
    origin.write(2);
    assert_eq!(
        (after(3_599_999).await, after(600_001).await),
        (Some(1), Some(2))
    );
}

#[cached(ttl = "300ms", skip(origin))]
async fn brief(origin: &Origin) -> Row {
    origin.read().await
}

#[tokio::test]
async fn a_copy_is_not_fresh_for_longer_than_the_entry_that_it_came_from() {
    let redis = Redis::start().await;
    let (loader, reader) = (
        connected(patient(&redis.url())).await,
        connected(patient(&redis.url())).await,
    );
    let (origin, newer) = (Origin::open(), Origin::open());
    newer.write(2);
    loader.scope(brief(&origin)).await.unwrap();

    // Whenever Redis has let the entry go, the copy must have gone before it.
    loop {
        let is_gone = redis.keys("test:fn/*").await.is_empty();
        if reader.scope(brief(&newer)).await == Ok(Some(2)) {
            break;
        }
        assert!(!is_gone);
    }
}

#[tokio::test]
async fn everything_in_redis_expires() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url())).await;
    store.scope(row(&Origin::open(), 1)).await.unwrap();
    store.invalidate_tag("unused").await.unwrap();

    let entry: i64 = redis.query(("PTTL", "test:row:1")).await;
    for key in redis.keys("*").await {
        let left: i64 = redis.query(("PTTL", &key)).await;
        assert!(key.starts_with("test:") && left > 0, "{key} {left}");
        assert!(
            left > entry || !["test:#store", "test:#cache:row"].contains(&&*key),
            "{key} {left}"
        );
    }
}
