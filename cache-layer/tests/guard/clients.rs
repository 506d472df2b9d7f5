//! Per-client limits and the blocklist.

use std::convert::Infallible;

use cache_layer::{Clients, Guard, GuardLayer, Rate, RejectCause, Rejected};
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::*;

/// Client 0 has no key.
async fn call(guard: &Guard, clients: &Clients<u32>, client: u32) -> Result<(), RejectCause> {
    let key = |&client: &u32| (client > 0).then_some(client);
    let layer = GuardLayer::new(guard.clone()).per_client(clients.clone(), key);
    let service = layer.layer(service_fn(|_| async { Ok::<_, Infallible>(()) }));
    let result = service.oneshot(client).await;
    result.map_err(|error| error.downcast::<Rejected>().unwrap().cause())
}

#[tokio::test(start_paused = true)]
async fn a_greedy_client_spends_only_its_own_limit() {
    let guard = db().rate_limit(Rate::per_second(8)).build().unwrap();
    let clients = Clients::builder()
        .rate_limit(Rate::per_second(2))
        .build()
        .unwrap();
    for (client, expected) in [(1, 2), (2, 2), (0, 4)] {
        let mut admitted = 0;
        for _ in 0..50 {
            admitted += u32::from(call(&guard, &clients, client).await.is_ok());
        }
        assert_eq!(admitted, expected);
    }
    let refused = guard.snapshot().refused;
    assert_eq!((refused.client_limit, refused.rate_limit), (96, 46));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_neither_grows_the_table_nor_frees_a_client() {
    let guard = db().build().unwrap();
    let clients = Clients::builder()
        .rate_limit(Rate::per_minute(1))
        .capacity(256);
    let clients = clients.build().unwrap();
    clients.block(&1, secs(60)).unwrap();
    call(&guard, &clients, 2).await.unwrap();
    for stranger in 3..10_000 {
        assert_eq!(
            call(&guard, &clients, 2).await,
            Err(RejectCause::ClientLimit)
        );
        call(&guard, &clients, stranger).await.unwrap();
    }
    assert!(clients.tracked() <= 256);
    assert_eq!(call(&guard, &clients, 1).await, Err(RejectCause::Blocked));
}

#[tokio::test(start_paused = true)]
async fn a_block_ends_in_time_or_by_hand_and_the_list_is_bounded() {
    let guard = db().build().unwrap();
    let clients = Clients::builder().capacity(2).build().unwrap();
    clients.block(&1, secs(1)).unwrap();
    clients.block(&2, secs(1)).unwrap();
    clients.block(&2, secs(60)).unwrap();
    clients.block(&3, secs(60)).unwrap_err();

    advance(secs(1)).await;
    clients.block(&3, secs(60)).unwrap();
    clients.unblock(&3);
    for (client, expected) in [(1, Ok(())), (2, Err(RejectCause::Blocked)), (3, Ok(()))] {
        assert_eq!(call(&guard, &clients, client).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_misses_block_a_client_for_a_while() {
    let clients = Clients::<String>::builder().block_on_misses(Rate::per_minute(3), secs(30));
    let clients = clients.build().unwrap();
    for _ in 0..4 {
        assert!(!clients.is_blocked("ann"));
        clients.record_miss("ann");
    }
    advance(secs(29)).await;
    assert!(clients.is_blocked("ann") && !clients.is_blocked("bob"));
    advance(secs(1)).await;
    assert!(!clients.is_blocked("ann"));
}

#[tokio::test]
async fn an_observing_guard_only_counts_a_blocked_client() {
    let guard = db().observe_only(true).build().unwrap();
    let clients = Clients::builder().build().unwrap();
    clients.block(&1, secs(600)).unwrap();
    assert_eq!(call(&guard, &clients, 1).await, Ok(()));
    assert_eq!(guard.snapshot().would_refuse.blocked, 1);
}
