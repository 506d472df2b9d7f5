//! Warm-ups in one process, on a paused clock.

use std::time::Duration;

use cache_layer::{ErrorKind, Guard, Rate, Store, WarmUp, WarmUpState, cached};
use futures_util::stream;
use tokio::time::sleep;

use crate::shop::*;

const SECOND: Duration = Duration::from_secs(1);

fn store() -> Store {
    Store::builder("shop").build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_keeps_to_its_concurrency_and_loads_only_what_is_missing() {
    #[cached(ttl = "1h", skip(db))]
    async fn slow(db: &Db, id: u64) -> u64 {
        db.gate.run(sleep(SECOND)).await;
        id
    }
    let (store, db) = (store(), Db::with(0..0));
    store.scope(slow(&db, 0)).await;
    let warm_up = WarmUp::new()
        .max_concurrent(4)
        .run(0..21, |id| slow(&db, id));
    let summary = store.scope(warm_up).await.unwrap();
    assert_eq!(
        (summary.total, summary.warmed, summary.loaded),
        (Some(21), 21, 20)
    );
    assert_eq!(
        (summary.state, summary.elapsed.as_secs()),
        (WarmUpState::Completed, 5)
    );
    assert_eq!(db.gate.peak(), 4);
}

#[tokio::test(start_paused = true)]
async fn it_keeps_to_its_rate_and_reports_as_it_goes() {
    let db = Db::with(0..0);
    let warm_up = WarmUp::new().rate_limit(Rate::per_second(10).burst(1));
    let mut handle = warm_up.handle();
    spawn(&store(), async move {
        warm_up.run(0..50, |id| item(&db, id)).await
    });
    let mut reports = Vec::new();
    while let Some(progress) = handle.changed().await {
        assert!(u128::from(progress.done()) <= 1 + progress.elapsed.as_millis() / 100);
        reports.push(progress.done());
    }
    reports.dedup();
    assert_eq!(reports[reports.len() - 49..], Vec::from_iter(2..=50));
    assert_eq!(handle.finished().await.elapsed.as_secs(), 4);
}

#[tokio::test(start_paused = true)]
async fn it_slows_down_for_refusals_that_a_fallback_or_an_outer_function_hides() {
    #[cached(ttl = "1h", guard = guard, failure = any, fallback = Ok(0), skip(db, guard))]
    async fn guarded(db: &Db, guard: &Guard, id: u64) -> Result<u64, String> {
        db.gate.run(sleep(SECOND / 10)).await;
        Ok(id)
    }
    #[cached(ttl = "1h", skip(db, guard))]
    async fn outer(db: &Db, guard: &Guard, id: u64) -> Result<u64, String> {
        let inner = guarded(db, guard, id).await?;
        (inner == id).then_some(id).ok_or_else(String::new)
    }
    let guard = || Guard::builder("db").max_wait(Duration::ZERO);
    for guard in [
        guard().max_concurrent(3),
        guard().rate_limit(Rate::per_second(20)),
    ] {
        let (store, db, guard) = (store(), Db::with(0..0), guard.build().unwrap());
        let warm_up = || WarmUp::new().max_concurrent(64);
        let direct = store
            .scope(warm_up().run(1..201, |id| guarded(&db, &guard, id)))
            .await;
        let nested = store
            .scope(warm_up().run(201..401, |id| outer(&db, &guard, id)))
            .await;
        for summary in [direct.unwrap(), nested.unwrap()] {
            assert_eq!((summary.loaded, summary.failed), (200, 0), "{summary:?}");
            assert!((1..400).contains(&summary.refusals), "{summary:?}");
            assert!(summary.elapsed < 30 * SECOND, "{summary:?}");
        }
        assert_eq!(db.gate.count(), 400);
    }
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_after_errors_and_panics_also_of_batches() {
    #[cached(ttl = "1h", batch = ids)]
    async fn fragile(ids: Vec<u64>) -> Result<std::collections::HashMap<u64, u64>, String> {
        assert_ne!(ids[0], 3, "a panic that the test expects");
        (ids[0] != 5)
            .then(|| [(ids[0], 1)].into())
            .ok_or_else(String::new)
    }
    let warm_up = WarmUp::new().run((0..10).map(|id| vec![id, id + 100]), fragile);
    let summary = store().scope(warm_up).await.unwrap();
    assert_eq!((summary.warmed, summary.loaded, summary.failed), (8, 8, 2));
}

#[tokio::test(start_paused = true)]
async fn it_goes_on_after_a_panic_that_comes_before_the_call() {
    let db = Db::with(0..3);
    let warm_up = WarmUp::new().run(["1", "x", "2"], |id| item(&db, id.parse().unwrap()));
    let summary = store().scope(warm_up).await.unwrap();
    assert_eq!((summary.warmed, summary.failed), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn cancelling_dropping_and_the_time_limit_each_end_it_and_its_calls() {
    for way in ["cancel", "drop", "wait"] {
        let db = Db::with(0..0);
        db.gate.close();
        let warm_up = WarmUp::new().time_limit(3600 * SECOND);
        let (handle, own) = (warm_up.handle(), db.clone());
        let task = spawn(&store(), async move {
            warm_up.run(0.., |id| item(&own, id)).await
        });
        sleep(SECOND).await;
        assert_eq!((db.gate.active(), handle.progress().total), (8, None));
        match way {
            "cancel" => handle.cancel(),
            "drop" => task.abort(),
            _ => {}
        }
        let state = if way == "wait" {
            WarmUpState::TimedOut
        } else {
            WarmUpState::Cancelled
        };
        assert_eq!(handle.finished().await.state, state);
        assert_eq!((db.gate.active(), db.gate.count()), (0, 8));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_stream_and_bad_settings_are_errors_that_end_the_wait() {
    let (store, db) = (store(), Db::with(0..0));
    for (warm_up, kind, warmed) in [
        (WarmUp::new(), ErrorKind::Source, 2),
        (WarmUp::new().max_concurrent(0), ErrorKind::Settings, 0),
        (
            WarmUp::new().rate_limit(Rate::per_second(0)),
            ErrorKind::Settings,
            0,
        ),
    ] {
        let (handle, keys) = (
            warm_up.handle(),
            stream::iter([Ok(1), Ok(2), Err("reset"), Ok(3)]),
        );
        let outcome = store
            .scope(warm_up.run_stream(keys, |id| item(&db, id)))
            .await;
        assert_eq!(outcome.unwrap_err().kind(), kind);
        let summary = handle.finished().await;
        assert_eq!(
            (summary.state, summary.warmed),
            (WarmUpState::Failed, warmed)
        );
    }
}
