//! An invalidation that goes unheard while a load is under way.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Store, cached};
use cache_layer_tests::{Proxy, Redis, eventually, eventually_async, within};

use crate::origin::{
    Origin, ROWS, Row, connected, finish, patient, row, spawn_read, start_all, start_reads,
};

struct Pair {
    reader: Store,
    writer: Store,
    proxy: Proxy,
    _redis: Redis,
}

impl Pair {
    async fn start() -> Self {
        let redis = Redis::start().await;
        let proxy = Proxy::start(redis.addr());
        Self {
            reader: connected(patient(&proxy.url()).lease(Duration::from_secs(600))).await,
            writer: connected(patient(&redis.url())).await,
            proxy,
            _redis: redis,
        }
    }

    /// Has the writer invalidate while the reader is cut off, and lets the reader reconnect.
    async fn miss(&self, invalidation: impl Future<Output = Result<(), cache_layer::Error>>) {
        self.proxy.all().refuse();
        eventually("the link is down", || self.reader.health().is_err()).await;
        self.writer.scope(invalidation).await.unwrap();
        self.proxy.heal();
        within("the link is back", self.reader.ready()).await;
    }
}

#[tokio::test]
async fn a_store_that_redis_takes_does_not_vouch_for_a_missed_clearing() {
    let (pair, origin) = (Pair::start().await, Origin::paused());
    let earlier = spawn_read(&pair.reader, &origin, 1);
    origin.gate.reached(1).await;
    origin.write(2);
    pair.miss(ROWS.clear()).await;

    origin.gate.open();
    assert_eq!(earlier.await.unwrap(), Ok(Some(1)));
    assert_eq!(pair.reader.scope(row(&origin, 1)).await, Ok(Some(2)));
}

#[tokio::test]
async fn a_call_after_a_gap_takes_an_earlier_load_only_if_redis_confirms_it() {
    let (pair, origin) = (Pair::start().await, Origin::paused());
    let earlier = [1, 2].map(|id| spawn_read(&pair.reader, &origin, id));
    origin.gate.reached(2).await;
    origin.write(2);
    pair.miss(ROWS.invalidate(&1)).await;

    let mut later = start_reads(&pair.reader, &origin, 1, 1).await;
    later.extend(start_reads(&pair.reader, &origin, 2, 1).await);
    origin.gate.open();
    assert_eq!(finish(earlier.into()).await, [Ok(Some(1)), Ok(Some(1))]);
    assert_eq!(finish(later).await, [Ok(Some(2)), Ok(Some(1))]);
    assert_eq!(origin.loads(), 3);
}

#[cached(ttl = "1ms", stale_while_revalidate = 3600, cache = ROWS, skip(origin))]
async fn revalidated(origin: Arc<Origin>, id: u64) -> Row {
    origin.read().await
}

#[tokio::test]
async fn a_copy_that_is_being_reloaded_is_not_served_after_a_gap() {
    let (pair, origin) = (Pair::start().await, Origin::open());
    let read = || pair.reader.scope(revalidated(origin.clone(), 1));
    read().await.unwrap();
    origin.gate.close();
    eventually_async("a reload begins", || async {
        read().await.unwrap();
        origin.loads() == 2
    })
    .await;
    origin.write(2);
    pair.miss(ROWS.invalidate(&1)).await;

    let later = start_all(1, read).await;
    origin.gate.open();
    assert_eq!(finish(later).await, [Ok(Some(2))]);
}
