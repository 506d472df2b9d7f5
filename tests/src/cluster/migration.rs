//! Resharding, one slot at a time.

use super::{Cluster, id_of};
use crate::server::ADMIN;
use crate::wait::until;
use crate::{DEADLINE, Redis};

const KEYS_PER_BATCH: usize = 100;

/// A slot on its way to another master.
///
/// Until it is finished, the old master answers `ASK` for keys that it does not hold, and
/// `TRYAGAIN` for a command with only some of its keys there.
#[derive(Debug)]
#[must_use = "the slot stays in motion until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: u16,
    source: &'a Redis,
    target: &'a Redis,
}

impl<'a> Migration<'a> {
    pub(super) async fn begin(cluster: &'a Cluster, slot: u16) -> Self {
        let view = cluster.view().await;
        let owner = view.owner(slot);
        let other = view.masters().find(|&port| port != owner);
        let migration = Self {
            cluster,
            slot,
            source: cluster.node(owner),
            target: cluster.node(other.expect("a second master")),
        };
        let Self { source, target, .. } = migration;
        migration.set_slot(target, "IMPORTING", source).await;
        migration.set_slot(source, "MIGRATING", target).await;
        migration
    }

    /// Moves the slot's keys, and leaves the slot with its old master.
    pub async fn move_keys(&self) {
        let (port, timeout) = (self.target.addr().port(), DEADLINE.as_secs() * 1000);
        let migrate = ("MIGRATE", "127.0.0.1", port, "", 0, timeout, "REPLACE");
        until("the slot to empty", || async {
            let list = ("CLUSTER", "GETKEYSINSLOT", self.slot, KEYS_PER_BATCH);
            let keys: Vec<Vec<u8>> = self.source.query(list).await;
            if !keys.is_empty() {
                self.source
                    .run((migrate, "AUTH2", ADMIN, ADMIN, "KEYS", &keys))
                    .await;
            }
            keys.is_empty()
        })
        .await;
    }

    /// Moves the keys and the slot, waits until every node knows, and returns the new master.
    pub async fn finish(self) -> &'a Redis {
        self.move_keys().await;
        // The target goes first, so that a client that the source redirects finds an owner.
        self.set_slot(self.target, "NODE", self.target).await;
        self.set_slot(self.source, "NODE", self.target).await;
        until("every node to learn of the move", || async {
            self.cluster.view().await.owner(self.slot) == self.target.addr().port()
        })
        .await;
        self.target
    }

    async fn set_slot(&self, node: &Redis, state: &str, peer: &Redis) {
        let peer = id_of(peer).await;
        node.run(("CLUSTER", "SETSLOT", self.slot, state, peer))
            .await;
    }
}
