//! What a 304 may change, and conditions on responses that are not stored.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use cache_layer::Guard;

use crate::support::*;

/// Answers in the language asked for, or with a 304 that has these headers.
fn confirm_with(origin: &Origin, fields: Fields) {
    origin.script(move |request, _| {
        if request.headers.contains_key("if-none-match") {
            return (StatusCode::NOT_MODIFIED, headers(fields)).into_response();
        }
        let own = [
            ("etag", "\"v1\""),
            ("content-type", "text/html"),
            ("vary", "Origin, Accept-Language"),
        ];
        let language = request.headers["accept-language"].as_bytes().to_vec();
        (own, language).into_response()
    });
}

#[tokio::test(start_paused = true)]
async fn a_304_with_a_shorter_vary_gives_no_client_another_variant() {
    let (origin, site) = direct(pages().ttl(secs(10)));
    confirm_with(&origin, &[("vary", "origin, x-theme")]);
    let get = async |language| site.get_with(&[("accept-language", language)]).await;
    for _ in 0..3 {
        get("fr").await;
        pass(10).await;
    }
    let confirmed = get("fr").await;
    assert_eq!(get("en").await.text(), "en");
    let vary: Vec<_> = confirmed.headers.get_all("vary").iter().collect();
    assert_eq!(vary, ["Origin, Accept-Language", "x-theme"]);
}

#[tokio::test(start_paused = true)]
async fn a_304_does_not_change_what_describes_the_stored_body() {
    let (origin, site) = direct(pages().ttl(secs(10)));
    confirm_with(
        &origin,
        &[("content-type", "text/plain"), ("etag", "W/\"v1\"")],
    );
    site.get_with(&[("accept-language", "fr")]).await;
    pass(10).await;
    let confirmed = site.get_with(&[("accept-language", "fr")]).await;
    assert_eq!(
        ["content-type", "etag"].map(|name| confirmed.header(name)),
        [Some("text/html"), Some("\"v1\"")]
    );
}

#[tokio::test]
async fn a_client_that_has_a_large_or_private_response_is_not_sent_it_again() {
    for (size, field) in [(2 << 20, ("x-kind", "video")), (4, ("set-cookie", "id=1"))] {
        let db = Guard::builder("db").build().unwrap();
        let (origin, site) = served(pages().ttl(secs(3600)).guard(db.clone())).await;
        origin.script(move |_, _| ([("etag", "\"v1\""), field], vec![7; size]));
        let known = site.get_with(&[("if-none-match", "\"v1\"")]).await;
        assert_eq!((known.status, known.body.len()), (304, 0));
        assert_eq!(known.header(field.0), Some(field.1));
        assert_eq!(known.label(), "fwd=uri-miss; fwd-status=200");
        assert_eq!((db.snapshot().in_flight, db.snapshot().failed), (0, 0));
        let other = site.get_with(&[("if-none-match", "\"v0\"")]).await;
        assert_eq!((other.status, other.body.len()), (200, size));
    }
}

#[tokio::test(start_paused = true)]
async fn a_304_for_another_etag_confirms_nothing() {
    let db = Guard::builder("db").build().unwrap();
    let (origin, site) = direct(pages().ttl(secs(10)).guard(db.clone()));
    // It goes by the date alone, and its page changes twice in one second.
    origin.script(|request, call| {
        let own = [
            ("etag", if call == 1 { "\"v1\"" } else { "\"v2\"" }),
            ("last-modified", "Sat, 01 Jan 2000 00:00:00 GMT"),
        ];
        match request.headers.contains_key("if-modified-since") {
            true => (StatusCode::NOT_MODIFIED, own).into_response(),
            false => (own, call.to_string()).into_response(),
        }
    });
    site.get("/a").await;
    for _ in 0..2 {
        pass(10).await;
        let reply = site.get("/a").await;
        assert_eq!((reply.text(), reply.header("etag")), ("3", Some("\"v2\"")));
    }
    assert_eq!((origin.calls(), db.snapshot().in_flight), (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_304_that_nobody_asked_for_is_passed_on() {
    let (origin, site) = direct(pages().ttl(secs(10)));
    origin.answer(304, &[("etag", "\"v1\"")]);
    assert_eq!((site.get("/a").await.status, origin.calls()), (304, 1));
}
