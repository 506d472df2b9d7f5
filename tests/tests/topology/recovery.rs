//! What is put right when a link comes back, for the process that listens and the one that writes.

use std::time::Duration;

use cache_layer::{ErrorKind, Invalidation, Source, Store};
use cache_layer_tests::{Proxy, Redis, eventually, eventually_async, within};
use futures_util::FutureExt;

use crate::support::{ITEMS, LEAST_ACL, Origin, goes_down, invalidate, ready, shop};

/// A store behind a proxy and one with a sound link, both with copies of items 1 and 2.
struct Scene {
    redis: Redis,
    proxy: Proxy,
    remote: Store,
    near: Store,
    origin: Origin,
}

impl Scene {
    async fn new() -> Self {
        Self::with(LEAST_ACL, Duration::from_secs(10)).await
    }

    async fn with(rules: &str, timeout: Duration) -> Self {
        let redis = Redis::builder().user("shop", "pw", rules).start().await;
        let proxy = Proxy::start(redis.addr());
        let remote = shop().redis(proxy.url()).credentials("shop", "pw");
        let remote = ready(remote.timeout(timeout)).await;
        let (near, origin) = (ready(shop().redis(redis.url())).await, Origin::default());
        for id in [1, 2] {
            origin.read(&near, id).await;
            origin.read(&remote, id).await;
        }
        Self {
            redis,
            proxy,
            remote,
            near,
            origin,
        }
    }

    async fn cut(&self) {
        self.proxy.all().refuse();
        goes_down(&self.remote).await;
    }

    async fn heal(&self) {
        self.proxy.heal();
        within("the link to come back", self.remote.ready()).await;
    }
}

#[tokio::test]
async fn copies_are_confirmed_after_a_gap_and_only_the_old_ones_are_loaded() {
    let scene = Scene::new().await;
    let Scene { origin, remote, .. } = &scene;
    scene.cut().await;
    origin.commit();
    invalidate(&scene.near, 1).await.unwrap();
    assert_eq!(origin.read(remote, 1).await, (0, Source::Local));

    scene.heal().await;
    assert_eq!(origin.read(remote, 1).await, (1, Source::Load));
    assert_eq!(origin.read(remote, 2).await, (0, Source::Redis));
    assert_eq!(origin.read(remote, 2).await, (0, Source::Local));
}

#[tokio::test]
async fn the_heartbeat_finds_a_subscription_that_went_silent() {
    let scene = Scene::with(LEAST_ACL, Duration::from_millis(500)).await;
    scene.proxy.subscribers().stall();
    scene.origin.commit();
    scene.near.invalidate_tag("item:1").await.unwrap();
    goes_down(&scene.remote).await;
    scene.proxy.subscribers().cut();
    scene.heal().await;
    assert_eq!(scene.origin.read(&scene.remote, 1).await.0, 1);
}

#[tokio::test]
async fn copies_stay_fresh_when_redis_comes_back_empty() {
    let scene = Scene::new().await;
    scene.cut().await;
    scene.redis.restart_empty().await;
    scene.heal().await;
    assert_eq!(
        scene.origin.read(&scene.remote, 1).await,
        (0, Source::Local)
    );
}

