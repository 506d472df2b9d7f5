//! The last good response stands in for an origin that fails or is refused.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cache_layer::{Breaker, BreakerState, CacheLayer, Guard, GuardLayer, Rate, Rejected, cached};
use cache_layer_tests::{Redis, eventually, eventually_async};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};

use crate::support::*;

#[tokio::test]
async fn a_failing_handler_is_hidden_while_the_breaker_opens_and_then_recovers() {
    let redis = Redis::start().await;
    let breaker = Breaker::new().window(4).min_calls(4).probes(1);
    let breaker = breaker
        .open_for(Duration::from_millis(300))
        .recovery(Duration::from_millis(1));
    let db = Guard::builder("db").breaker(breaker).build().unwrap();
    let layer = CacheLayer::http("pages").store(connect(&redis).await);
    let (origin, site) = served(layer.stale_if_error(secs(3600)).guard(db.clone())).await;
    assert_eq!(site.get("/a").await.text(), "1");
    assert_eq!(site.get("/a").await.text(), "2");

    origin.answer(500, &[]);
    for _ in 0..2 {
        let reply = site.get("/a").await;
        assert!(reply.is_stale() && reply.text() == "2", "{reply:?}");
        assert!(
            reply
                .label()
                .starts_with("fwd=stale; fwd-status=500; ttl=-")
        );
    }
    assert_ne!(db.state(), BreakerState::Closed);
    eventually_async("a request is refused, and still answered", || async {
        let reply = site.get("/a").await;
        assert!(reply.is_stale() && reply.text() == "2", "{reply:?}");
        db.snapshot().refused.breaker > 0
    })
    .await;

    origin.answer(200, &[]);
    eventually_async("the origin answers", || async {
        !site.get("/a").await.is_stale()
    })
    .await;
    eventually("the breaker closes", || db.state() == BreakerState::Closed).await;
}

/// The status of a request that fails 15 seconds after a response with these headers.
async fn after_failure(layers_window: u64, fields: &[(&str, &str)]) -> u16 {
    let (origin, site) = direct(pages().ttl(secs(10)).stale_if_error(secs(layers_window)));
    origin.answer(200, fields);
    site.get("/a").await;
    pass(15).await;
    origin.answer(503, &[]);
    site.get("/a").await.status
}

