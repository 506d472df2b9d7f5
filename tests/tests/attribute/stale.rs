use std::time::Duration;

use cache_layer::{Cache, Source, cached, with_status};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::{Db, Failure, Row, isolated, pass, settle, sourced, spawn};

static ROWS: Cache<(), Option<u32>> = Cache::new("lenient");

#[cached(ttl = 10, stale_if_error = 50, null_ttl = null_ttl, failure = Failure::is_down, cache = ROWS, skip(db, null_ttl))]
async fn row(db: &Db, null_ttl: u64) -> Row {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn the_stale_window_is_a_hard_limit() {
    isolated(async |db| {
        row(db, 5).await.unwrap();
        db.set(Err(Failure::Down));
        for age in 11..60 {
            pass(if age == 11 { 11.0 } else { 1.0 }).await;
            let (answer, status) = with_status(row(db, 5)).await;
            let status = status.unwrap();
            assert_eq!(
                (answer, status.source, status.age.as_secs()),
                (Ok(Some(1)), Source::Stale, age)
            );
        }
        pass(1.0).await;
        assert_eq!(sourced(row(db, 5)).await, (Err(Failure::Down), None));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_window_that_ends_during_the_load_gives_the_error() {
    isolated(async |db| {
        row(db, 5).await.unwrap();
        db.set(Err(Failure::Down));
        db.gate.close();
        pass(59.0).await;
        let open_late = async {
            pass(2.0).await;
            db.gate.open();
        };
        let (leader, waiter, ()) = tokio::join!(row(db, 5), row(db, 5), open_late);
        assert_eq!([leader, waiter], [Err(Failure::Down), Err(Failure::Down)]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_a_failure_is_never_hidden() {
    isolated(async |db| {
        row(db, 5).await.unwrap();
        db.set(Err(Failure::Forbidden));
        pass(11.0).await;
        assert_eq!(row(db, 5).await, Err(Failure::Forbidden));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_absence_replaces_a_stale_value_for_good() {
    for null_ttl in [0, 5] {
        isolated(async |db| {
            row(db, null_ttl).await.unwrap();
            db.set(Ok(None));
            pass(11.0).await;
            assert_eq!(row(db, null_ttl).await, Ok(None));
            db.set(Err(Failure::Down));
            pass(6.0).await;
            assert_eq!(row(db, null_ttl).await, Err(Failure::Down));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_absence_found_in_the_background_ends_the_stale_value() {
    #[cached(ttl = 10, stale_while_revalidate = 50, null_ttl = 0, absent = Failure::NotFound, skip(db))]
    async fn required(db: &Db) -> Result<u32, Failure> {
        db.read().await?.ok_or(Failure::NotFound)
    }

    isolated(async |db| {
        required(db).await.unwrap();
        db.set(Ok(None));
        pass(11.0).await;
        assert_eq!(required(db).await, Ok(1));
        settle().await;
        assert_eq!(required(db).await, Err(Failure::NotFound));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_value_is_not_served_as_stale() {
    isolated(async |db| {
        row(db, 5).await.unwrap();
        db.set(Err(Failure::Down));
        pass(11.0).await;
        ROWS.invalidate(&()).await.unwrap();
        assert_eq!(row(db, 5).await, Err(Failure::Down));
    })
    .await;
}

#[cached(ttl = 10, stale_if_error = 50, soft_timeout = "200ms", skip(db))]
async fn impatient(db: &Db) -> Row {
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn a_soft_timeout_gives_the_stale_copy_and_lets_the_load_finish() {
    isolated(async |db| {
        impatient(db).await.unwrap();
        db.set(Ok(Some(2)));
        db.gate.close();
        pass(11.0).await;
        for _ in 0..2 {
            let start = Instant::now();
            let answers = join_all((0..10).map(|_| sourced(impatient(db)))).await;
            assert_eq!(answers, vec![(Ok(Some(1)), Some(Source::Stale)); 10]);
            assert_eq!(start.elapsed(), Duration::from_millis(200));
        }
        db.gate.open();
        settle().await;
        assert_eq!((impatient(db).await, db.loads()), (Ok(Some(2)), 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_load_within_the_soft_timeout_gives_the_new_value() {
    isolated(async |db| {
        impatient(db).await.unwrap();
        db.set(Ok(Some(2)));
        pass(11.0).await;
        assert_eq!(
            sourced(impatient(db)).await,
            (Ok(Some(2)), Some(Source::Load))
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_a_copy_a_soft_timeout_does_nothing() {
    isolated(async |db| {
        db.gate.close();
        let own = db.clone();
        let call = spawn(async move { impatient(&own).await });
        pass(30.0).await;
        assert!(!call.is_finished());
        db.gate.open();
        assert_eq!(call.await.unwrap(), Ok(Some(1)));
    })
    .await;
}
