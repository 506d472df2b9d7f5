//! `CacheLayer::new`, around services that know nothing of HTTP.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cache_layer::{Cache, CacheLayer, Guard, Rejected, cached};
use cache_layer_tests::{Gate, Redis, within};
use futures_util::future::join_all;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

static QUOTES: Cache<u32, Option<usize>> = Cache::new("quote");

/// Neither of these is `Clone`.
struct Ask(u32);

#[derive(Debug, PartialEq, thiserror::Error)]
enum Trouble {
    #[error("down")]
    Down,
    #[error("forbidden")]
    Forbidden,
}

const UNKEYED: u32 = 0;
const MISSING: u32 = 404;
const FORBIDDEN: u32 = 403;

fn key(ask: &Ask) -> Option<u32> {
    (ask.0 != UNKEYED).then_some(ask.0)
}

/// It quotes the number of the call.
#[derive(Default)]
struct Exchange {
    gate: Gate,
    is_down: AtomicBool,
}

fn exchange() -> (
    Arc<Exchange>,
    BoxCloneSyncService<Ask, Option<usize>, Trouble>,
) {
    let exchange = Arc::<Exchange>::default();
    let shared = exchange.clone();
    let service = service_fn(move |Ask(id)| {
        let exchange = shared.clone();
        async move {
            let call = exchange.gate.pass().await;
            match id {
                FORBIDDEN => Err(Trouble::Forbidden),
                _ if exchange.is_down.load(SeqCst) => Err(Trouble::Down),
                _ => Ok((id != MISSING).then_some(call)),
            }
        }
    });
    (exchange, BoxCloneSyncService::new(service))
}

#[tokio::test]
async fn it_shares_entries_and_invalidations_with_a_function_on_the_same_cache() {
    #[cached(ttl = 3600, cache = QUOTES)]
    async fn quote(id: u32) -> Option<usize> {
        Some(id as usize)
    }

    let redis = Redis::start().await;
    let (store, elsewhere) = (connect(&redis).await, connect(&redis).await);
    let (exchange, service) = exchange();
    let service = CacheLayer::new(QUOTES.clone(), key)
        .store(store.clone())
        .ttl(secs(3600))
        .layer(service);
    let ask = async |id| service.clone().oneshot(Ask(id)).await.unwrap();
    assert_eq!(join_all((0..50).map(|_| ask(7))).await, [Some(1); 50]);
    assert_eq!([ask(MISSING).await, ask(MISSING).await], [None, None]);
    assert_eq!([ask(UNKEYED).await, ask(UNKEYED).await], [Some(3), Some(4)]);
    assert_eq!(elsewhere.scope(quote(7)).await, Some(1));
    assert_eq!(elsewhere.scope(quote(MISSING)).await, None);

    store.scope(QUOTES.invalidate(&7)).await.unwrap();
    assert_eq!((ask(7).await, exchange.gate.count()), (Some(5), 5));
}

#[tokio::test(start_paused = true)]
async fn only_failures_and_refusals_get_the_stale_copy() {
    let (db, (exchange, service)) = (Guard::builder("db").build().unwrap(), exchange());
    let layer = CacheLayer::new(QUOTES.clone(), key).store(local_store());
    let layer = layer
        .failure(|result: &Result<_, Trouble>| matches!(result, Err(Trouble::Down) | Ok(Some(2))));
    let service = layer
        .stale_if_error(secs(60))
        .guard(db.clone())
        .layer(service);
    let ask = |id| service.clone().oneshot(Ask(id));
    let trouble = |error: BoxError| *error.downcast::<Trouble>().unwrap();

    assert_eq!(ask(7).await.unwrap(), Some(1));
    assert_eq!(
        ask(7).await.unwrap(),
        Some(1),
        "the second answer is a failure"
    );
    assert_eq!(ask(7).await.unwrap(), Some(3));
    assert_eq!(
        trouble(ask(FORBIDDEN).await.unwrap_err()),
        Trouble::Forbidden
    );
    exchange.is_down.store(true, SeqCst);
    assert_eq!(ask(7).await.unwrap(), Some(3));
    assert_eq!(trouble(ask(8).await.unwrap_err()), Trouble::Down);
    assert_eq!(db.snapshot().failed, 3);

    db.force_open();
    assert_eq!(ask(7).await.unwrap(), Some(3));
    assert!(ask(UNKEYED).await.unwrap_err().is::<Rejected>());
    pass(60).await;
    assert!(ask(7).await.unwrap_err().is::<Rejected>());
}

#[tokio::test]
async fn hits_and_refusals_reserve_nothing_in_a_buffer_or_a_concurrency_limit() {
    let (db, (exchange, service)) = (Guard::builder("db").build().unwrap(), exchange());
    let layer = CacheLayer::new(QUOTES.clone(), key).store(local_store());
    let service = ServiceBuilder::new()
        .layer(layer.ttl(secs(3600)).guard(db.clone()))
        .buffer(1)
        .concurrency_limit(1)
        .service(service);
    let mut kept = Vec::new();
    for round in 1..=5 {
        db.reset();
        assert_eq!(
            within("a load", service.clone().oneshot(Ask(round)))
                .await
                .unwrap(),
            Some(round as usize)
        );
        db.force_open();
        for (id, is_answered) in [(round, true), (99, false)] {
            let mut service = service.clone();
            let result = tower::Service::call(service.ready().await.unwrap(), Ask(id)).await;
            assert_eq!(result.is_ok(), is_answered);
            kept.push(service);
        }
    }
    assert_eq!((exchange.gate.count(), db.snapshot().in_flight), (5, 0));
}
