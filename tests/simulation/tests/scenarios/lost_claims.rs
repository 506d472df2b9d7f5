//! Claims that Redis grants after their callers have gone on without it.

use cache_layer::Store;
use cache_layer_simulation::{Impairment, Network, simulate};
use tokio::time::{sleep, timeout};

use crate::shop::*;

#[test]
fn a_lease_that_no_load_uses_is_not_renewed() {
    simulate(1, async |world| {
        let holder = world.start(Network::LAN, Store::builder("shop").lease(secs(1)));
        let (waiter, db) = (world.process(Network::LAN).await, Db::new(1, millis(1)));
        holder.store.ready().await;
        // After a miss, the next read is sent with its claim.
        holder.spawn(item(db.clone(), 1)).await;
        let _stalled = holder.link.impair(Impairment::StallReplies);
        holder.spawn(item(db.clone(), 2));
        sleep(millis(10)).await;
        let took = timed(&waiter, item(db.clone(), 2)).await;
        assert!((millis(900)..millis(1100)).contains(&took), "took {took:?}");
    });
}

#[test]
fn a_lease_is_not_renewed_if_its_caller_leaves_while_a_version_is_created() {
    simulate(1, async |world| {
        let holder = world.start(
            Network::new(20, 1000),
            Store::builder("shop").lease(secs(1)),
        );
        let (waiter, db) = (world.process(Network::LAN).await, Db::new(1, millis(1)));
        holder.store.ready().await;
        holder.spawn(item(db.clone(), 1)).await;
        holder.spawn(ITEMS.clear()).await.unwrap();
        let call = item(db.clone(), 2);
        holder.spawn(async { timeout(millis(100), call).await });
        // The claim has been answered, and the next command has not.
        sleep(millis(55)).await;
        let _stalled = holder.link.impair(Impairment::StallReplies);
        let took = timed(&waiter, item(db.clone(), 2)).await;
        assert!((millis(900)..millis(1100)).contains(&took), "took {took:?}");
    });
}
