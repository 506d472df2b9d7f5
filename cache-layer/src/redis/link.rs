//! The handle through which the rest of the library reaches Redis.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::client::State;
use super::confirmations::Confirmations;
use super::invalidations::Invalidations;
use super::leases::Leases;
use super::queue::{Calls, Kind};
use super::reads::Reads;
use super::session::Lane;
use super::supervisor::Supervisor;
use super::{Client, Fault, Listener, Settings, StoredFilter, Topology};
use crate::Error;
use crate::env::{Env, Runtime};

/// How long a shutdown waits for a connection through which to deliver what is queued.
const LAST_CONNECTION: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) client: Arc<Client>,
    pub(crate) reads: Arc<Reads>,
    pub(crate) confirmations: Arc<Confirmations>,
    pub(crate) leases: Arc<Leases>,
    pub(crate) invalidations: Arc<Invalidations>,
    /// For small commands that no read waits for.
    pub(super) control: Arc<Calls>,
    /// For large stores, and filters' bitmaps.
    pub(super) transfers: Arc<Calls>,
    pub(super) roll_call: Arc<Notify>,
    closing: Arc<Notify>,
}

impl Link {
    /// Starts the link's thread, which runs until [`Link::close`].
    pub(crate) fn start(
        env: &Env,
        namespace: &str,
        topology: Topology,
        settings: Settings,
        listener: Weak<dyn Listener>,
    ) -> Result<Self, Error> {
        let start = |runtime: Runtime| {
            let client = Arc::new(Client::new(runtime, namespace, settings, listener));
            let control = Arc::new(Calls::start(&client, Lane::Control, Kind::Change));
            let transfers = Arc::new(Calls::start(&client, Lane::Large, Kind::Change));
            let invalidations = Invalidations::start(&client, &control);
            let reads = Arc::new(Reads::start(&client, &invalidations));
            let link = Self {
                confirmations: Confirmations::start(&client, &reads),
                reads,
                leases: Leases::start(&client, &invalidations, &control, &transfers),
                invalidations,
                control,
                transfers,
                roll_call: Arc::default(),
                closing: Arc::default(),
                client,
            };
            let supervisor = Supervisor::new(&link.client, &link.invalidations, topology);
            link.client.spawn(supervisor.run());
            (link.clone(), link.run())
        };
        env.start_thread("cache-layer", start).map_err(|error| {
            Error::settings("the thread that talks to Redis cannot be started").caused_by(error)
        })
    }

    async fn run(self) {
        self.closing.notified().await;
        drop(self.shutdown().await);
        self.client.set_state(State::Down(Fault::Down));
        self.client.closed.set(()).unwrap_or_default();
    }

    /// Ends the thread, after one more try at what is queued.
    pub(crate) fn close(&self) {
        self.closing.notify_one();
    }

    /// Frees this process's leases and delivers its queued invalidations.
    pub(crate) async fn shutdown(&self) -> Result<(), Error> {
        let deliver = async {
            if self.invalidations.undelivered() > 0 {
                drop((self.client.within(LAST_CONNECTION, self.client.ready())).await);
                // A flush would wait for the same connection again, for a whole timeout.
                if self.client.session().is_none() {
                    return Err(Fault::Timeout);
                }
            }
            self.invalidations.flush().await
        };
        let (delivered, ()) = tokio::join!(deliver, self.leases.release_all());
        delivered.map_err(|fault| Error::of_shutdown(self.invalidations.undelivered(), fault))
    }

    pub(crate) fn filter<'a>(&'a self, cache: &'a str) -> StoredFilter<'a> {
        StoredFilter::new(self, cache)
    }
}
