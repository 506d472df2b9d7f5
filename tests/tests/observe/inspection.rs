use cache_layer::observe::Inspection;
use cache_layer::{ErrorKind, Policy, Store};
use cache_layer_tests::{Gate, Redis};
use futures_util::future::join;

use crate::support::*;

async fn inspect(store: &Store, key: u64) -> Inspection {
    store.scope(ITEMS.inspect(&key)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_copy_ages_goes_stale_and_is_gone() {
    let (store, policy) = (alone(), Policy::new(secs(10)).stale_if_error(secs(20)));
    load(&store, 1, policy, async { Some(1) }).await;
    for (age, fresh, kept) in [(6, 4, 24), (12, 0, 18)] {
        tokio::time::advance(secs(6)).await;
        let held = inspect(&store, 1).await.local.unwrap();
        let expected = (secs(age), Some(secs(fresh)), Some(secs(kept)));
        assert_eq!((held.age, held.fresh_for, held.kept_for), expected);
    }
    tokio::time::advance(secs(18)).await;
    assert_eq!(inspect(&store, 1).await.local, None);
    assert_eq!(items(&store).total.calls, 1);
}

#[tokio::test]
async fn it_follows_a_key_from_its_lease_through_both_tiers_to_a_clearing() {
    let redis = Redis::start().await;
    let loader = ready(builder(&redis).lease(secs(60))).await;
    let (other, gate) = (connected(&redis).await, Gate::closed());
    let forever = Policy::new(Policy::FOREVER);
    let look = async {
        gate.reached(1).await;
        let (here, there) = (inspect(&loader, 1).await, inspect(&other, 1).await);
        assert_eq!(
            (here.is_in_flight, there.is_in_flight, there.redis),
            (true, false, None)
        );
        let lease = there.lease.unwrap();
        let entry: String = redis.query(("GET", &there.redis_key)).await;
        assert!(entry.contains(&lease.token) && lease.left > secs(20) && lease.left <= secs(60));
        gate.open();
    };
    join(load(&loader, 1, forever, gate.run(async { Some(1) })), look).await;

    let seen = other.inspect("item:1").await.unwrap();
    assert_eq!(
        (&*seen.redis_key, seen.local, seen.lease),
        ("shop:item:1", None, None)
    );
    assert_eq!(
        seen.redis.map(|held| (held.is_absent, held.fresh_for)),
        Some((false, None))
    );
    assert!(inspect(&loader, 1).await.local.is_some());

    loader.scope(ITEMS.clear()).await.unwrap();
    let seen = inspect(&loader, 1).await;
    assert_eq!((seen.local, seen.redis), (None, None));
}

#[tokio::test]
async fn without_redis_it_still_shows_the_local_copy() {
    let redis = Redis::start().await;
    let store = connected(&redis).await;
    load(&store, 1, HOURLY, async { None }).await;
    assert!(inspect(&store, 1).await.redis.unwrap().is_absent);
    redis.kill();
    let seen = inspect(&store, 1).await;
    assert!(seen.local.unwrap().is_absent && seen.redis_error.is_some());
}

#[tokio::test]
async fn text_that_names_no_entry_is_refused() {
    for text in ["", "item", "#tag:a"] {
        assert_eq!(
            alone().inspect(text).await.unwrap_err().kind(),
            ErrorKind::Key
        );
    }
}
