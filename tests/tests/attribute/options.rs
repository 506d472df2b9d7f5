use std::sync::Arc;

use cache_layer::{BreakerState, Cache, Guard, Rate, Secret, Source, cached};
use cache_layer_tests::eventually_async;
use futures_util::future::join_all;

use crate::support::{Db, Failure, Row, isolated, pass, sourced, two_stores};

#[cached(ttl = 10, stale_if_error = 10, guard = guard, failure = Failure::is_down, fallback = Ok(Some(id)), skip(db, guard))]
async fn lenient(db: &Db, guard: &Guard, id: u32) -> Row {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn a_refusal_gives_the_stale_copy_then_the_fallback_and_else_an_error() {
    #[cached(ttl = 10, guard = guard, failure = any, skip(db, guard))]
    async fn strict(db: &Db, guard: &Guard) -> Row {
        db.read().await
    }

    let guard = Guard::builder("db")
        .rate_limit(Rate::per_minute(1))
        .build()
        .unwrap();
    isolated(async |db| {
        lenient(db, &guard, 7).await.unwrap();
        pass(11.0).await;
        assert_eq!(
            sourced(lenient(db, &guard, 7)).await,
            (Ok(Some(1)), Some(Source::Stale))
        );
        pass(10.0).await;
        assert_eq!(sourced(lenient(db, &guard, 7)).await, (Ok(Some(7)), None));
        assert_eq!(
            (strict(db, &guard).await, db.loads()),
            (Err(Failure::Refused), 1)
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fallback_stands_in_for_failures_only_and_is_not_stored() {
    let guard = Guard::builder("db").build().unwrap();
    isolated(async |db| {
        db.set(Err(Failure::Down));
        assert_eq!(lenient(db, &guard, 7).await, Ok(Some(7)));
        db.set(Err(Failure::Forbidden));
        assert_eq!(lenient(db, &guard, 7).await, Err(Failure::Forbidden));
        db.set(Ok(Some(2)));
        assert_eq!(lenient(db, &guard, 7).await, Ok(Some(2)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_failures_count_for_the_breaker() {
    let guard = Guard::builder("db").build().unwrap();
    isolated(async |db| {
        for (error, state) in [
            (Failure::Forbidden, BreakerState::Closed),
            (Failure::Down, BreakerState::Open),
        ] {
            db.set(Err(error));
            for id in 0..200 {
                drop(lenient(db, &guard, id).await);
            }
            assert_eq!(guard.snapshot().state, state);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_clone_is_shared_with_the_waiters() {
    #[cached(ttl = 10, skip(db))]
    async fn slow(db: &Db) -> Row {
        pass(1.0).await;
        db.read().await
    }

    isolated(async |db| {
        db.set(Err(Failure::Down));
        assert_eq!(
            join_all((0..50).map(|_| slow(db))).await,
            vec![Err(Failure::Down); 50]
        );
        assert_eq!(db.loads(), 1);
    })
    .await;
}

static REQUIRED: Cache<u32, u32> = Cache::new("required");

#[cached(ttl = 3600, absent = Failure::NotFound, validate = id > 0, cache = REQUIRED, key = id, skip(db))]
async fn required(db: &Db, id: u32) -> Result<u32, Failure> {
    db.read().await?.ok_or(Failure::NotFound)
}

#[tokio::test]
async fn an_absent_error_is_shared_through_redis_and_ends_on_invalidation() {
    let ((redis, first, second), db) = (two_stores().await, Db::new());
    db.set(Ok(None));
    for (store, source) in [
        (&first, Source::Load),
        (&second, Source::Redis),
        (&second, Source::Local),
    ] {
        let answer = store.scope(sourced(required(&db, 1))).await;
        assert_eq!(answer, (Err(Failure::NotFound), Some(source)));
    }
    assert!((1..=61).contains(&redis.query::<i64>(("TTL", "test:required:1")).await));

    db.set(Ok(Some(2)));
    second.scope(REQUIRED.invalidate(&1)).await.unwrap();
    assert_eq!(second.scope(required(&db, 1)).await, Ok(2));
}

#[tokio::test]
async fn an_invalid_argument_is_answered_with_nothing_looked_up_or_stored() {
    #[cached(ttl = 60, validate = !name.is_empty(), skip(db))]
    async fn optional(db: &Db, name: &str) -> Row {
        db.read().await.map(|_| name.parse().ok())
    }

    let ((redis, store, _), db) = (two_stores().await, Db::new());
    assert_eq!(store.scope(optional(&db, "")).await, Ok(None));
    assert_eq!(store.scope(required(&db, 0)).await, Err(Failure::NotFound));
    assert_eq!(db.loads(), 0);
    assert_eq!(
        [
            redis.keys("test:fn/*").await,
            redis.keys("test:required*").await
        ]
        .concat(),
        [""; 0]
    );

    let valid_then_invalid = async { (optional(&db, "7").await, optional(&db, "").await) };
    assert_eq!(
        store.scope(sourced(valid_then_invalid)).await,
        ((Ok(Some(7)), Ok(None)), None)
    );
}

#[tokio::test]
async fn versions_miss_each_other_and_one_invalidation_reaches_them_all() {
    static PRICES: Cache<(), Option<u32>> = Cache::new("price");
    #[cached(ttl = 3600, cache = PRICES, skip(db))]
    async fn euros(db: &Db) -> Row {
        db.read().await
    }
    #[cached(ttl = 3600, cache = PRICES, version = 1, skip(db))]
    async fn cents(db: &Db) -> Row {
        Ok(db.read().await?.map(|euros| euros * 100))
    }

    let ((_redis, old, new), db) = (two_stores().await, Db::new());
    let both = async || [old.scope(euros(&db)).await, new.scope(cents(&db)).await];
    for _ in 0..10 {
        assert_eq!(both().await, [Ok(Some(1)), Ok(Some(100))]);
    }
    assert_eq!(db.loads(), 2);

    db.set(Ok(Some(2)));
    old.scope(PRICES.invalidate(&())).await.unwrap();
    eventually_async("both to reload", || async {
        both().await == [Ok(Some(2)), Ok(Some(200))]
    })
    .await;
}

#[tokio::test]
async fn a_secret_reaches_redis_only_as_a_hash() {
    static SESSIONS: Cache<(u8, Secret), usize> = Cache::new("session");
    #[cached(ttl = 3600, cache = SESSIONS, secret(token))]
    async fn session(tenant: u8, token: &str) -> usize {
        token.len() + usize::from(tenant)
    }
    #[cached(ttl = 3600, key = format!("bearer {token}"), secret(token))]
    async fn derived(token: String) -> usize {
        token.len()
    }

    let (redis, store, _) = two_stores().await;
    let test = async {
        assert_eq!(
            [session(0, "hunter2").await, session(0, "hunter22").await],
            [7, 8]
        );
        derived("hunter2".into()).await;
        let keys = redis.keys("*").await;
        assert_eq!(keys.iter().filter(|key| key.contains("sha256-")).count(), 3);
        assert!(keys.iter().all(|key| !key.contains("hunter")), "{keys:?}");

        assert_eq!(sourced(session(0, "hunter2")).await.1, Some(Source::Local));
        SESSIONS
            .invalidate(&(0, Secret::new("hunter2")))
            .await
            .unwrap();
        assert_eq!(sourced(session(0, "hunter2")).await.1, Some(Source::Load));
    };
    store.scope(test).await;
}

#[tokio::test(start_paused = true)]
async fn capacity_bounds_the_entries_in_the_process() {
    #[cached(ttl = 60, capacity = 10, local = true, skip(witness))]
    async fn held(witness: &Arc<()>, _id: u32) -> Arc<()> {
        witness.clone()
    }

    isolated(async |_| {
        let witness = Arc::new(());
        for id in 0..1000 {
            held(&witness, id).await;
        }
        let mut hits = 0;
        for id in (0..1000).rev() {
            hits += usize::from(sourced(held(&witness, id)).await.1 == Some(Source::Local));
        }
        assert!((1..=10).contains(&hits), "{hits}");
    })
    .await;
}

#[tokio::test]
async fn local_values_stay_out_of_redis_but_hear_invalidations() {
    #[derive(Clone, Debug, PartialEq)]
    struct NoSerde(Option<u32>);
    static HANDLES: Cache<u8, NoSerde> = Cache::new("handle");
    #[cached(ttl = 3600, local = true, cache = HANDLES, key = id, skip(db))]
    async fn handle(db: &Db, id: u8) -> NoSerde {
        NoSerde(db.read().await.unwrap())
    }

    let ((redis, first, second), db) = (two_stores().await, Db::new());
    for store in [&first, &second, &first, &second] {
        store.scope(handle(&db, 1)).await;
    }
    assert_eq!(
        (db.loads(), redis.keys("test:handle:*").await.len()),
        (2, 0)
    );

    db.set(Ok(Some(2)));
    first.scope(HANDLES.invalidate(&1)).await.unwrap();
    eventually_async("the other to reload", || async {
        second.scope(handle(&db, 1)).await == NoSerde(Some(2))
    })
    .await;
}
