//! Logs a session's connections in again before their credentials expire.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::session::{Lane, Session};
use super::subscription::Subscription;
use super::{Client, Topology};
use crate::protocol::session::HEARTBEAT;

/// The least pause between renewals, however soon credentials expire.
const MIN_PAUSE: Duration = Duration::from_millis(250);

/// A renewal that fails ends nothing: the old login holds until the server says otherwise.
pub(super) async fn keep_renewing(
    client: &Client,
    topology: &Topology,
    session: &Session,
    subscription: &Subscription<'_>,
) -> Infallible {
    let Some(renewal) = topology.renewal() else {
        return std::future::pending().await;
    };
    let mut has_warned = false;
    loop {
        // A later connection can bring the time forward.
        let left = renewal.due_at().since(client.now());
        client.sleep(left.clamp(MIN_PAUSE, HEARTBEAT)).await;
        if !renewal.begin(client.now()) {
            continue;
        }
        let lanes = [Lane::Control, Lane::Small, Lane::Large];
        match try_join_all(lanes.map(|lane| session.connection(lane).log_in_again())).await {
            Ok(_) => {
                has_warned = false;
                subscription.renew_login();
            }
            Err(fault) => {
                client.count(&fault);
                renewal.bring_forward(client.now() + HEARTBEAT);
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("the login to Redis could not be renewed: {fault}");
                }
            }
        }
    }
}
