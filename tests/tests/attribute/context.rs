//! `refresh`, `bypass`, `with_status` and `Invalidation::after`.

use std::time::Duration;

use cache_layer::{Cache, Guard, Invalidation, Rate, Source, bypass, cached, refresh, with_status};
use cache_layer_tests::{eventually_async, within};

use crate::support::{Db, Failure, Row, isolated, pass, settle, sourced, spawn, two_stores};

static ROWS: Cache<(), Option<u32>> = Cache::new("setting");

#[cached(ttl = forever, cache = ROWS, skip(db))]
async fn row(db: &Db) -> Row {
    db.read().await
}

#[cached(ttl = forever, skip(db))]
async fn outer(db: &Db) -> Row {
    Ok(row(db).await?.map(|row| row * 10))
}

/// Starts a refresh that reads `value`, and waits until it is held at the closed gate.
async fn begin_refresh(db: &Db, value: u32) -> tokio::task::JoinHandle<Row> {
    db.set(Ok(Some(value)));
    let (own, load) = (db.clone(), db.loads() + 1);
    let task = spawn(async move { refresh(row(&own)).await });
    db.gate.reached(load).await;
    task
}

#[tokio::test(start_paused = true)]
async fn a_refresh_leaves_no_gap_for_readers() {
    isolated(async |db| {
        row(db).await.unwrap();
        db.gate.close();
        let refreshing = begin_refresh(db, 2).await;
        assert_eq!(row(db).await, Ok(Some(1)));
        db.gate.open();
        assert_eq!(refreshing.await.unwrap(), Ok(Some(2)));
        assert_eq!((row(db).await, db.loads()), (Ok(Some(2)), 2));
    })
    .await;
}

#[tokio::test]
async fn other_stores_see_no_gap_and_then_the_new_value_without_loading() {
    let ((_redis, writer, reader), db) = (two_stores().await, Db::new());
    writer.scope(row(&db)).await.unwrap();
    db.gate.close();
    let refreshing = writer.scope(begin_refresh(&db, 2)).await;
    let during = within("the old value", reader.scope(sourced(row(&db)))).await;
    assert_eq!(during, (Ok(Some(1)), Some(Source::Redis)));

    db.gate.open();
    refreshing.await.unwrap().unwrap();
    eventually_async("the new value", || async {
        reader.scope(row(&db)).await == Ok(Some(2))
    })
    .await;
    assert_eq!(db.loads(), 2);
}

