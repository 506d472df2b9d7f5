//! `GuardLayer::new` around tower services.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    task::{Context, Poll},
    time::Duration,
};

use cache_layer::{BreakerState, GuardLayer, Rate, RejectCause, Rejected};
use futures_util::{FutureExt, future::join_all};
use tokio::time::sleep;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

fn cause<T>(result: Result<T, BoxError>) -> Option<RejectCause> {
    Some(result.err()?.downcast::<Rejected>().unwrap().cause())
}

async fn nap(length: Duration) -> Result<(), Infallible> {
    sleep(length).await;
    Ok(())
}

#[tokio::test]
async fn the_classifier_decides_and_nothing_needs_to_be_clone() {
    struct Query(io::Result<u16>);

    let guard = db().build().unwrap();
    let service = GuardLayer::new(guard.clone())
        .failure(|result: &io::Result<u16>| match result {
            Ok(status) => *status >= 500,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        })
        .layer(service_fn(|query: Query| ready(query.0)));
    let ask = |answer| service.clone().oneshot(Query(answer));

    let error = ask(Err(io::ErrorKind::NotFound.into())).await.unwrap_err();
    assert!(error.is::<io::Error>());
    assert_eq!(ask(Ok(200)).await.unwrap(), 200);
    assert_eq!(guard.snapshot().failed, 0);
    assert_eq!(ask(Ok(500)).await.unwrap(), 500);
    ask(Err(io::ErrorKind::BrokenPipe.into()))
        .await
        .unwrap_err();
    assert_eq!(guard.snapshot().failed, 2);
}

#[tokio::test(start_paused = true)]
async fn refusals_leak_nothing_from_a_buffer_or_a_concurrency_limit() {
    let guard = db().rate_limit(Rate::per_second(5)).build().unwrap();
    let inner = ServiceBuilder::new()
        .buffer(1)
        .concurrency_limit(1)
        .service_fn(nap);
    let limited = ServiceBuilder::new().concurrency_limit(1).service(inner);
    let service = GuardLayer::new(guard).layer(limited.clone());

    // The clones stay alive, so anything reserved for them would stay reserved.
    let mut clones = vec![service; 20];
    for _ in 0..3 {
        let calls = clones
            .iter_mut()
            .map(async |service| cause(service.ready().await.unwrap().call(ms(10)).await));
        let causes = join_all(calls).await;
        assert_eq!(causes[..5], [None; 5]);
        assert_eq!(causes[5..], [Some(RejectCause::RateLimit); 15]);
        limited.clone().oneshot(secs(1)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn back_pressure_meets_the_bulkhead_and_the_timeout() {
    let guard = db().max_concurrent(2).timeout(secs(1)).build().unwrap();
    let inner = ServiceBuilder::new().concurrency_limit(1).service_fn(nap);
    let service = GuardLayer::new(guard).layer(inner.clone());

    let stuck = start(inner.oneshot(secs(3600)));
    let calls = (0..3).map(|_| service.clone().oneshot(ms(1)).map(cause));
    let expected = [
        RejectCause::Timeout,
        RejectCause::Timeout,
        RejectCause::Bulkhead,
    ];
    assert_eq!(join_all(calls).await, expected.map(Some));
    drop(stuck);
    assert_eq!(cause(service.oneshot(ms(1)).await), None);
}

#[tokio::test]
async fn a_dead_service_is_a_failure() {
    #[derive(Clone)]
    struct Dead;

    impl Service<()> for Dead {
        type Response = ();
        type Error = io::Error;
        type Future = Ready<io::Result<()>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
        }

        fn call(&mut self, (): ()) -> Self::Future {
            panic!("called without being ready");
        }
    }

    let guard = touchy().build().unwrap();
    let service = GuardLayer::new(guard.clone()).layer(Dead);
    assert!(service.oneshot(()).await.unwrap_err().is::<io::Error>());
    assert_eq!(guard.state(), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_inner_refusal_is_no_failure_of_the_outer_origin() {
    let (outer, inner) = (touchy().build().unwrap(), db().build().unwrap());
    inner.force_open();
    let service = GuardLayer::new(outer.clone()).layer(service_fn(|()| async {
        pass(&inner, async {}).await.map_err(io::Error::from)
    }));
    service.oneshot(()).await.unwrap_err();
    assert_eq!(outer.state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn one_guard_stacked_twice_charges_once() {
    let guard = db().max_concurrent(1).rate_limit(Rate::per_minute(1));
    let layer = GuardLayer::new(guard.build().unwrap());
    let service = layer.layer(layer.layer(service_fn(nap)));
    assert_eq!(cause(service.oneshot(secs(1)).await), None);
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_that_is_never_polled_cannot_deadlock_the_next() {
    let guard = db().build().unwrap();
    let mut service = GuardLayer::new(guard.clone()).layer(service_fn(nap));
    let nested = async {
        let first = service.ready().await.unwrap().call(ms(1));
        let second = service.ready().await.unwrap().call(ms(1));
        (cause(second.await), cause(first.await))
    };
    let causes = pass(&guard, nested).await.unwrap();
    assert_eq!(causes, (Some(RejectCause::Bulkhead), None));
}

#[test]
fn a_healthy_call_allocates_nothing_and_needs_no_timer() {
    let guard = db()
        .rate_limit(Rate::per_second(1_000_000))
        .timeout(secs(1));
    let echo = service_fn(|n: u32| ready(Ok::<_, Infallible>(n)));
    let mut service = GuardLayer::new(guard.build().unwrap()).layer(echo);
    let mut call = |n| {
        let response = (&mut service).oneshot(n).now_or_never();
        assert_eq!(response.unwrap().unwrap(), n);
    };
    call(0);
    let allocations = allocation_counter::measure(|| (0..1000).for_each(&mut call));
    assert_eq!(allocations.count_total, 0);
}
