//! A guarded HTTP client that falls back on its last good response.
//!
//! It starts a partner's server on loopback, which fails from its third request on.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use cache_layer::{Breaker, CacheLayer, Guard, Rate};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = start_partner().await?;

    let partner = Guard::builder("partner")
        .rate_limit(Rate::per_second(100))
        .timeout(Duration::from_secs(2))
        .breaker(Breaker::new().min_calls(4))
        .build()?;
    // With no `ttl` every request goes out, and the copy is only a fallback.
    let client = CacheLayer::http("rates")
        .stale_if_error(Duration::from_secs(3600))
        .buffer_streams(true)
        .guard(partner.clone())
        .layer(Client::builder(TokioExecutor::new()).build_http());

    for _ in 0..6 {
        let request = Request::get(&url).body(Body::empty())?;
        let (head, body) = client.clone().oneshot(request).await?.into_parts();
        let rate = to_bytes(Body::new(body), 1024).await?;
        let (label, breaker) = (&head.headers["cache-status"], partner.state());
        println!("{} {rate:?}, breaker {breaker:?}, {label:?}", head.status);
    }
    Ok(())
}

async fn start_partner() -> anyhow::Result<String> {
    static CALLS: AtomicU32 = AtomicU32::new(0);

    let rate = async || match CALLS.fetch_add(1, Relaxed) {
        call @ 0..2 => Ok(format!("1.0{call}")),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/EURUSD", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/EURUSD", get(rate))).into_future());
    Ok(url)
}
