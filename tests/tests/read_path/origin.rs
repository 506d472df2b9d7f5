//! A one-row origin that a test can pause, and a cached read of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use cache_layer::{Cache, Store, StoreBuilder, cached};
use cache_layer_tests::{Gate, within};
use futures_util::future::try_join_all;
use tokio::task::JoinHandle;

pub(crate) static ROWS: Cache<u64, Option<u32>> = Cache::new("row");

#[derive(Debug, PartialEq)]
pub(crate) struct Down;

pub(crate) type Row = Result<Option<u32>, Down>;

/// Every id has the same row, which is missing while its version is 0.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) gate: Gate,
    version: AtomicU32,
    is_down: AtomicBool,
}

impl Origin {
    pub(crate) fn open() -> Arc<Self> {
        Arc::new(Self {
            gate: Gate::new(),
            version: AtomicU32::new(1),
            is_down: AtomicBool::new(false),
        })
    }

    pub(crate) fn paused() -> Arc<Self> {
        let origin = Self::open();
        origin.gate.close();
        origin
    }

    pub(crate) fn write(&self, version: u32) {
        self.version.store(version, SeqCst);
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    pub(crate) fn loads(&self) -> usize {
        self.gate.count()
    }

    /// Reads the row and then waits at the gate, as a slow query does.
    pub(crate) async fn read(&self) -> Row {
        let version = self.version.load(SeqCst);
        self.gate.pass().await;
        if self.is_down.load(SeqCst) {
            Err(Down)
        } else {
            Ok((version > 0).then_some(version))
        }
    }
}

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, cache = ROWS, skip(origin))]
pub(crate) async fn row(origin: &Origin, id: u64) -> Row {
    origin.read().await
}

/// A builder whose timeout no busy machine reaches.
pub(crate) fn patient(url: &str) -> StoreBuilder {
    Store::builder("test")
        .redis(url)
        .timeout(Duration::from_secs(20))
}

pub(crate) async fn connected(builder: StoreBuilder) -> Store {
    let store = builder.build().unwrap();
    within("the store connects", store.ready()).await;
    store
}

pub(crate) fn alone() -> Store {
    Store::builder("test").build().unwrap()
}

pub(crate) fn spawn_read(store: &Store, origin: &Arc<Origin>, id: u64) -> JoinHandle<Row> {
    let origin = origin.clone();
    tokio::spawn(store.scope(async move { row(&origin, id).await }))
}

/// Starts `count` calls, each of which has joined its flight by the time this returns.
pub(crate) async fn start_all<T: Send + 'static, F>(
    count: usize,
    mut call: impl FnMut() -> F,
) -> Vec<JoinHandle<T>>
where
    F: Future<Output = T> + Send + 'static,
{
    let mut calls = Vec::new();
    for _ in 0..count {
        let mut call = Box::pin(call());
        let first = std::future::poll_fn(|cx| std::task::Poll::Ready(call.as_mut().poll(cx))).await;
        calls.push(match first {
            std::task::Poll::Ready(output) => tokio::spawn(async { output }),
            std::task::Poll::Pending => tokio::spawn(call),
        });
    }
    calls
}

pub(crate) async fn start_reads(
    store: &Store,
    origin: &Arc<Origin>,
    id: u64,
    count: usize,
) -> Vec<JoinHandle<Row>> {
    start_all(count, || {
        let origin = origin.clone();
        store.scope(async move { row(&origin, id).await })
    })
    .await
}

pub(crate) async fn finish<T>(calls: Vec<JoinHandle<T>>) -> Vec<T> {
    within("the calls return", try_join_all(calls))
        .await
        .unwrap()
}
