use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::body::{Body, to_bytes};
use axum::extract::{Path, Query, State};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tower::ServiceExt;

use super::{isolated, sleep};
use crate::library::cached;

#[derive(Deserialize)]
struct Paging {
    page: u32,
}

#[cached(ttl = 10, stale_while_revalidate = 60, skip(loads), absent = StatusCode::NOT_FOUND)]
async fn text(
    State(loads): State<Arc<AtomicU32>>,
    Path((shop, id)): Path<(String, u64)>,
    Query(Paging { page }): Query<Paging>,
) -> Result<String, StatusCode> {
    let load = loads.fetch_add(1, SeqCst) + 1;
    match id {
        0 => Err(StatusCode::NOT_FOUND),
        1 => Err(StatusCode::BAD_GATEWAY),
        _ => Ok(format!("{shop} {id} {page} #{load}")),
    }
}

#[cached(ttl = 10, local = true, skip(loads))]
async fn json(State(loads): State<Arc<AtomicU32>>, Path(id): Path<u32>) -> Json<[u32; 2]> {
    Json([id, loads.fetch_add(1, SeqCst) + 1])
}

async fn fetch(app: &Router, uri: &str) -> String {
    let request = Request::get(uri).body(Body::empty()).unwrap();
    let (head, body) = app.clone().oneshot(request).await.unwrap().into_parts();
    let body = to_bytes(body, 1024).await.unwrap();
    format!(
        "{} {}",
        head.status.as_u16(),
        String::from_utf8_lossy(&body)
    )
}

#[tokio::test(start_paused = true)]
async fn handlers_are_keyed_by_the_bindings_of_their_extractors() {
    isolated(async {
        let loads = Arc::new(AtomicU32::new(0));
        let app = Router::new()
            .route("/text/{shop}/{id}", get(text))
            .route("/json/{id}", get(json))
            .with_state(loads.clone());
        for _ in 0..2 {
            assert_eq!(fetch(&app, "/text/a/7?page=1").await, "200 a 7 1 #1");
            assert_eq!(fetch(&app, "/text/a/7?page=2").await, "200 a 7 2 #2");
            assert_eq!(fetch(&app, "/json/7").await, "200 [7,3]");
            assert_eq!(fetch(&app, "/text/a/0?page=1").await, "404 ");
            assert_eq!(fetch(&app, "/text/a/1?page=1").await, "502 ");
        }
        assert_eq!(loads.load(SeqCst), 6);

        sleep(11).await;
        assert_eq!(fetch(&app, "/text/a/7?page=1").await, "200 a 7 1 #1");
        sleep(1).await;
        assert_eq!(fetch(&app, "/text/a/7?page=1").await, "200 a 7 1 #7");
    })
    .await;
}
