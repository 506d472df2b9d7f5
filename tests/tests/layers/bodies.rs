//! What is stored replays exactly, and the rest passes untouched.

use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::IntoResponse;
use cache_layer::{CacheLayer, Guard};
use cache_layer_tests::{Redis, eventually, within};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::support::*;

fn chunks(chunks: Vec<io::Result<&'static str>>) -> Body {
    // With a pause before each, so that the server sends what it has.
    Body::from_stream(stream::iter(chunks).then(async |chunk| {
        tokio::task::yield_now().await;
        chunk
    }))
}

#[tokio::test]
async fn a_response_comes_back_from_redis_as_it_went_in() {
    let (redis, origin) = (Redis::start().await, Origin::new());
    let bytes: Bytes = (0..=255).cycle().take(70_000).collect();
    let sent = bytes.clone();
    origin.script(move |_, _| {
        let mut fields = headers(&[
            ("link", "<a>"),
            ("link", "<b>"),
            ("x-empty", ""),
            ("connection", "x-hop"),
            ("x-hop", "1"),
        ]);
        fields.insert("x-latin", HeaderValue::from_bytes(b"caf\xe9").unwrap());
        let frames = [
            Frame::data(sent.slice(..9)),
            Frame::data(sent.slice(9..)),
            Frame::trailers(headers(&[("x-sum", "7")])),
        ];
        (
            StatusCode::NON_AUTHORITATIVE_INFORMATION,
            fields,
            Body::new(StreamBody::new(stream::iter(frames.map(io::Result::Ok)))),
        )
    });
    for _ in 0..2 {
        let layer = CacheLayer::http("pages").store(connect(&redis).await);
        let site = Site::direct(origin.behind(layer.ttl(secs(3600)).buffer_streams(true)));
        for _ in 0..2 {
            let reply = site.get("/a").await;
            assert_eq!((reply.status, &reply.body), (203, &bytes));
            assert_eq!(
                reply.headers.get_all("link").iter().collect::<Vec<_>>(),
                ["<a>", "<b>"]
            );
            assert_eq!(reply.headers["x-latin"].as_bytes(), b"caf\xe9");
            assert_eq!(
                ["x-empty", "x-hop", "connection"].map(|name| reply.header(name)),
                [Some(""), None, None]
            );
            assert_eq!(reply.trailers, Some(headers(&[("x-sum", "7")])));
        }
    }
    assert_eq!(origin.calls(), 1);
}

#[tokio::test]
async fn a_stream_is_not_delayed_or_stored_and_holds_its_permit() {
    for (buffers, kind) in [
        (false, "application/x-ndjson"),
        (true, "Text/Event-Stream; charset=utf-8"),
    ] {
        let db = Guard::builder("db").build().unwrap();
        let (origin, site) = served(
            pages()
                .ttl(secs(3600))
                .guard(db.clone())
                .buffer_streams(buffers),
        )
        .await;
        let ready = Arc::new(Semaphore::new(0));
        let awaited = ready.clone();
        origin.script(move |_, _| {
            let events = stream::iter(["one", "two"]).zip(stream::repeat(awaited.clone()));
            let events = events.then(async |(event, ready)| {
                ready
                    .acquire()
                    .await
                    .map(|turn| turn.forget())
                    .map(|()| event)
            });
            ([("content-type", kind)], Body::from_stream(events))
        });
        for call in 1..=2 {
            let mut body = site
                .open(request(Method::GET, "/a", &[]))
                .await
                .unwrap()
                .into_body();
            for event in ["one", "two"] {
                assert_eq!(db.snapshot().in_flight, 1);
                ready.add_permits(1);
                let frame = within("an event", body.frame()).await.unwrap().unwrap();
                assert_eq!(frame.into_data().unwrap(), event);
            }
            eventually("the permit is freed", || db.snapshot().in_flight == 0).await;
            assert_eq!(origin.calls(), call);
        }
    }
}

