//! Calls inside a call that the same guard admitted.

use cache_layer::{BreakerState, Guard, Rate, RejectCause, Rejected, Store, cached};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::time::sleep;

use crate::support::*;

fn tree<'a>(guard: &'a Guard, origin: &'a Origin, depth: u32) -> BoxFuture<'a, u32> {
    let call = pass(guard, async move {
        if depth == 0 {
            origin.work(sleep(secs(2))).await;
            return 1;
        }
        let branches = (0..3).map(|_| tree(guard, origin, depth - 1));
        join_all(branches).await.into_iter().sum()
    });
    call.map(Result::unwrap).boxed()
}

#[tokio::test(start_paused = true)]
async fn nested_calls_take_turns_at_any_depth_for_one_charge() {
    for slots in [1, 10] {
        let guard = db().max_concurrent(slots).rate_limit(Rate::per_minute(1));
        let (guard, origin) = (guard.build().unwrap(), Origin::default());
        assert_eq!(tree(&guard, &origin, 4).await, 81);
        let snapshot = guard.snapshot();
        assert_eq!(
            (origin.peak(), snapshot.admitted, snapshot.in_flight),
            (1, 1, 0)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_permit_is_lent_through_another_guard_but_not_to_it() {
    let first = db().max_concurrent(1).build().unwrap();
    let second = db().build().unwrap();
    let result = pass(&first, pass(&second, succeed(&first))).await;
    assert_eq!(result.unwrap().unwrap(), Ok(()));
    assert_eq!(
        (first.snapshot().admitted, second.snapshot().admitted),
        (1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn neither_a_spawned_task_nor_a_sibling_borrows() {
    let guard = db().max_concurrent(1).build().unwrap();
    let inner = guard.clone();
    let spawner = async { tokio::spawn(async move { succeed(&inner).await }).await };
    let (spawned, sibling) = tokio::join!(biased; pass(&guard, async {
        let spawned = spawner.await;
        sleep(secs(1)).await;
        spawned
    }), succeed(&guard));
    assert_eq!(spawned.unwrap().unwrap(), Err(RejectCause::Bulkhead));
    assert_eq!(sibling, Err(RejectCause::Bulkhead));
}

#[tokio::test]
async fn a_failure_counts_once_whether_it_is_passed_on_or_hidden() {
    for passed_on in [true, false] {
        let guard = db().build().unwrap();
        for _ in 0..20 {
            assert_eq!(guard.state(), BreakerState::Closed);
            let nested = pass(&guard, async { (fail(&guard).await, fail(&guard).await) });
            let failures = guard.call(nested, |_| passed_on).await.unwrap().unwrap();
            assert_eq!(failures, (Ok(()), Ok(())));
        }
        assert_eq!(
            (guard.state(), guard.snapshot().failed),
            (BreakerState::Open, 20)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_borrower_that_outlives_its_lender_keeps_the_slot_and_the_verdict() {
    let guard = touchy().max_concurrent(1).build().unwrap();
    let mut borrower = None;
    let lender = async { borrower = Some(start(guard.call(sleep(secs(5)), |()| true))) };
    pass(&guard, lender).await.unwrap();
    assert_eq!(succeed(&guard).await, Err(RejectCause::Bulkhead));

    borrower.unwrap().await.unwrap();
    let snapshot = guard.snapshot();
    assert_eq!((snapshot.in_flight, snapshot.failed), (0, 1));
    assert_eq!(snapshot.state, BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn one_timeout_ends_all_the_nested_calls() {
    let guard = db().timeout(secs(3)).build().unwrap();
    let nested = join_all((0..5).map(|_| pass(&guard, async { sleep(secs(2)).await })));
    let rejected = pass(&guard, nested).await.unwrap_err();
    assert_eq!(rejected.cause(), RejectCause::Timeout);
    let snapshot = guard.snapshot();
    assert_eq!((snapshot.in_flight, snapshot.failed), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn an_observing_guard_does_not_make_nested_calls_wait() {
    let guard = db().max_concurrent(1).observe_only(true).build().unwrap();
    let origin = Origin::default();
    assert_eq!(tree(&guard, &origin, 2).await, 9);
    assert_eq!(
        (origin.peak(), guard.snapshot().would_refuse.total()),
        (9, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn joined_cached_functions_may_call_each_other_under_one_permit() {
    #[cached(ttl = 60, guard = guard, failure = any, skip(guard))]
    async fn price(guard: &Guard) -> Result<u32, Rejected> {
        sleep(ms(10)).await;
        Ok(7)
    }

    #[cached(ttl = 60, guard = guard, failure = any, skip(guard))]
    async fn total(guard: &Guard) -> Result<u32, Rejected> {
        sleep(ms(10)).await;
        Ok(2 * price(guard).await?)
    }

    let guard = db().max_concurrent(1).timeout(secs(60)).build().unwrap();
    let store = Store::builder("test").build().unwrap();
    let both = async { tokio::join!(biased; total(&guard), price(&guard)) };
    let (total, price) = store.scope(pass(&guard, both)).await.unwrap();
    assert_eq!((total.unwrap(), price.unwrap()), (14, 7));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_holds_the_only_permit_lends_it_to_the_load_that_it_waits_for() {
    #[cached(ttl = 60, guard = guard, failure = any, skip(guard, caller))]
    async fn loader(guard: &Guard, caller: u32) -> Result<u32, Rejected> {
        Ok(caller)
    }

    let guard = db().max_concurrent(1).build().unwrap();
    let route = pass(&guard, async {
        sleep(ms(10)).await;
        loader(&guard, 1).await
    });
    let both = async { tokio::join!(biased; route, loader(&guard, 2)) };
    let began = tokio::time::Instant::now();
    let (route, outsider) = Store::builder("test").build().unwrap().scope(both).await;
    assert_eq!((route.unwrap().unwrap(), outsider.unwrap()), (2, 2));
    assert_eq!(began.elapsed(), ms(10));
}
