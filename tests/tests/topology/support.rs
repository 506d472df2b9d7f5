//! An origin, the functions that cache it, and stores to call them in.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use cache_layer::{Cache, Source, Store, StoreBuilder, cached, with_status};
use cache_layer_tests::{Gate, Redis, eventually, eventually_async, within};

/// What docs/redis.md says a user needs.
pub(crate) const LEAST_ACL: &str = "\
    resetchannels ~shop:* &shop:* +bitfield +del +eval +evalsha +get +getex +getrange +hdel \
    +hget +hgetall +hlen +hset +info +mget +persist +pexpire +pexpireat +ping +pttl +publish \
    +pubsub|numsub +select +set +setrange +strlen +subscribe +time";

/// Longer than any wait of a test, so that no test passes because something ran out.
const AGES: Duration = Duration::from_secs(300);

pub(crate) static ITEMS: Cache<u64, Option<u32>> = Cache::new("item");

/// Every row has the same version.
#[derive(Default)]
pub(crate) struct Origin {
    version: AtomicU32,
    pub(crate) gate: Gate,
}

impl Origin {
    pub(crate) fn commit(&self) -> u32 {
        self.version.fetch_add(1, SeqCst) + 1
    }

    /// Reads before it passes the gate, so that a load which is held has the old row.
    pub(crate) async fn load(&self) -> u32 {
        let version = self.version.load(SeqCst);
        self.gate.pass().await;
        version
    }

    pub(crate) async fn read(&self, store: &Store, id: u64) -> (u32, Source) {
        let (value, status) = store.scope(with_status(item(self, id))).await;
        (value.unwrap(), status.unwrap().source)
    }

    pub(crate) async fn becomes(&self, store: &Store, id: u64, version: u32) {
        eventually_async("the new version", || async {
            self.read(store, id).await.0 == version
        })
        .await;
    }
}

#[cached(ttl = "1h", cache = ITEMS, skip(origin), tags = ["item:{id}"])]
async fn item(origin: &Origin, id: u64) -> Option<u32> {
    Some(origin.load().await)
}

#[cached(ttl = "1h", cache = ITEMS, batch = ids, skip(origin), tags = ["item:{ids}"])]
pub(crate) async fn items(origin: &Origin, ids: Vec<u64>) -> HashMap<u64, u32> {
    let version = origin.load().await;
    ids.into_iter().map(|id| (id, version)).collect()
}

pub(crate) fn shop() -> StoreBuilder {
    Store::builder("shop")
        .timeout(Duration::from_secs(10))
        .local_ttl(AGES)
        .lease(AGES)
}

pub(crate) async fn ready(builder: StoreBuilder) -> Store {
    let store = builder.build().unwrap();
    within("Redis to be in use", store.ready()).await;
    store
}

pub(crate) async fn pair(builder: StoreBuilder) -> [Store; 2] {
    [ready(builder.clone()).await, ready(builder).await]
}

pub(crate) async fn invalidate(store: &Store, id: u64) -> Result<(), cache_layer::Error> {
    store.scope(ITEMS.invalidate(&id)).await
}

pub(crate) async fn goes_down(store: &Store) {
    eventually("Redis to count as down", || store.health().is_err()).await;
}

/// Waits for the reason why `store` is not using Redis to contain `text`.
pub(crate) async fn complains_of(store: &Store, text: &str) -> String {
    eventually(text, || {
        let complaint = store.health().err()?.to_string();
        complaint.contains(text).then_some(complaint)
    })
    .await
}

/// Waits until each store's writes reach `master`, which holds `shop:item:0` and has just been
/// elected, and requires that to take under three seconds.
pub(crate) async fn follow(stores: &[Store], master: &Redis) {
    let elected = Instant::now();
    for store in stores {
        eventually_async("a write to reach the new master", || async {
            let is_set = master.try_query::<()>(("SET", "shop:item:0", "junk")).await;
            // A write to a frozen master takes a whole timeout, unless the link moves on.
            is_set.is_ok()
                && invalidate(store, 0).await.is_ok()
                && master.keys("shop:item:0").await.is_empty()
        })
        .await;
    }
    let took = elected.elapsed();
    assert!(took < Duration::from_secs(3), "sharing resumed in {took:?}");
}
