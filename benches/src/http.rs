//! A hit in the response cache, through axum and under wrk.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use cache_layer::CacheLayer;
use tokio::net::TcpListener;
use tokio::process::Command;

use crate::contest::Contest;

static PAGE: [u8; 1024] = [b'x'; 1024];

/// Thousands of requests a second.
async fn wrk(url: &str) -> Result<f64> {
    let output = Command::new("wrk")
        .args(["-t1", "-c64", "-d1s", url])
        .output()
        .await;
    let report = String::from_utf8(
        output
            .context("this benchmark needs wrk: `apt-get install wrk` or `brew install wrk`")?
            .stdout,
    )?;
    anyhow::ensure!(
        !report.contains("Non-2xx"),
        "some requests failed:\n{report}"
    );
    let rate = report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .context("wrk gave no rate")?;
    Ok(rate.trim().parse::<f64>()? / 1000.0)
}

pub(crate) async fn run(rounds: usize) -> Result<()> {
    let page = || get(async || &PAGE[..]);
    let layer = CacheLayer::http("pages").ttl(Duration::from_secs(3600));
    let router = Router::new()
        .route("/plain", page())
        .route("/cache", page().layer(layer));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let [plain, cached] = ["plain", "cache"].map(|path| {
        listener
            .local_addr()
            .map(|address| format!("http://{address}/{path}"))
    });
    let (plain, cached) = (plain?, cached?);
    let server = tokio::spawn(axum::serve(listener, router).into_future());

    wrk(&plain).await?;
    let round = async |url| wrk(url).await.expect("wrk ran a moment ago");
    Contest::new("HTTP hit, 1 KiB, 64 connections: thousands of requests a second")
        .enter("a handler of constant bytes", || round(&plain))
        .enter("the same behind CacheLayer", || round(&cached))
        .run(rounds)
        .await;
    server.abort();
    Ok(())
}
