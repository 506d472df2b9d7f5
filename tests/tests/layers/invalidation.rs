//! Writes, purges and tags.

use axum::http::Method;
use axum::response::IntoResponse;
use cache_layer::{CacheLayer, ErrorKind, Guard, GuardLayer};
use cache_layer_tests::{Redis, eventually, eventually_async};
use tower::{Layer, ServiceExt};

use crate::support::*;

#[tokio::test]
async fn a_successful_write_drops_its_url_in_every_server() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let layer = CacheLayer::http("pages").ttl(secs(3600));
    let first = Site::serve(origin.behind(layer.clone().store(connect(&redis).await))).await;
    let second = Site::serve(origin.behind(layer.store(connect(&redis).await))).await;
    let other = first.get("/b").await;
    for method in [Method::PUT, Method::POST, Method::PATCH, Method::DELETE] {
        let old = first.get("/a").await;
        assert_eq!(second.get("/a").await.body, old.body);
        let written = first.ask(method, "/a", &[("authorization", "ada")]).await;
        assert_eq!(written.label(), "fwd=method");
        assert_ne!(first.get("/a").await.body, old.body);
        eventually_async("the other server hears", || async {
            second.get("/a").await.body != old.body
        })
        .await;
    }
    assert_eq!(second.get("/b").await.body, other.body);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_fails_drops_nothing_and_one_that_is_cut_off_does() {
    let (origin, site) = direct(pages().ttl(secs(60)));
    site.get("/a").await;
    for status in [403, 405, 500] {
        origin.answer(status, &[]);
        site.ask(Method::PUT, "/a", &[]).await;
        assert_eq!(site.get("/a").await.text(), "1");
    }
    origin.answer(200, &[]);
    origin.gate.close();
    assert!(
        tokio::time::timeout(secs(1), site.ask(Method::PUT, "/a", &[]))
            .await
            .is_err()
    );
    origin.gate.open();
    assert_eq!(site.get("/a").await.text(), "6");
}

#[tokio::test(start_paused = true)]
async fn a_write_drops_the_urls_that_its_response_names() {
    let (origin, site) = direct(pages().ttl(secs(60)));
    origin.answer(404, &[]);
    for url in ["/products/8", "/latest"] {
        site.get(url).await;
    }
    origin.answer(
        201,
        &[
            ("location", "http://shop.test/products/8"),
            ("content-location", "/latest"),
        ],
    );
    site.ask(Method::POST, "/products", &[]).await;
    origin.answer(200, &[]);
    assert_eq!(
        [
            site.get("/products/8").await.status,
            site.get("/latest").await.status
        ],
        [200, 200]
    );
}

#[tokio::test]
async fn a_purge_takes_a_url_as_people_write_it() {
    let layer = pages().ttl(secs(3600));
    let (_, site) = direct(layer.clone());
    let (url, neighbour) = ("/caf%C3%A9?q=a+b", "/caf%C3%A9?q=c");
    let kept = site.get(neighbour).await;
    for spelling in [
        url,
        "/café?q=a b",
        " /caf%c3%a9?q=a%20b#top\n",
        "https://shop.test:8443/café?q=a+b",
    ] {
        let old = site.get(url).await;
        layer.purge(spelling).await.unwrap();
        assert_ne!(site.get(url).await.body, old.body, "{spelling}");
    }
    assert_eq!(site.get(neighbour).await.body, kept.body);
    for mistake in ["", "café", "shop.test/café", "go?to=http://shop.test/"] {
        assert_eq!(
            layer.purge(mistake).await.unwrap_err().kind(),
            ErrorKind::Settings
        );
    }
}

#[tokio::test]
async fn a_purge_a_tag_and_a_clearing_reach_every_variant_and_partition() {
    let store = local_store();
    let layer = (pages().store(store.clone()).ttl(secs(3600)))
        .partition(|request| Some(request.headers.contains_key("cookie")))
        .tags(|request| [format!("path:{}", request.uri.path())]);
    let (origin, site) = direct(layer.clone());
    origin.answer(200, &[("vary", "accept")]);
    let new_calls = async || {
        let before = origin.calls();
        for field in [
            ("accept", "a/a"),
            ("accept", "b/b"),
            ("cookie", "ada"),
            ("host", "other.test"),
        ] {
            site.get_with(&[field]).await;
        }
        origin.calls() - before
    };
    assert_eq!([new_calls().await, new_calls().await], [4, 0]);
    layer.purge("/a").await.unwrap();
    assert_eq!(new_calls().await, 4);
    store.invalidate_tag("path:/a").await.unwrap();
    assert_eq!(new_calls().await, 4);
    layer.clear().await.unwrap();
    assert_eq!(new_calls().await, 4);
}