#[tokio::test]
async fn a_queued_invalidation_holds_here_at_once_and_elsewhere_when_delivered() {
    let scene = Scene::new().await;
    let Scene {
        origin,
        remote,
        near,
        redis,
        ..
    } = &scene;
    // Reads still work, so only the queue keeps this process from the old entry.
    redis.run(("ACL", "SETUSER", "shop", "-@scripting")).await;
    origin.commit();
    let error = invalidate(remote, 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    remote.invalidate_tag("item:2").await.unwrap_err();
    for id in [1, 2] {
        assert_eq!(origin.read(remote, id).await, (1, Source::Load));
        assert_eq!(origin.read(near, id).await, (0, Source::Local));
    }

    redis.run(("ACL", "SETUSER", "shop", "+@scripting")).await;
    for id in [1, 2] {
        origin.becomes(near, id, 1).await;
    }
}

#[tokio::test]
async fn a_full_queue_is_delivered_as_one_clearing_of_its_cache() {
    let scene = Scene::new().await;
    scene.cut().await;
    scene.origin.commit();
    let ids = Vec::from_iter(2..10_003);
    let many = async { Invalidation::new().keys(&ITEMS, &ids).apply().await };
    scene.remote.scope(many).await.unwrap_err();
    scene.redis.reset_counts().await;

    scene.heal().await;
    for id in [1, 2] {
        scene.origin.becomes(&scene.near, id, 1).await;
    }
    let published = scene.redis.counts().await.of("publish");
    assert!(published <= 2, "{published} messages");
}

/// Whether a store sends an invalidation again when it reconnects after `interruption`.
async fn replays(rules: &str, interruption: impl AsyncFnOnce(&Redis)) -> bool {
    let scene = Scene::with(rules, Duration::from_secs(10)).await;
    invalidate(&scene.remote, 1).await.unwrap();
    scene.cut().await;
    interruption(&scene.redis).await;
    scene.redis.reset_counts().await;
    scene.heal().await;

    scene.remote.shutdown().await.unwrap();
    scene.redis.counts().await.of("publish") > 0
}

#[tokio::test]
async fn a_server_replaced_behind_one_url_gets_recent_invalidations_again() {
    assert!(!replays(LEAST_ACL, async |_| {}).await);
    assert!(replays(LEAST_ACL, Redis::restart_with_data).await);
}

#[tokio::test]
async fn a_server_that_denies_info_gets_them_again_at_every_reconnection() {
    assert!(replays(&format!("{LEAST_ACL} -info"), async |_| {}).await);
}

#[tokio::test]
async fn shutdown_frees_leases_so_that_another_process_loads_at_once() {
    let scene = Scene::new().await;
    scene.origin.gate.close();
    let loads = scene.origin.gate.count();
    let take_over = async {
        scene.origin.gate.reached(loads + 1).await;
        scene.remote.shutdown().await.unwrap();
        within("a load", Origin::default().read(&scene.near, 3)).await
    };
    tokio::select! {
        _ = scene.origin.read(&scene.remote, 3) => unreachable!("the gate is closed"),
        read = take_over => assert_eq!(read.1, Source::Load),
    }
}

#[tokio::test]
async fn shutdown_fails_while_the_queue_is_stuck_and_then_delivers_it() {
    let scene = Scene::new().await;
    scene.cut().await;
    invalidate(&scene.remote, 1).await.unwrap_err();
    let error = scene.remote.shutdown().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);

    scene.heal().await;
    scene.remote.shutdown().await.unwrap();
    assert_eq!(scene.redis.keys("shop:item:*").await, ["shop:item:2"]);
}

#[tokio::test]
async fn ready_and_health_follow_the_link_and_dropping_the_store_closes_it() {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.addr());
    proxy.all().stall();
    let store = shop().redis(proxy.url()).build().unwrap();
    assert_eq!(store.health().unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(store.ready().now_or_never(), None);

    proxy.heal();
    within("readiness", store.ready()).await;
    store.health().unwrap();
    assert_eq!(proxy.all().open(), 4);
    drop(store);
    eventually("the connections to close", || proxy.all().open() == 0).await;
}

#[tokio::test]
async fn connections_come_to_stay_on_a_server_that_soon_closes_idle_ones() {
    let redis = Redis::builder().config("timeout 2").start().await;
    let store = ready(shop().redis(redis.url())).await;
    let old_connections = async || {
        let clients: String = redis.query(("CLIENT", "LIST")).await;
        let ages = clients.split(' ').filter_map(|it| it.strip_prefix("age="));
        ages.filter(|age| age.parse::<u32>().unwrap() >= 4).count()
    };
    eventually_async("all four to outlast the timeout", || async {
        old_connections().await >= 4
    })
    .await;
    store.health().unwrap();
}