#[tokio::test]
async fn a_body_over_the_limit_passes_whole_and_is_not_stored() {
    for (size, calls) in [(1 << 20, 1), ((1 << 20) + 1, 2)] {
        let (origin, site) = served(pages().ttl(secs(3600))).await;
        origin.script(move |_, _| vec![7; size]);
        for _ in 0..2 {
            assert!(site.get("/a").await.body == vec![7; size]);
        }
        assert_eq!(origin.calls(), calls);
    }
    for (limit, calls) in [(9, 1), (8, 2), (4, 2), (0, 2)] {
        let (origin, site) = served(
            pages()
                .ttl(secs(3600))
                .buffer_streams(true)
                .max_body_size(limit),
        )
        .await;
        origin.script(|_, _| chunks(vec![Ok("abc"), Ok("def"), Ok("ghi")]));
        for _ in 0..2 {
            assert_eq!(site.get("/a").await.text(), "abcdefghi");
        }
        assert_eq!(origin.calls(), calls);
    }
}

#[tokio::test]
async fn a_body_that_breaks_off_is_a_failure_and_is_never_stored() {
    let db = Guard::builder("db").build().unwrap();
    let (origin, site) = served(pages().stale_if_error(secs(3600)).guard(db.clone())).await;
    site.get("/a").await;
    for end in [|| Err(io::Error::other("lost")), || Ok("")] {
        origin.script(move |_, _| {
            (
                [("content-length", "6"), ("cache-control", "max-age=60")],
                chunks(vec![Ok("abc"), end()]),
            )
        });
        assert!(site.get("/a").await.is_stale());
        let broken = async {
            Ok(site
                .open(request(Method::GET, "/b", &[]))
                .await?
                .into_body()
                .collect()
                .await?)
        };
        let broken: Result<_, axum::BoxError> = broken.await;
        assert!(broken.is_err());
    }
    assert_eq!((origin.calls(), db.snapshot().failed), (5, 4));
}

#[tokio::test]
async fn an_upgrade_reaches_its_handler_though_the_url_is_cached() {
    let show = axum::routing::get(async |mut request: axum::extract::Request| {
        if !request.headers().contains_key("upgrade") {
            return "page".into_response();
        }
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let mut socket = hyper_util::rt::TokioIo::new(upgrade.await.unwrap());
            let byte = socket.read_u8().await.unwrap();
            socket.write_u8(byte + 1).await.unwrap();
        });
        (
            StatusCode::SWITCHING_PROTOCOLS,
            [("connection", "upgrade"), ("upgrade", "echo")],
        )
            .into_response()
    });
    let site =
        Site::serve(axum::Router::new().route("/a", show.layer(pages().ttl(secs(3600))))).await;
    site.get("/a").await;
    let asked = request(
        Method::GET,
        "/a",
        &[("connection", "upgrade"), ("upgrade", "echo")],
    );
    let upgraded = hyper::upgrade::on(site.open(asked).await.unwrap())
        .await
        .unwrap();
    let mut socket = hyper_util::rt::TokioIo::new(upgraded);
    socket.write_u8(41).await.unwrap();
    assert_eq!(socket.read_u8().await.unwrap(), 42);
}

#[tokio::test]
async fn a_process_keeps_no_more_bytes_than_it_is_allowed() {
    let store = local_store();
    let (origin, site) = direct(
        pages()
            .store(store.clone())
            .ttl(secs(3600))
            .max_bytes(1 << 20),
    );
    origin.script(|_, _| vec![7; 100_000]);
    for page in 0..50 {
        site.get(&format!("/{page}")).await;
    }
    assert_eq!(store.snapshot().caches[0].entries, 10);
}

#[tokio::test]
async fn the_request_that_loads_keeps_the_extensions_of_its_response() {
    let (origin, site) = direct(pages().ttl(secs(3600)));
    origin.script(|_, call| (axum::Extension(call), "page"));
    for extension in [Some(&1_usize), None] {
        let response = site.open(request(Method::GET, "/a", &[])).await.unwrap();
        assert_eq!(response.extensions().get(), extension);
    }
}
