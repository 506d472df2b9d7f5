//! Connections that Redis closes while the process has nothing to send on them.

use cache_layer_simulation::{ClientKind, Network, simulate};
use tokio::time::sleep;

use crate::shop::*;

#[test]
fn a_connection_that_is_closed_while_idle_is_made_again_at_once() {
    simulate(1, async |world| {
        let process = world.process(Network::LAN).await;
        // Just after a heartbeat, which would find it out.
        sleep(millis(2100)).await;
        let handshakes = || world.redis.commands()["SUBSCRIBE"];
        let before = handshakes();
        world.redis.kill_clients(ClientKind::Normal);
        sleep(millis(50)).await;
        assert_eq!(handshakes(), before + 1);
        process.store.health().unwrap();
    });
}
