//! Invalidating many entries at once, with `KEYS` and `SCAN` denied.

use std::collections::HashMap;
use std::time::Duration;

use cache_layer::{Invalidation, Store, cached};
use cache_layer_tests::{Redis, eventually, eventually_async};

use crate::shop::*;

#[cached(ttl = "1h", cache = TAGGED, tags = ["row:{ids}", "all"], batch = ids, skip(db))]
async fn batch(db: &Db, ids: Vec<u64>) -> Result<HashMap<u64, u32>, String> {
    Ok(db.query(&ids).await)
}

#[cached(ttl = "1ms", stale_while_revalidate = "1h", cache = TAGGED, tags = ["row:{id}", "all"], skip(db))]
async fn eager(db: &Db, id: u64) -> Option<u32> {
    db.row(id).await
}

#[cached(ttl = "1ms", stale_while_revalidate = "1h", cache = TAGGED, tags = ["row:{ids}", "all"], batch = ids, skip(db))]
async fn eager_batch(db: &Db, ids: Vec<u64>) -> Result<HashMap<u64, u32>, String> {
    Ok(db.query(&ids).await)
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Tag,
    Cache,
    Store,
    Keys,
}

const WAYS: [Way; 4] = [Way::Tag, Way::Cache, Way::Store, Way::Keys];

impl Way {
    async fn invalidate(self, store: &Store, id: u64) {
        let keys = async { Invalidation::new().keys(&TAGGED, &[id, 9999]).apply().await };
        match self {
            Self::Tag => store.invalidate_tag(format!("row:{id}")).await,
            Self::Cache => store.scope(TAGGED.clear()).await,
            Self::Store => store.clear().await,
            Self::Keys => store.scope(keys).await,
        }
        .unwrap();
    }
}

#[derive(Clone, Copy, Debug)]
enum Load {
    Foreground,
    Batch,
    Background,
    BackgroundBatch,
}

impl Load {
    async fn read(self, store: Store, db: Db, id: u64) -> u32 {
        let read = async {
            match self {
                Self::Foreground => tagged(&db, id).await.unwrap(),
                Self::Batch => batch(&db, vec![id]).await.unwrap()[&id],
                Self::Background => eager(&db, id).await.unwrap(),
                Self::BackgroundBatch => eager_batch(&db, vec![id]).await.unwrap()[&id],
            }
        };
        store.scope(read).await
    }
}

async fn strict_redis() -> (Redis, String) {
    let rules = "~* &* +@read +@write +@scripting +@pubsub +@connection -@dangerous +time -scan";
    let redis = Redis::builder().user("app", "pw", rules).start().await;
    let url = redis.url_as("app", "pw");
    (redis, url)
}

/// Holds a load of the old row while `writer` invalidates it.
async fn assert_fenced(reader: &Store, writer: &Store, way: Way, load: Load, id: u64) {
    let db = Db::with(id..id + 1);
    let read = |store: &Store| load.read(store.clone(), db.clone(), id);
    let held = if let Load::Foreground | Load::Batch = load {
        db.gate.close();
        Some(tokio::spawn(read(reader)))
    } else {
        read(reader).await;
        db.gate.close();
        eventually_async("a reload begins", || async {
            read(reader).await;
            db.gate.active() == 1
        })
        .await;
        None
    };
    eventually("the load is held", || db.gate.active() == 1).await;
    db.write(id);
    way.invalidate(writer, id).await;

    // A later call neither joins the held load nor is given the stale copy.
    db.gate.release(db.gate.count() + 1);
    assert_eq!(read(writer).await, 2, "{way:?} {load:?}");
    db.gate.open();
    if let Some(held) = held {
        assert_eq!(held.await.unwrap(), 1);
    }
    eventually("the load ends", || db.gate.active() == 0).await;
    assert_eq!(read(writer).await, 2, "{way:?} {load:?}");
    eventually_async("the reader follows", || async { read(reader).await == 2 }).await;
}

