//! Keeps the link up: connects, sends heartbeats, and starts again.

use std::convert::Infallible;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::sleep;

use super::client::State;
use super::handshake::{self, Opened};
use super::invalidations::Invalidations;
use super::session::{Lane, Session};
use super::subscription::Subscription;
use super::wire::{Connection, Masters};
use super::{Client, Event, Fault, Topology, login};
use crate::protocol::message_path::MessagePath;
use crate::protocol::session::{HEARTBEAT, Loss, Retry, Sessions};

/// How often a server is asked whether it has become a replica. One that refuses writes, or that
/// is in a cluster, shows it at the next heartbeat.
const ROLE_CHECK: Duration = Duration::from_secs(5);

pub(super) struct Supervisor {
    client: Arc<Client>,
    invalidations: Arc<Invalidations>,
    topology: Topology,
}

impl Supervisor {
    pub(super) fn new(
        client: &Arc<Client>,
        invalidations: &Arc<Invalidations>,
        topology: Topology,
    ) -> Self {
        Self {
            client: client.clone(),
            invalidations: invalidations.clone(),
            topology,
        }
    }

    pub(super) async fn run(mut self) {
        let client = self.client.clone();
        let (mut sessions, mut path) = (Sessions::new(client.now()), MessagePath::new());
        let mut log = Log::default();
        loop {
            let fault = match self.open(!path.is_proven()).await {
                Ok((masters, opened)) => {
                    log.connected();
                    self.serve(&masters, opened, &mut sessions, &mut path).await
                }
                Err(fault) => fault,
            };
            let loss = match fault {
                Fault::Clustered if self.topology.on_clustered() => {
                    tracing::info!("this Redis is a cluster, and is used as one");
                    continue;
                }
                Fault::Clustered => Loss::Unusable,
                Fault::Moved => Loss::Moved,
                _ if fault.is_closed() => Loss::Closed,
                _ => Loss::Other,
            };
            client.count(&fault);
            let Retry::After(pause) = sessions.on_lost(loss, client.now()) else {
                tracing::info!("connecting to Redis again: {fault}");
                client.set_state(State::Connecting(Some(fault)));
                continue;
            };
            client.set_state(State::Down(fault.clone()));
            if log.faults.is_empty() {
                client.emit(Event::StateChanged);
            }
            log.down(&fault);
            sleep(pause.mul_f64(0.5 + client.env().rng().f64() / 2.0)).await;
        }
    }

    /// Connects to the masters, unless they are replaced first: a frozen one would hold this up.
    async fn open(&self, wants_probe: bool) -> Result<(Masters, Opened), Fault> {
        let masters = self.topology.locate().await?;
        let opened = tokio::select! {
            biased;
            opened = handshake::open(&self.client, &masters, wants_probe) => opened?,
            fault = self.await_move(&masters, None) => return Err(fault),
        };
        Ok((masters, opened))
    }

    /// Puts new connections to use, until they fail.
    async fn serve(
        &self,
        masters: &Masters,
        opened: Opened,
        sessions: &mut Sessions,
        path: &mut MessagePath,
    ) -> Fault {
        let client = &self.client;
        let recovery = sessions.on_connected(opened.handshake, client.now());
        if let Some(lost_at) = recovery.replay {
            self.invalidations.on_new_master(lost_at);
        }
        client.master.store(recovery.master, SeqCst);
        if recovery.is_gap {
            // A call that finds its copy unverified must not find Redis down, or it would load.
            client.set_state(State::Connecting(client.health().and_then(Result::err)));
            client.emit(Event::Gap);
        }
        let looks_sound =
            opened.subscriber.is_ok() && matches!(opened.probe, None | Some(Ok(true)));
        let subscribed = path
            .on_session(looks_sound)
            .then(|| client.new_subscription());
        let session = Arc::new(Session::new(
            opened.connections,
            recovery.master,
            subscribed,
            client,
        ));
        client.set_state(State::Up(session.clone()));
        client.emit(Event::StateChanged);

        let subscription = Subscription::new(client, masters, &session, &self.invalidations);
        // The subscription comes last, since a flood of messages can use up the task's turn.
        let fault = tokio::select! {
            biased;
            fault = session.failed() => fault,
            fault = session.closed() => fault,
            Err(fault) = self.heartbeat(&session, sessions.keep_alive()) => fault,
            fault = self.await_move(masters, Some(session.connection(Lane::Control))) => fault,
            never = self.invalidations.keep_retrying() => match never {},
            never = login::keep_renewing(client, &self.topology, &session, &subscription) => match never {},
            Err(fault) = subscription.run(path, opened.subscriber, opened.probe) => fault,
        };
        session.fail(fault.clone());
        fault
    }

    /// Runs until there is word of another master. Getting no word is no reason to leave these.
    async fn await_move(&self, masters: &Masters, connection: Option<&Connection>) -> Fault {
        loop {
            sleep(HEARTBEAT / 2).await;
            if self.topology.confirm(masters, connection).await == Ok(false) {
                return Fault::Moved;
            }
        }
    }

    /// A frozen server or a silent link gives no notice, so the connections are asked.
    async fn heartbeat(
        &self,
        session: &Session,
        keep_alive: Duration,
    ) -> Result<Infallible, Fault> {
        let (client, control) = (&self.client, session.connection(Lane::Control));
        let ping = |lane| {
            let connection = session.connection(lane);
            client.while_heard(|| connection.silent_since(), connection.ping())
        };
        let beat = || {
            let others = async {
                if control.is_cluster() {
                    control.ping().await
                } else {
                    Ok(())
                }
            };
            let beat = try_join(handshake::beat(client, control), others);
            client.while_heard(|| control.silent_since(), beat)
        };
        // The beat notices silence on this connection.
        let check_role = || async {
            match control.is_cluster() {
                true => Ok(()),
                false => control.identity().await.map(drop),
            }
        };
        // Each has a loop of its own, since a reply can be behind many bytes.
        let never = tokio::try_join!(
            every(HEARTBEAT, beat),
            every(ROLE_CHECK, check_role),
            every(keep_alive, || ping(Lane::Small)),
            every(keep_alive, || ping(Lane::Large)),
        );
        never.map(|(never, ..)| never)
    }
}

/// Repeats `work`, with a pause before each time, until it fails.
async fn every<T, F: Future<Output = Result<T, Fault>>>(
    pause: Duration,
    work: impl Fn() -> F,
) -> Result<Infallible, Fault> {
    loop {
        sleep(pause).await;
        work().await?;
    }
}

/// Logs each thing once, however often connecting is tried.
#[derive(Default)]
struct Log {
    /// The kinds that have been logged since the link was last up.
    faults: Vec<Discriminant<Fault>>,
}

impl Log {
    fn connected(&mut self) {
        tracing::info!("connected to Redis");
        self.faults.clear();
    }

    fn down(&mut self, fault: &Fault) {
        if !self.faults.contains(&discriminant(fault)) {
            self.faults.push(discriminant(fault));
            tracing::warn!("caching in this process only until Redis is back: {fault}");
        }
    }
}
