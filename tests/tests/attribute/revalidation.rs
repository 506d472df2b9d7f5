use cache_layer::{Cache, Source, cached};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::{Db, Failure, Row, isolated, pass, settle, sourced, spawn};

static ROWS: Cache<u32, Option<u32>> = Cache::new("revalidated");

#[cached(ttl = 10, stale_while_revalidate = 600, cache = ROWS, key = id, skip(db))]
async fn row(db: &Db, id: u32) -> Row {
    db.read().await
}

async fn expire(db: &Db, then: Row) {
    row(db, 0).await.unwrap();
    db.set(then);
    pass(11.0).await;
}

#[tokio::test(start_paused = true)]
async fn a_hundred_callers_get_the_old_value_while_one_reload_is_blocked() {
    isolated(async |db| {
        expire(db, Ok(Some(2))).await;
        db.gate.close();
        for _ in 0..2 {
            let answers = join_all((0..100).map(|_| sourced(row(db, 0)))).await;
            assert_eq!(answers, vec![(Ok(Some(1)), Some(Source::Stale)); 100]);
            settle().await;
        }
        db.gate.open();
        settle().await;
        assert_eq!(
            sourced(row(db, 0)).await,
            (Ok(Some(2)), Some(Source::Local))
        );
        assert_eq!(db.loads(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn past_the_window_a_caller_waits_for_the_load() {
    isolated(async |db| {
        expire(db, Ok(Some(2))).await;
        pass(600.0).await;
        assert_eq!(sourced(row(db, 0)).await, (Ok(Some(2)), Some(Source::Load)));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_reload_backs_off_and_the_window_still_ends() {
    isolated(async |db| {
        expire(db, Err(Failure::Down)).await;
        let (start, mut tries) = (Instant::now(), Vec::new());
        while start.elapsed().as_secs() < 100 {
            assert_eq!(row(db, 0).await, Ok(Some(1)));
            pass(0.05).await;
            tries.resize(db.loads() - 1, start.elapsed());
        }
        let pauses: Vec<_> = tries
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).as_millis())
            .collect();
        assert_eq!(
            pauses,
            [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]
        );

        pass(500.0).await;
        assert_eq!(row(db, 0).await, Err(Failure::Down));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_panics_harms_no_caller_and_is_tried_again() {
    #[cached(ttl = 10, stale_while_revalidate = 600, skip(db))]
    async fn unwrapping(db: &Db) -> Option<u32> {
        db.read().await.unwrap()
    }

    isolated(async |db| {
        unwrapping(db).await;
        db.set(Err(Failure::Down));
        pass(11.0).await;
        assert_eq!(unwrapping(db).await, Some(1));
        pass(1.0).await;
        db.set(Ok(Some(2)));
        assert_eq!(unwrapping(db).await, Some(1));
        settle().await;
        assert_eq!((unwrapping(db).await, db.loads()), (Some(2), 3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn background_loads_are_capped_and_the_rest_get_their_turn() {
    isolated(async |db| {
        let read_all = async || {
            let answers = join_all((0..300).map(|id| row(db, id))).await;
            pass(1.0).await;
            answers
        };
        read_all().await;
        db.set(Ok(Some(2)));
        db.gate.close();
        pass(10.0).await;
        assert_eq!(read_all().await, vec![Ok(Some(1)); 300]);
        assert_eq!(db.gate.active(), 256);

        db.gate.open();
        settle().await;
        read_all().await;
        assert_eq!(read_all().await, vec![Ok(Some(2)); 300]);
        assert_eq!(db.loads(), 600);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_fences_a_reload_and_ends_the_stale_copy() {
    isolated(async |db| {
        expire(db, Ok(Some(2))).await;
        db.gate.close();
        row(db, 0).await.unwrap();
        db.gate.reached(2).await;

        db.set(Ok(Some(3)));
        ROWS.invalidate(&0).await.unwrap();
        db.gate.release(3);
        assert_eq!(row(db, 0).await, Ok(Some(3)));
        db.gate.open();
        settle().await;
        assert_eq!((row(db, 0).await, db.loads()), (Ok(Some(3)), 3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn without_the_background_one_caller_reloads_and_the_others_get_the_old_value() {
    #[cached(ttl = 10, stale_while_revalidate = 600, background = false, skip(db))]
    async fn inline(db: &mut Db) -> Row {
        db.read().await
    }

    isolated(async |db| {
        let call = || {
            let mut db = db.clone();
            spawn(async move { inline(&mut db).await }).map(Result::unwrap)
        };
        call().await.unwrap();
        db.set(Ok(Some(2)));
        db.gate.close();
        pass(11.0).await;
        let reloader = call();
        db.gate.reached(2).await;
        assert_eq!(
            join_all((0..100).map(|_| call())).await,
            vec![Ok(Some(1)); 100]
        );
        db.gate.open();
        assert_eq!((reloader.await, db.loads()), (Ok(Some(2)), 2));

        // The caller that reloads is no worse off than the others if that fails.
        db.set(Err(Failure::Down));
        pass(11.0).await;
        assert_eq!((call().await, db.loads()), (Ok(Some(2)), 3));
    })
    .await;
}

#[cached(ttl = 60, refresh_ahead = lead, skip(db))]
async fn ahead(db: &Db, lead: u64) -> Row {
    pass(2.0).await;
    db.read().await
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_never_makes_a_steady_reader_wait() {
    isolated(async |db| {
        ahead(db, 5).await.unwrap();
        for _ in 0..600 {
            pass(1.0).await;
            let answer = sourced(ahead(db, 5)).now_or_never();
            assert_eq!(answer, Some((Ok(Some(1)), Some(Source::Local))));
        }
        assert_eq!(db.loads(), 11);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn refresh_ahead_lets_a_key_that_nobody_reads_expire() {
    isolated(async |db| {
        ahead(db, 5).await.unwrap();
        pass(600.0).await;
        assert_eq!(db.loads(), 1);
        assert_eq!(sourced(ahead(db, 5)).await.1, Some(Source::Load));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lead_longer_than_the_ttl_does_not_reload_on_every_hit() {
    isolated(async |db| {
        for _ in 0..90 {
            ahead(db, 3600).await.unwrap();
            pass(1.0).await;
        }
        assert_eq!(db.loads(), 3);
    })
    .await;
}
