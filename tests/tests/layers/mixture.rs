//! Users, variants, writes, failures and hang-ups, all at once and at random.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::Router;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use cache_layer::{Breaker, CacheLayer, Guard};
use cache_layer_tests::{Redis, eventually};
use futures_util::future::try_join_all;

use crate::support::*;

const DIRECTIVES: [&str; 6] = [
    "max-age=60",
    "max-age=0",
    "max-age=0, stale-while-revalidate=60",
    "no-cache",
    "private",
    "public",
];

fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

/// A page names its user, its language, and the number of writes before it was read.
async fn handle(request: Parts, writes: Arc<AtomicU64>) -> Response {
    if request.method == Method::PUT {
        return (writes.fetch_add(1, SeqCst) + 1)
            .to_string()
            .into_response();
    }
    let version = writes.load(SeqCst).to_string();
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..4))).await;
    let asked = |name| request.headers.get(name).map(|it| it.to_str().unwrap());
    let etag = format!("\"{version}\"");
    let own = [("etag", &*etag), ("cache-control", pick(&DIRECTIVES))];
    match pick(&[200, 200, 200, 200, 200, 200, 400, 403, 404, 500]) {
        200 if asked("if-none-match") == Some(&etag) => {
            (StatusCode::NOT_MODIFIED, own).into_response()
        }
        200 => {
            let (user, language) = (asked("cookie").unwrap(), asked("accept-language").unwrap());
            let page = format!("{user} {language} {version}");
            (own, [("vary", "accept-language")], page).into_response()
        }
        status => StatusCode::from_u16(status).unwrap().into_response(),
    }
}

/// Returns how many pages it saw. `written` is the last write that this server has answered.
async fn browse(site: Site, written: Arc<AtomicU64>) -> usize {
    let mut pages = 0;
    for _ in 0..100 {
        let (user, language) = (pick(&["ada", "bob"]), pick(&["en", "fr", "de"]));
        let fields = [("cookie", user), ("accept-language", language)];
        let at_least = written.load(SeqCst);
        match fastrand::u8(..40) {
            0 => {
                let reply = site.ask(Method::PUT, "/a", &[]).await;
                written.fetch_max(reply.text().parse().unwrap_or(0), SeqCst);
            }
            1..5 => {
                let patience = Duration::from_millis(fastrand::u64(..3));
                drop(tokio::time::timeout(patience, site.get_with(&fields)).await);
            }
            _ => {
                let reply = site.get_with(&fields).await;
                assert_ne!(reply.status, 304, "{reply:?}");
                if reply.status == 200 {
                    let (whose, version) = reply.text().rsplit_once(' ').unwrap();
                    assert_eq!(whose, format!("{user} {language}"));
                    assert!(version.parse::<u64>().unwrap() >= at_least, "{reply:?}");
                    let is_private = reply.header("cache-control") == Some("private");
                    assert!(!is_private || reply.header("age").is_none(), "{reply:?}");
                    pages += 1;
                }
            }
        }
    }
    pages
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_page_is_the_callers_own_and_current_and_no_permit_is_lost() {
    let (redis, writes) = (Redis::start().await, Arc::<AtomicU64>::default());
    let db = Guard::builder("db").max_concurrent(6).max_wait(secs(10));
    let breaker = Breaker::new().window(100).min_calls(100);
    let db = db.breaker(breaker).build().unwrap();
    let mut browsers = Vec::new();
    // They outlive the browsers: a store that is dropped leaves its leases to run out.
    let stores = [connect(&redis).await, connect(&redis).await, local_store()];
    for store in stores.iter().cloned() {
        let layer = (CacheLayer::http("pages").store(store).guard(db.clone()))
            .stale_if_error(secs(60))
            .partition(|request| Some(request.headers.get("cookie")?.as_bytes().to_vec()));
        let (writes, written) = (writes.clone(), Arc::<AtomicU64>::default());
        let route = axum::routing::any(move |request| handle(request, writes));
        let site = Site::direct(Router::new().route("/a", route.layer(layer)));
        browsers.extend((0..8).map(|_| tokio::spawn(browse(site.clone(), written.clone()))));
    }
    let pages: usize = try_join_all(browsers).await.unwrap().into_iter().sum();
    assert!(pages > 500, "{pages}");
    eventually("the permits are freed", || db.snapshot().in_flight == 0).await;
}
