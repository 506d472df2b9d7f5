//! Takes the versions of what a load read, with what Redis remembers of their invalidations.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};

use super::command::Command;
use super::queue::COMMAND_BYTES;
use super::session::{Lane, Session};
use super::{Fault, Link, versions};
use crate::clock::Time;
use crate::format::epoch::Epoch;
use crate::format::message::Target;

/// The nodes of a cluster date invalidations by their own clocks, which may differ by this much.
const CLUSTER_SKEW: Duration = Duration::from_millis(10);

/// Its times are rounded towards the future.
#[derive(Debug)]
pub(crate) struct Acquired {
    /// Each target's version, and when it was last invalidated.
    pub(crate) versions: Vec<(u64, Time)>,
    /// When Redis last lost its data.
    pub(crate) began_at: Time,
    pub(crate) heard_since: Time,
}

impl Link {
    /// Makes sure that each target has a version which lasts beyond `until`, in one round trip.
    pub(crate) fn acquire_versions(
        &self,
        targets: Vec<Target>,
        until: Time,
    ) -> impl Future<Output = Result<Acquired, Fault>> + use<> {
        let (client, bytes) = (self.client.clone(), targets.len() * COMMAND_BYTES);
        let acquire = move |session: Arc<Session>| async move {
            let connection = session.connection(Lane::Small);
            let versions =
                (targets.iter()).map(|it| versions::acquire(&client, &session, it, until));
            let epoch = Command::new("GET").arg(client.names.epoch());
            let epoch = session.watch(connection.send(&epoch));
            let (versions, epoch) = try_join(try_join_all(versions), epoch).await?;

            let offset = client.offset();
            let skew = CLUSTER_SKEW * connection.is_cluster().into();
            let versions = versions.iter().map(|(version, _)| {
                let invalidated_at = match version.invalidated_by {
                    Time::LONG_AGO => Time::LONG_AGO,
                    time => time + skew,
                };
                (version.id().unwrap_or(0), invalidated_at)
            });
            let epoch = epoch.text().and_then(Epoch::decode);
            Ok(Acquired {
                versions: versions.collect(),
                began_at: epoch.map_or(Time::NEVER, |it| offset.to_local_at_latest(it.made_at)),
                heard_since: session.heard_since(),
            })
        };
        self.leases.commits.call(bytes, self.client.now(), acquire)
    }
}