#[tokio::test]
async fn of_overlapping_refreshes_the_later_wins_whichever_ends_first() {
    for (same_store, order) in [
        (true, [0, 1]),
        (true, [1, 0]),
        (false, [0, 1]),
        (false, [1, 0]),
    ] {
        let ((_redis, first, second), db) = (two_stores().await, Db::new());
        first.scope(row(&db)).await.unwrap();
        db.gate.close();
        let later = if same_store { &first } else { &second };
        let mut tasks = [
            first.scope(begin_refresh(&db, 2)).await,
            later.scope(begin_refresh(&db, 3)).await,
        ];
        for place in order {
            db.gate.release(2 + place);
            assert_eq!(
                (&mut tasks[place]).await.unwrap(),
                Ok(Some(2 + place as u32))
            );
        }
        db.gate.open();
        db.set(Err(Failure::Down));
        assert_eq!(later.scope(row(&db)).await, Ok(Some(3)));
        for store in [&first, &second] {
            eventually_async("the later value", || async {
                store.scope(row(&db)).await == Ok(Some(3))
            })
            .await;
        }
        assert_eq!(db.loads(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_does_not_join_an_earlier_load_and_fences_it() {
    isolated(async |db| {
        db.gate.close();
        let own = db.clone();
        let earlier = spawn(async move { row(&own).await });
        db.gate.reached(1).await;
        db.gate.release(2);
        assert_eq!(begin_refresh(db, 2).await.await.unwrap(), Ok(Some(2)));
        db.gate.open();
        assert_eq!(earlier.await.unwrap(), Ok(Some(1)));
        assert_eq!((row(db).await, db.loads()), (Ok(Some(2)), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_gives_its_error_and_keeps_the_old_value() {
    isolated(async |db| {
        row(db).await.unwrap();
        db.set(Err(Failure::Down));
        assert_eq!(refresh(row(db)).await, Err(Failure::Down));
        assert_eq!((row(db).await, db.loads()), (Ok(Some(1)), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refresh_reaches_only_the_outermost_calls() {
    isolated(async |db| {
        outer(db).await.unwrap();
        db.set(Ok(Some(2)));
        assert_eq!(refresh(outer(db)).await, Ok(Some(10)));
        let both = refresh(async { [row(db).await, outer(db).await] }).await;
        assert_eq!(both, [Ok(Some(2)), Ok(Some(20))]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_key_that_never_expires_is_refreshed_on_a_timer() {
    isolated(async |db| {
        let own = db.clone();
        let timer = spawn(async move {
            let mut ticks = tokio::time::interval(Duration::from_secs(60));
            loop {
                ticks.tick().await;
                refresh(row(&own)).await.unwrap();
            }
        });
        settle().await;
        for value in 1..=5 {
            assert_eq!(
                sourced(row(db)).await,
                (Ok(Some(value)), Some(Source::Local))
            );
            db.set(Ok(Some(value + 1)));
            pass(60.0).await;
        }
        timer.abort();
    })
    .await;
}

#[tokio::test]
async fn a_bypass_neither_reads_nor_writes_however_deep() {
    let ((redis, store, _), db) = (two_stores().await, Db::new());
    let test = async {
        assert_eq!(bypass(outer(&db)).await, Ok(Some(10)));
        assert_eq!(redis.keys("test:setting*").await, [""; 0]);
        outer(&db).await.unwrap();

        db.set(Ok(Some(2)));
        assert_eq!(bypass(outer(&db)).await, Ok(Some(20)));
        assert_eq!(bypass(refresh(row(&db))).await, Ok(Some(2)));
        assert_eq!(refresh(bypass(row(&db))).await, Ok(Some(2)));
        assert_eq!(
            [row(&db).await, outer(&db).await],
            [Ok(Some(1)), Ok(Some(10))]
        );
    };
    store.scope(test).await;
    assert_eq!(db.loads(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_bypass_is_still_guarded() {
    #[cached(ttl = 60, guard = guard, failure = any, skip(db, guard))]
    async fn guarded(db: &Db, guard: &Guard) -> Row {
        db.read().await
    }

    let guard = Guard::builder("db")
        .rate_limit(Rate::per_minute(1))
        .build()
        .unwrap();
    isolated(async |db| {
        guarded(db, &guard).await.unwrap();
        assert_eq!(bypass(guarded(db, &guard)).await, Err(Failure::Refused));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_status_tells_the_source_and_age_of_the_outermost_call() {
    isolated(async |db| {
        db.gate.close();
        let (leader, waiter, ()) =
            tokio::join!(biased; sourced(row(db)), sourced(row(db)), async { db.gate.open() });
        assert_eq!(
            [leader.1, waiter.1],
            [Some(Source::Load), Some(Source::Merged)]
        );

        pass(7.0).await;
        let hit = with_status(row(db)).await.1.unwrap();
        assert_eq!(
            (hit.source, hit.age),
            (Source::Local, Duration::from_secs(7))
        );
        let load = with_status(outer(db)).await.1.unwrap();
        assert_eq!((load.source, load.age), (Source::Load, Duration::ZERO));
        assert_eq!(with_status(async {}).await.1, None);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_follows_its_commit_though_the_request_is_cancelled() {
    isolated(async |db| {
        row(db).await.unwrap();
        let own = db.clone();
        let commit = async move {
            pass(5.0).await;
            own.set(Ok(Some(2)));
        };
        let request = spawn(Invalidation::new().key(&ROWS, &()).after(commit));
        settle().await;
        request.abort();
        assert_eq!(sourced(row(db)).await, (Ok(Some(1)), Some(Source::Local)));
        pass(6.0).await;
        assert_eq!(row(db).await, Ok(Some(2)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_fails_or_panics_still_invalidates() {
    isolated(async |db| {
        let invalidation = || Invalidation::new().key(&ROWS, &());
        row(db).await.unwrap();
        let (committed, invalidated) = invalidation().after(async { Err::<(), _>("lost") }).await;
        assert_eq!((committed, invalidated.is_ok()), (Err("lost"), true));
        assert_eq!(sourced(row(db)).await.1, Some(Source::Load));

        let panicked = spawn(invalidation().after(async { panic!("in the commit") })).await;
        assert!(panicked.unwrap_err().is_panic());
        assert_eq!(sourced(row(db)).await.1, Some(Source::Load));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_bypass_reaches_into_the_commit() {
    isolated(async |db| {
        let own = db.clone();
        let commit = async move { (row(&own).await, row(&own).await) };
        bypass(Invalidation::new().after(commit)).await.1.unwrap();
        assert_eq!(db.loads(), 2);
    })
    .await;
}
