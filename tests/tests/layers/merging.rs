//! Requests that arrive together.

use axum::http::Method;
use cache_layer::{CacheLayer, Store};
use cache_layer_tests::{Redis, eventually, eventually_async};
use tokio::task::JoinHandle;

use crate::support::*;

fn distinct(replies: &[Reply]) -> usize {
    let texts: std::collections::HashSet<_> = replies.iter().map(Reply::text).collect();
    texts.len()
}

async fn server(store: &Store, origin: &Origin) -> Site {
    Site::serve(origin.behind(CacheLayer::http("pages").store(store.clone()))).await
}

#[tokio::test]
async fn servers_that_share_redis_load_a_cold_page_once() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    origin.answer(200, &[("cache-control", "max-age=3600")]);
    origin.gate.close();
    let mut crowds = Vec::new();
    for _ in 0..3 {
        let store = connect(&redis).await;
        crowds.push(server(&store, &origin).await.spawn_many(30, &[]));
        arrived(&store, 30).await;
    }
    origin.gate.open();
    let replies: Vec<_> = futures_util::future::join_all(crowds)
        .await
        .into_iter()
        .flatten()
        .collect();
    assert_eq!((origin.calls(), distinct(&replies)), (1, 1));
    let labelled = |label| {
        replies
            .iter()
            .filter(|reply| reply.label() == label)
            .count()
    };
    assert_eq!(labelled("fwd=uri-miss; stored"), 1);
    assert_eq!(labelled("fwd=uri-miss; collapsed"), 29);
}

/// Responses that answer only their own request.
const UNSHARED: [(u16, Fields); 7] = [
    (200, &[]),
    (200, &[("cache-control", "no-cache"), ("etag", "\"v1\"")]),
    (200, &[("cache-control", "max-age=60, no-store")]),
    (200, &[("cache-control", "max-age=60, PRIVATE")]),
    (
        200,
        &[("cache-control", "max-age=60"), ("set-cookie", "id=1")],
    ),
    (200, &[("cache-control", "max-age=60"), ("vary", "*")]),
    (401, &[]),
];

#[tokio::test]
async fn a_response_that_is_not_for_sharing_reaches_no_waiter_and_they_load_together() {
    let redis = Redis::start().await;
    for (status, fields) in UNSHARED {
        let (store, origin) = (connect(&redis).await, Origin::new());
        store.clear().await.unwrap();
        origin.answer(status, fields);
        origin.gate.close();
        let replies = server(&store, &origin).await.spawn_many(10, &[]);
        arrived(&store, 10).await;
        origin.gate.release(1);
        origin.gate.reached(10).await;
        origin.gate.open();
        assert_eq!(distinct(&replies.await), 10, "{fields:?}");
    }
}