#[tokio::test]
async fn a_load_that_began_before_a_purge_elsewhere_is_stored_nowhere() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let layer = CacheLayer::http("pages")
        .ttl(secs(3600))
        .stale_if_error(secs(3600));
    let (here, there) = (
        layer.clone().store(connect(&redis).await),
        layer.store(connect(&redis).await),
    );
    let (near, far) = (
        Site::serve(origin.behind(here)).await,
        Site::serve(origin.behind(there.clone())).await,
    );
    origin.gate.close();
    let paused = near.spawn(&[]);
    origin.gate.reached(1).await;
    there.purge("/a").await.unwrap();
    origin.gate.open();
    assert_eq!(paused.await.unwrap().text(), "1");
    origin.answer(500, &[]);
    assert_eq!(far.get("/a").await.status, 500);
    eventually_async("the loader's server hears", || async {
        near.get("/a").await.status == 500
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_purged_copy_does_not_stand_in_for_loads_already_under_way() {
    let layer = pages().stale_if_error(secs(60));
    let (origin, site) = direct(layer.clone());
    site.get("/a").await;
    origin.answer(500, &[]);
    origin.gate.close();
    let replies = site.spawn_many(3, &[]);
    origin.gate.reached(4).await;
    origin.gate.release(2);
    eventually("the first fails", || origin.gate.active() == 2).await;
    layer.purge("/a").await.unwrap();
    origin.gate.open();
    let statuses: Vec<_> = replies.await.iter().map(|reply| reply.status).collect();
    assert_eq!(statuses, [200, 500, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_purged_copy_does_not_stand_in_after_the_load_that_held_it_has_ended() {
    let layer = pages().stale_if_error(secs(60));
    let (origin, site) = direct(layer.clone());
    site.get("/a").await;
    origin.gate.close();
    let leader = site.spawn(&[]);
    origin.gate.reached(2).await;
    origin.answer(500, &[]);
    let beside = site.spawn(&[]);
    origin.gate.reached(3).await;
    origin.gate.release(2);
    leader.await.unwrap();
    layer.purge("/a").await.unwrap();
    origin.gate.open();
    assert_eq!(beside.await.unwrap().status, 500);
}

#[tokio::test(start_paused = true)]
async fn a_guard_further_in_drops_the_url_when_it_cuts_a_write_off_and_not_when_it_refuses() {
    let db = Guard::builder("db").timeout(secs(1)).build().unwrap();
    let plain = GuardLayer::http(db.clone());
    for guarded in [plain.clone(), plain.fallback(|_| "sorry".into_response())] {
        let origin = Origin::new();
        let app = axum::Router::new().route("/a", origin.route().layer(guarded));
        let site = Site::direct(app.layer(pages().ttl(secs(60))));
        site.get("/a").await;
        db.force_open();
        site.ask(Method::PUT, "/a", &[]).await;
        assert_eq!(site.get("/a").await.text(), "1");
        db.reset();
        origin.gate.close();
        site.ask(Method::PUT, "/a", &[]).await;
        origin.gate.open();
        assert_eq!(site.get("/a").await.text(), "3");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_fate_is_unknown_drops_its_url() {
    for status in [Some(408), Some(502), Some(504), None] {
        let origin = Origin::new();
        let service =
            ServiceExt::<axum::extract::Request>::map_result(
                origin.route(),
                |result| match result {
                    Ok(response) if response.status() != 418 => Ok(response),
                    _ => Err(axum::BoxError::from("the connection was reset")),
                },
            );
        let service = pages().ttl(secs(60)).layer(service);
        let ask = |method| service.clone().oneshot(request(method, "/a", &[]));
        ask(Method::GET).await.unwrap();
        origin.answer(status.unwrap_or(418), &[]);
        assert_eq!(ask(Method::PUT).await.is_ok(), status.is_some());
        origin.answer(200, &[]);
        ask(Method::GET).await.unwrap();
        assert_eq!(origin.calls(), 3, "{status:?}");
    }
}
