//! An origin that records its loads, and the cached functions over it.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Cache, Filter, FilterStatus, Source, Store, StoreBuilder, cached, with_status};
use cache_layer_tests::{Gate, eventually, within};
use futures_util::{Stream, stream};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

pub(crate) static ITEMS: Cache<u64, Option<u32>> = Cache::new("item");
pub(crate) static TAGGED: Cache<u64, Option<u32>> = Cache::new("tagged");

pub(crate) const FILTER_KEY: &str = "shop:#filter:item";

/// So exact that a test can count on it to deny the absent keys that it tries.
pub(crate) const EXACT: Filter = Filter::new(10_000, 1e-9);

#[derive(Clone)]
pub(crate) struct Db(Arc<Tables>);

pub(crate) struct Tables {
    /// Each row's revision.
    rows: Mutex<BTreeMap<u64, u32>>,
    queries: Mutex<Vec<Vec<u64>>>,
    pub(crate) gate: Gate,
}

impl Deref for Db {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.0
    }
}

impl Db {
    pub(crate) fn with(ids: Range<u64>) -> Self {
        Self(Arc::new(Tables {
            rows: Mutex::new(ids.map(|id| (id, 1)).collect()),
            queries: Mutex::default(),
            gate: Gate::new(),
        }))
    }

    pub(crate) fn write(&self, id: u64) {
        *self.rows.lock().entry(id).or_default() += 1;
    }

    /// Reads the rows, and then waits at the gate.
    pub(crate) async fn query(&self, ids: &[u64]) -> HashMap<u64, u32> {
        let row = |id: &u64| Some((*id, *self.rows.lock().get(id)?));
        let rows = ids.iter().filter_map(row).collect();
        self.queries.lock().push(ids.to_vec());
        self.gate.pass().await;
        rows
    }

    pub(crate) async fn row(&self, id: u64) -> Option<u32> {
        self.query(&[id]).await.remove(&id)
    }

    /// The ids of each query since the last call of this.
    pub(crate) fn queries(&self) -> Vec<Vec<u64>> {
        std::mem::take(&mut self.queries.lock())
    }
}

#[cached(ttl = "1h", jitter = "10m", cache = ITEMS, skip(db))]
pub(crate) async fn item(db: &Db, id: u64) -> Option<u32> {
    db.row(id).await
}

#[cached(ttl = "1h", jitter = "10m", cache = ITEMS, batch = ids, skip(db))]
pub(crate) async fn items(db: &Db, ids: Vec<u64>) -> Result<HashMap<u64, u32>, Infallible> {
    Ok(db.query(&ids).await)
}

#[cached(ttl = "1h", cache = TAGGED, tags = ["row:{id}", "all"], skip(db))]
pub(crate) async fn tagged(db: &Db, id: u64) -> Option<u32> {
    db.row(id).await
}

pub(crate) fn builder() -> StoreBuilder {
    let patience = Duration::from_secs(10);
    Store::builder("shop").timeout(patience).lease(patience)
}

pub(crate) async fn open(builder: StoreBuilder) -> Store {
    let store = builder.build().unwrap();
    within("the store connects", store.ready()).await;
    store
}

pub(crate) async fn connect(url: String) -> Store {
    open(builder().redis(url)).await
}

pub(crate) fn spawn<F>(store: &Store, future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(store.scope(future))
}

pub(crate) fn ids(ids: Range<u64>) -> impl Stream<Item = Result<u64, Infallible>> {
    stream::iter(ids.map(Ok))
}

pub(crate) async fn build(store: &Store, keys: Range<u64>) {
    let build = ITEMS.build_filter(EXACT, ids(keys));
    store.scope(build).await.unwrap();
}

pub(crate) fn filter_status(store: &Store) -> Option<FilterStatus> {
    futures_util::FutureExt::now_or_never(store.scope(async { ITEMS.filter_status() })).flatten()
}

pub(crate) async fn holds_filter(store: &Store) -> FilterStatus {
    eventually("the filter is in force", || filter_status(store)).await
}

pub(crate) async fn lacks_filter(store: &Store) {
    eventually("the filter is out of force", || {
        filter_status(store).is_none()
    })
    .await;
}

/// Asks the filter alone: the load fails, so that no copy is left to answer the next time.
pub(crate) async fn is_denied(store: &Store, id: u64) -> bool {
    #[cached(ttl = 1, cache = ITEMS, version = 9, local = true)]
    async fn probe(id: u64) -> Result<Option<u32>, u64> {
        Err(id)
    }
    let (_, status) = store.scope(with_status(probe(id))).await;
    status.is_some_and(|status| status.source == Source::Filter)
}

pub(crate) async fn count_denied(store: &Store, ids: impl IntoIterator<Item = u64>) -> usize {
    let mut denied = 0;
    for id in ids {
        denied += usize::from(is_denied(store, id).await);
    }
    denied
}

pub(crate) async fn insert(store: &Store, id: u64) {
    store.scope(ITEMS.invalidate(&id)).await.unwrap();
}