#[tokio::test]
async fn requests_for_what_is_known_not_to_be_shared_do_not_queue() {
    let redis = Redis::start().await;
    for (status, fields) in UNSHARED.into_iter().chain([(400, &[][..])]) {
        let origin = Origin::new();
        origin.answer(status, fields);
        let mut sites = Vec::new();
        for _ in 0..2 {
            let store = connect(&redis).await;
            store.clear().await.unwrap();
            sites.push(server(&store, &origin).await);
            sites.last().unwrap().get("/a").await;
        }
        origin.gate.close();
        let (first, second) = (sites[0].spawn_many(5, &[]), sites[1].spawn_many(5, &[]));
        origin.gate.reached(12).await;
        origin.gate.open();
        assert_eq!(
            distinct(&first.await) + distinct(&second.await),
            10,
            "{fields:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_becomes_cacheable_is_stored_at_once_and_merged_again() {
    let (origin, site) = direct(pages().ttl(secs(10)));
    origin.answer(200, &[("cache-control", "no-store")]);
    site.get("/a").await;
    origin.answer(200, &[]);
    assert_eq!(
        [site.get("/a").await.text(), site.get("/a").await.text()],
        ["2", "2"]
    );
    pass(10).await;
    origin.gate.close();
    let replies = site.spawn_many(10, &[]);
    pass(1).await;
    origin.gate.open();
    assert_eq!((distinct(&replies.await), origin.calls()), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_all_who_load_side_by_side_have_the_fallback() {
    let (origin, site) = direct(pages().stale_if_error(secs(60)));
    site.get("/a").await;
    origin.answer(500, &[]);
    origin.gate.close();
    let replies = site.spawn_many(10, &[]);
    origin.gate.reached(11).await;
    origin.gate.open();
    assert!(replies.await.iter().all(Reply::is_stale));
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_the_copy_is_still_renewed_after_its_loader_hung_up() {
    let (origin, site) = direct(pages().stale_if_error(secs(60)));
    site.get("/a").await;
    origin.gate.close();
    let (leader, _beside) = (site.spawn(&[]), site.spawn(&[]));
    origin.gate.reached(3).await;
    leader.abort();
    eventually("the leader is gone", || origin.gate.active() == 1).await;
    origin.gate.release(4);
    assert_eq!(site.get("/a").await.text(), "4");
    origin.answer(500, &[]);
    origin.gate.release(5);
    assert_eq!(site.get("/a").await.text(), "4");
}

#[tokio::test(start_paused = true)]
async fn a_client_that_hangs_up_leaves_its_load_to_one_waiter() {
    let (origin, site) = direct(pages().ttl(secs(60)));
    origin.gate.close();
    let leader = site.spawn(&[]);
    origin.gate.reached(1).await;
    let waiters = site.spawn_many(10, &[]);
    pass(1).await;
    leader.abort();
    origin.gate.reached(2).await;
    origin.gate.open();
    assert!(waiters.await.iter().all(|reply| reply.text() == "2"));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_only_falls_back_is_not_diagnosed_as_a_stampede() {
    let store = local_store();
    let (_, site) = direct(pages().store(store.clone()).stale_if_error(secs(60)));
    for _ in 0..10 {
        site.spawn_many(100, &[]).await;
        pass(1).await;
    }
    assert_eq!(store.snapshot().diagnosis.findings.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_no_ttl_one_failure_and_one_hung_request_do_not_hide_a_healthy_origin() {
    let (origin, site) = direct(pages().stale_if_error(secs(3600)));
    site.get("/a").await;
    origin.answer(500, &[]);
    origin.gate.close();
    let (leader, _hung) = (site.spawn(&[]), site.spawn(&[]));
    origin.gate.reached(3).await;
    origin.gate.release(2);
    assert!(leader.await.unwrap().is_stale());
    origin.answer(200, &[]);
    origin.gate.release(4);
    assert_eq!(site.get("/a").await.text(), "4");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_hangs_beside_a_failed_one_is_given_up_in_time() {
    let (store, origin) = (local_store(), Origin::new());
    let site = || {
        let layer = pages().store(store.clone()).ttl(secs(10));
        Site::direct(origin.behind(layer.stale_if_error(secs(3600))))
    };
    // The second never sees the 400, and so goes on merging.
    let (first, second) = (site(), site());
    first.get("/a").await;
    pass(10).await;
    origin.answer(400, &[]);
    origin.gate.close();
    let (bad, _failed) = (first.spawn(&[]), second.spawn(&[]));
    let _hung = tokio::spawn(second.call(request(Method::GET, "/a", &[])));
    pass(1).await;
    origin.answer(500, &[]);
    origin.gate.release(2);
    assert_eq!(bad.await.unwrap().status, 400);
    origin.gate.reached(4).await;
    origin.gate.release(3);
    pass(61).await;
    assert_eq!(origin.gate.active(), 1);
    origin.answer(200, &[]);
    origin.gate.release(5);
    assert_eq!(second.get("/a").await.text(), "5");
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_gone_ends_its_copy_from_beside_another_load() {
    for status in [404, 403] {
        let (origin, site) = direct(pages().stale_if_error(secs(3600)));
        site.get("/a").await;
        origin.gate.close();
        let leader = site.spawn(&[]);
        origin.gate.reached(2).await;
        origin.answer(status, &[]);
        origin.gate.release(3);
        assert_eq!(site.get("/a").await.status, status);
        origin.gate.open();
        leader.await.unwrap();
        origin.answer(500, &[]);
        assert_eq!(site.get("/a").await.status, 500, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_gone_ends_the_copy_that_an_earlier_load_has_just_stored() {
    for status in [404, 403] {
        let (origin, site) = direct(pages().stale_if_error(secs(3600)));
        origin.answer(status, &[]);
        site.get("/a").await;
        origin.answer(200, &[]);
        origin.gate.close();
        let leader = site.spawn(&[]);
        origin.gate.reached(2).await;
        origin.answer(status, &[]);
        let beside = site.spawn(&[]);
        origin.gate.reached(3).await;
        origin.gate.release(2);
        leader.await.unwrap();
        origin.gate.open();
        assert_eq!(beside.await.unwrap().status, status);
        origin.answer(500, &[]);
        assert_eq!(site.get("/a").await.status, 500, "{status}");
    }
}

#[tokio::test]
async fn a_server_takes_over_at_once_when_those_that_shared_a_lease_hang_up() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let site = async || {
        let builder = Store::builder("test").redis(redis.url()).timeout(secs(10));
        let store = builder.lease(secs(55)).build().unwrap();
        store.ready().await;
        Site::direct(origin.behind(pages().store(store).ttl(secs(60))))
    };
    let (first, second, third) = (site().await, site().await, site().await);
    // After this the first two do not wait for others, and so share a lease.
    origin.answer(400, &[]);
    first.get("/a").await;
    second.get("/a").await;
    origin.answer(200, &[]);
    origin.gate.close();
    let loaders = [first.spawn(&[]), second.spawn(&[])];
    origin.gate.reached(4).await;
    let waiter = third.spawn(&[]);
    let key = redis.keys("test:http/*").await.remove(0);
    eventually_async("the third waits for the shared lease", || async {
        let lease: String = redis.query(("GET", &key)).await;
        lease.split(' ').count() == 5
    })
    .await;
    origin.gate.release(5);
    loaders.iter().for_each(JoinHandle::abort);
    assert_eq!(waiter.await.unwrap().text(), "5");
}