#[tokio::test(start_paused = true)]
async fn the_stale_window_is_a_hard_limit_that_a_response_can_set() {
    for (window, directives, status) in [
        (6, "public", 200),
        (5, "public", 503),
        (0, "stale-if-error=6", 200),
        (60, "stale-if-error=5", 503),
        (60, "max-age=0", 200),
        (60, "must-revalidate", 503),
        (60, "proxy-revalidate", 503),
        (60, "no-cache", 503),
        (60, "s-maxage=10", 503),
        (0, "s-maxage=10, stale-if-error=60", 200),
    ] {
        let fields = [("cache-control", directives), ("etag", "\"v1\"")];
        assert_eq!(
            after_failure(window, &fields).await,
            status,
            "{window}, {directives}"
        );
    }
    let arrives_expired = [
        ("cache-control", "max-age=10, stale-if-error=60"),
        ("age", "60"),
    ];
    assert_eq!(after_failure(0, &arrives_expired).await, 503);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_gone_or_private_ends_its_copy_and_a_bad_request_does_not() {
    let cases: [(u16, Fields, u16); 6] = [
        (404, &[], 500),
        (403, &[], 500),
        (302, &[], 500),
        (200, &[("cache-control", "private")], 500),
        (400, &[], 200),
        (429, &[], 200),
    ];
    for (status, fields, later) in cases {
        let (origin, site) = direct(pages().stale_if_error(secs(3600)));
        site.get("/a").await;
        origin.answer(status, fields);
        assert_eq!(site.get("/a").await.status, status);
        origin.answer(500, &[]);
        assert_eq!(site.get("/a").await.status, later, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_user_says_which_statuses_are_failures() {
    let layer = pages().stale_if_error(secs(60));
    let (origin, site) = direct(layer.failure(|status| status == StatusCode::TOO_MANY_REQUESTS));
    site.get("/a").await;
    origin.answer(500, &[]);
    assert_eq!(site.get("/a").await.status, 500);
    origin.answer(429, &[]);
    assert!(site.get("/a").await.is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_refusal_gives_the_stale_copy_else_the_fallback_else_its_status() {
    let db = || {
        Guard::builder("db")
            .rate_limit(Rate::per_minute(1))
            .build()
            .unwrap()
    };
    let (_, site) = direct(pages().stale_if_error(secs(60)).guard(db()));
    site.get("/a").await;
    assert!(site.get("/a").await.is_stale());
    for reply in [
        site.get("/b").await,
        site.ask(Method::POST, "/a", &[]).await,
        site.get_with(&[("cookie", "a")]).await,
    ] {
        assert_eq!(
            (reply.status, reply.header("retry-after")),
            (429, Some("60"))
        );
    }

    let sorry = |_: &Rejected| "sorry".into_response();
    let (_, site) = direct(pages().ttl(secs(60)).guard(db()).fallback(sorry));
    site.get("/a").await;
    assert_eq!(site.get("/b").await.text(), "sorry");
    assert_eq!(site.get("/a").await.text(), "1");
    pass(60).await;
    assert_eq!(site.get("/b").await.text(), "2");
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_hangs_gives_the_stale_copy_or_504() {
    let db = Guard::builder("db").timeout(secs(2)).build().unwrap();
    let (origin, site) = direct(pages().stale_if_error(secs(60)).guard(db.clone()));
    site.get("/a").await;
    origin.gate.close();
    assert!(site.get("/a").await.is_stale());
    assert_eq!(site.get("/b").await.status, 504);
    assert_eq!((db.snapshot().failed, db.snapshot().in_flight), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_fallback_of_a_guard_further_in_is_not_stored_and_yields_to_a_stale_copy() {
    let (db, origin) = (Guard::builder("db").build().unwrap(), Origin::new());
    let guarded = GuardLayer::http(db.clone()).fallback(|_| "sorry".into_response());
    let app = Router::new().route("/{*path}", origin.route().layer(guarded));
    let site = Site::direct(app.layer(pages().ttl(secs(10)).stale_if_error(secs(60))));
    site.get("/a").await;
    pass(10).await;
    db.force_open();
    assert!(site.get("/a").await.is_stale());
    assert_eq!(site.get("/b").await.text(), "sorry");
    db.reset();
    assert_eq!(site.get("/b").await.text(), "2");
}

#[tokio::test]
async fn a_cached_function_under_the_layer_borrows_its_permit() {
    #[cached(ttl = 60, guard = db, failure = any, skip(db))]
    async fn square(db: &Guard, n: u32) -> Result<u32, Rejected> {
        Ok(n * n)
    }

    let db = Guard::builder("db").max_concurrent(1).build().unwrap();
    let layer = pages().ttl(secs(60)).guard(db.clone());
    let show = axum::routing::get(async move || square(&db, 7).await.map(|n| n.to_string()));
    let site = Site::serve(Router::new().route("/a", show.layer(layer))).await;
    assert_eq!(site.get("/a").await.text(), "49");
}

#[tokio::test]
async fn a_client_falls_back_on_its_copy_when_the_server_is_gone() {
    let (origin, listener) = (
        Origin::new(),
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new().route("/{*path}", origin.route());
    let server = tokio::spawn(axum::serve(listener, app).into_future());
    let client = Client::builder(TokioExecutor::new())
        .pool_max_idle_per_host(0)
        .build_http::<Body>();
    let client = pages().stale_if_error(secs(3600)).layer(client);
    let get = |path| {
        client
            .clone()
            .oneshot(request(Method::GET, &format!("{url}{path}"), &[]))
    };
    get("/a").await.unwrap();

    server.abort();
    assert!(server.await.unwrap_err().is_cancelled());
    let stale = get("/a")
        .await
        .unwrap()
        .into_body()
        .collect()
        .await
        .unwrap();
    assert_eq!(stale.to_bytes(), "1");
    assert!(get("/b").await.unwrap_err().is_connect());
}

#[tokio::test]
async fn a_process_that_never_saw_the_page_falls_back_on_the_copy_in_redis() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let layer = CacheLayer::http("pages").stale_if_error(secs(3600));
    let first = Site::serve(origin.behind(layer.clone().store(connect(&redis).await))).await;
    let second = Site::serve(origin.behind(layer.store(connect(&redis).await))).await;
    first.get("/a").await;
    origin.answer(500, &[]);
    for reply in second.spawn_many(20, &[]).await {
        assert!(reply.is_stale() && reply.text() == "1", "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_is_not_stored_and_leaves_the_copy_whatever_its_headers_say() {
    for status in [400, 429, 431] {
        for directives in ["no-cache", "max-age=0", "max-age=60"] {
            let (origin, site) = direct(pages().stale_if_error(secs(3600)));
            site.get("/a").await;
            origin.answer(status, &[("cache-control", directives)]);
            assert_eq!(site.get("/a").await.status, status);
            origin.answer(500, &[]);
            assert_eq!(site.get("/a").await.text(), "1", "{status}, {directives}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_that_fails_after_it_was_given_up_still_has_the_fallback() {
    for is_purged in [false, true] {
        let layer = pages().ttl(secs(10)).stale_if_error(secs(3600));
        let (origin, site) = direct(layer.clone());
        site.get("/a").await;
        pass(10).await;
        origin.answer(500, &[]);
        origin.gate.close();
        let slow = [(); 2].map(|()| tokio::spawn(site.call(request(Method::GET, "/a", &[]))));
        pass(61).await;
        assert_eq!(origin.gate.active(), 2);
        if is_purged {
            layer.purge("/a").await.unwrap();
        }
        origin.gate.open();
        for reply in slow {
            let status = reply.await.unwrap().unwrap().status();
            assert_eq!(status, if is_purged { 500 } else { 200 });
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_never_served_stale() {
    for status in [401, 403, 451] {
        let layer = pages().stale_while_revalidate(secs(60));
        let (origin, site) = direct(layer.stale_if_error(secs(60)));
        origin.answer(status, &[("cache-control", "max-age=0")]);
        site.get("/a").await;
        origin.answer(500, &[]);
        assert_eq!(site.get("/a").await.status, 500, "{status}");
    }
}
