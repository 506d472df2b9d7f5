use std::time::Duration;

use cache_layer::{Policy, Source, cached, with_status};

use crate::support::{Db, Failure, Row, isolated, pass, settle, sourced, two_stores};

/// The call loads, is a hit until `seconds` have all but passed, and then loads again.
async fn lasts<T>(db: &Db, seconds: f64, call: impl AsyncFn() -> T) {
    let before = db.loads();
    call().await;
    pass(seconds - 0.002).await;
    call().await;
    assert_eq!(db.loads() - before, 1, "it expired early");
    pass(0.003).await;
    call().await;
    assert_eq!(db.loads() - before, 2, "it expired late");
}

#[tokio::test(start_paused = true)]
async fn a_duration_is_seconds_a_string_or_an_expression() {
    #[cached(ttl = 90, skip(db))]
    async fn seconds(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = "1h30m", skip(db))]
    async fn hours(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = "20ms", skip(db))]
    async fn millis(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = minutes * 60, skip(db))]
    async fn argument(db: &Db, minutes: u32) -> Row {
        db.read().await
    }
    #[cached(ttl = Duration::from_millis(1500), skip(db))]
    async fn duration(db: &Db) -> Row {
        db.read().await
    }

    isolated(async |db| {
        lasts(db, 90.0, async || seconds(db).await).await;
        lasts(db, 5400.0, async || hours(db).await).await;
        lasts(db, 0.02, async || millis(db).await).await;
        lasts(db, 120.0, async || argument(db, 2).await).await;
        lasts(db, 1.5, async || duration(db).await).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_absence_lasts_for_null_ttl_or_the_lesser_of_ttl_and_a_minute() {
    #[cached(ttl = ttl, jitter = 1000, skip(db))]
    async fn by_default(db: &Db, ttl: u64) -> Row {
        db.read().await
    }
    #[cached(ttl = 3600, null_ttl = null_ttl, skip(db))]
    async fn stated(db: &Db, null_ttl: u64) -> Row {
        db.read().await
    }

    isolated(async |db| {
        db.set(Ok(None));
        lasts(db, 60.0, async || by_default(db, 3600).await).await;
        lasts(db, 5.0, async || by_default(db, 5).await).await;
        lasts(db, 7.0, async || stated(db, 7).await).await;
        for _ in 0..2 {
            assert_eq!(sourced(stated(db, 0)).await, (Ok(None), Some(Source::Load)));
        }
    })
    .await;
}

#[cached(ttl = forever, jitter = 60, skip(db))]
async fn constant(db: &Db) -> Row {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn forever_outlasts_years() {
    isolated(async |db| {
        constant(db).await.unwrap();
        let years = Duration::from_secs(2 * 365 * 86_400);
        tokio::time::advance(years).await;
        let status = with_status(constant(db)).await.1.unwrap();
        assert_eq!((status.source, status.age), (Source::Local, years));
    })
    .await;
}

#[tokio::test]
async fn forever_has_no_expiry_in_redis() {
    let ((redis, first, second), db) = (two_stores().await, Db::new());
    first.scope(constant(&db)).await.unwrap();
    assert_eq!(
        second.scope(sourced(constant(&db))).await.1,
        Some(Source::Redis)
    );
    let key = "test:fn/attribute.expiry.constant:!";
    assert_eq!(redis.query::<i64>(("PTTL", key)).await, -1);
}

#[tokio::test]
async fn a_ttl_of_zero_stores_nothing_in_either_tier() {
    #[cached(ttl = 0, jitter = 60, skip(db))]
    async fn zero(db: &Db) -> Row {
        db.read().await
    }

    let ((redis, store, _), db) = (two_stores().await, Db::new());
    for row in [Some(1), Some(2), None, None] {
        db.set(Ok(row));
        assert_eq!(
            store.scope(sourced(zero(&db))).await,
            (Ok(row), Some(Source::Load))
        );
    }
    assert_eq!(redis.keys("test:fn/*").await, [""; 0]);
}

#[tokio::test]
async fn redis_is_given_a_ttl_to_the_millisecond() {
    #[cached(ttl = "1h 500ms")]
    async fn precise() -> u8 {
        1
    }

    let (redis, store, _) = two_stores().await;
    let start = std::time::Instant::now();
    store.scope(precise()).await;
    let left: u128 = redis
        .query(("PTTL", &redis.keys("test:fn/*").await[0]))
        .await;
    // A process knows Redis's clock only to within a round trip.
    let error = left.abs_diff(3_600_500);
    assert!(error <= start.elapsed().as_millis() + 400, "{left}");
}

#[tokio::test(start_paused = true)]
async fn a_computed_ttl_counts_from_the_start_of_the_load_and_has_no_jitter() {
    #[cached(ttl = |seconds| *seconds, jitter = 1000, skip(db))]
    async fn token(db: &Db, takes: u32) -> Row {
        tokio::time::sleep(Duration::from_secs(takes.into())).await;
        db.read().await
    }

    isolated(async |db| {
        db.set(Ok(Some(30)));
        lasts(db, 30.0, async || token(db, 0).await).await;
        lasts(db, 20.0, async || token(db, 10).await).await;

        // It had expired by the time that it arrived.
        for _ in 0..2 {
            assert_eq!(
                sourced(token(db, 31)).await,
                (Ok(Some(30)), Some(Source::Load))
            );
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_from_configuration_gives_every_timing() {
    #[cached(policy = policy, skip(db, policy))]
    async fn configured(db: &Db, policy: &Policy) -> Row {
        db.read().await
    }

    let text = r#"{ "ttl": "10s", "stale_while_revalidate": 5, "stale_if_error": "1m" }"#;
    let policy: Policy = serde_json::from_str(text).unwrap();
    isolated(async |db| {
        configured(db, &policy).await.unwrap();
        db.set(Ok(Some(2)));
        pass(12.0).await;
        assert_eq!(
            sourced(configured(db, &policy)).await,
            (Ok(Some(1)), Some(Source::Stale))
        );
        settle().await;
        db.set(Err(Failure::Down));
        pass(69.0).await;
        assert_eq!(configured(db, &policy).await, Ok(Some(2)));
        pass(2.0).await;
        assert_eq!(configured(db, &policy).await, Err(Failure::Down));
    })
    .await;
}

#[test]
fn a_policy_survives_being_written_and_read() {
    let policy = Policy::new(Policy::FOREVER)
        .null_ttl(Duration::from_millis(1500))
        .soft_timeout(Duration::ZERO)
        .lock(false);
    let text = serde_json::to_string(&policy).unwrap();
    assert_eq!(serde_json::from_str::<Policy>(&text).unwrap(), policy);
}

#[test]
fn a_bad_policy_is_an_error_that_names_the_cause() {
    for (text, cause) in [
        ("{}", "missing field `ttl`"),
        (r#"{ "ttl": 1, "jiter": 1 }"#, "unknown field `jiter`"),
        (r#"{ "ttl": -1 }"#, "a number of seconds"),
        (r#"{ "ttl": 1e300 }"#, "a number of seconds"),
        (r#"{ "ttl": "NaN" }"#, "a number of seconds"),
        (r#"{ "ttl": "soon" }"#, "a number of seconds"),
    ] {
        let error = serde_json::from_str::<Policy>(text)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}