#[tokio::test]
async fn every_way_to_invalidate_fences_every_kind_of_load() {
    let (_redis, url) = strict_redis().await;
    let (one, other) = (connect(url.clone()).await, connect(url).await);
    let alone = Store::builder("shop").build().unwrap();
    let loads = [
        Load::Foreground,
        Load::Batch,
        Load::Background,
        Load::BackgroundBatch,
    ];
    let mut id = 0;
    for (reader, writer) in [(&alone, &alone), (&one, &one), (&other, &one)] {
        for (way, load) in WAYS
            .into_iter()
            .flat_map(|way| loads.map(|load| (way, load)))
        {
            id += 1;
            // The reader must have heard the last round's message, or that would fence this load.
            let db = Db::with(5000..5001);
            db.write(5000);
            (0..id).for_each(|_| db.write(5000));
            insert(writer, 5000).await;
            let is_current =
                || async { reader.scope(item(&db, 5000)).await == Some(id as u32 + 2) };
            eventually_async("the reader has caught up", is_current).await;
            assert_fenced(reader, writer, way, load, id).await;
        }
    }
}

#[tokio::test]
async fn each_way_drops_its_own_entries_and_no_others() {
    let (_redis, url) = strict_redis().await;
    let store = connect(url.clone()).await;
    let patience = Duration::from_secs(10);
    let neighbour = open(Store::builder("shop2").timeout(patience).redis(&url)).await;
    let db = Db::with(0..10);
    let read_all = async |store: &Store| {
        store.scope(batch(&db, vec![1, 2])).await.unwrap();
        store.scope(item(&db, 3)).await;
        db.queries().concat()
    };
    assert_eq!(
        (
            read_all(&store).await.len(),
            read_all(&neighbour).await.len()
        ),
        (3, 3)
    );
    for (way, dropped) in WAYS.into_iter().zip([&[1][..], &[1, 2], &[1, 2, 3], &[1]]) {
        way.invalidate(&store, 1).await;
        assert_eq!(read_all(&store).await, dropped, "{way:?} in the process");
        way.invalidate(&store, 1).await;
        assert_eq!(
            read_all(&connect(url.clone()).await).await,
            dropped,
            "{way:?} in Redis"
        );
        assert_eq!(read_all(&store).await, [0; 0]);
    }
    let neighbour = open(Store::builder("shop2").timeout(patience).redis(&url)).await;
    assert_eq!(read_all(&neighbour).await, [0; 0]);
}

#[tokio::test]
async fn the_cost_does_not_grow_with_the_entries_and_every_key_expires() {
    let (redis, url) = strict_redis().await;
    let (store, db) = (connect(url).await, Db::with(0..300));
    store.scope(batch(&db, (0..400).collect())).await.unwrap();
    redis.reset_counts().await;
    store.invalidate_tag("all").await.unwrap();
    store.invalidate_tag("never used").await.unwrap();
    store.scope(TAGGED.clear()).await.unwrap();
    store.clear().await.unwrap();
    let counts = redis.counts().await;
    assert_eq!(
        (counts.of("eval") + counts.of("evalsha"), counts.of("set")),
        (4, 4)
    );
    for key in redis.keys("*").await {
        assert_ne!(redis.query::<i64>(("TTL", &key)).await, -1, "{key}");
    }
}

#[tokio::test]
async fn an_evicted_version_does_not_bring_back_what_was_invalidated() {
    let (redis, url) = strict_redis().await;
    let (store, db) = (connect(url.clone()).await, Db::with(0..2));
    store.scope(batch(&db, vec![0, 1])).await.unwrap();
    db.write(1);
    store.invalidate_tag("all").await.unwrap();
    redis.run(("DEL", "shop:#tag:all")).await;
    let newcomer = connect(url).await;
    newcomer.scope(tagged(&db, 0)).await;
    assert_eq!(newcomer.scope(tagged(&db, 1)).await, Some(2));
}
