//! One set of connections to Redis, from when they are made until they are given up.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::command::{Command, Reply, Script};
use super::stats::Counters;
use super::versions::Creations;
use super::wire::Connection;
use super::{Client, Fault};
use crate::clock::{Clock, Time};

/// After a silence of this many timeouts, Redis counts as down.
const MAX_TIMEOUTS: u32 = 3;

/// Replies come in order, so work that must not wait for other work has a connection of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Lane {
    /// Invalidations, renewals and heartbeats.
    Control,
    /// Reads, claims and stores of small entries.
    Small,
    /// Large entries, and filters' bitmaps.
    Large,
}

/// Names one unbroken subscription. While it lasts, no message has been missed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SubscriptionId(pub(super) u64);

/// A subscription through which messages arrive, and since when they have.
pub(super) type Subscribed = (SubscriptionId, Time);

#[derive(Debug)]
pub(super) struct Session {
    /// One for each [`Lane`].
    connections: [Connection; 3],
    /// Counts changes of master.
    pub(super) master: u64,
    subscribed: Mutex<Option<Subscribed>>,
    pub(super) creations: Creations,
    scripts: Mutex<HashSet<(Lane, &'static str)>>,
    failure: SetOnce<Fault>,
    counters: Arc<Counters>,
    clock: Clock,
    logged: Mutex<Vec<Discriminant<Fault>>>,
}

impl Session {
    pub(super) fn new(
        connections: [Connection; 3],
        master: u64,
        subscribed: Option<Subscribed>,
        client: &Client,
    ) -> Self {
        Self {
            connections,
            master,
            subscribed: Mutex::new(subscribed),
            creations: Creations::default(),
            scripts: Mutex::default(),
            failure: SetOnce::new(),
            counters: client.counters.clone(),
            clock: client.env().clock(),
            logged: Mutex::default(),
        }
    }

    pub(super) fn subscription(&self) -> Option<SubscriptionId> {
        self.subscribed.lock().map(|(id, _)| id)
    }

    /// Since when every message has been heard, or never.
    pub(super) fn heard_since(&self) -> Time {
        self.subscribed
            .lock()
            .map_or(Time::NEVER, |(_, since)| since)
    }

    /// Gives what it replaces.
    pub(super) fn set_subscribed(&self, subscribed: Option<Subscribed>) -> Option<Subscribed> {
        std::mem::replace(&mut self.subscribed.lock(), subscribed)
    }

    pub(super) fn connection(&self, lane: Lane) -> &Connection {
        &self.connections[lane as usize]
    }

    pub(super) async fn send(&self, lane: Lane, command: &Command) -> Result<Reply, Fault> {
        self.watch(self.connection(lane).send(command)).await
    }

    /// Sends a command made by [`Script::on`], and the script too if the server lacks it.
    pub(super) async fn run(
        &self,
        lane: Lane,
        script: &'static Script,
        mut command: Command,
    ) -> Result<Reply, Fault> {
        // The first use carries the source, so that a burst behind it is not sent twice.
        if !self.scripts.lock().insert((lane, script.digest())) {
            match self.send(lane, &command).await {
                Err(Fault::NoScript) => {}
                reply => return reply,
            }
        }
        command.name = "EVAL";
        command.args[0] = script.source.as_bytes().into();
        self.send(lane, &command).await
    }

    /// Awaits a reply from one of the connections, and acts on its fault.
    pub(super) async fn watch<T>(
        &self,
        reply: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        // No reply counts once the session is given up. An invalidation that the old master
        // acknowledged after the replay to the new one would be lost.
        let reply = tokio::select! {
            biased;
            fault = self.failed() => return Err(fault),
            reply = reply => reply,
        };
        match &reply {
            Ok(_) | Err(Fault::NoScript) => {}
            // The supervisor counts these.
            Err(fault) if fault.is_fatal() => self.fail(fault.clone()),
            Err(fault) => {
                self.counters.on_fault(fault, self.clock.now());
                let mut logged = self.logged.lock();
                if !logged.contains(&discriminant(fault)) {
                    logged.push(discriminant(fault));
                    tracing::warn!("{fault}");
                }
            }
        }
        reply
    }

    /// Since when a lane has owed a reply and sent nothing. A long silence ends the session.
    pub(super) fn check_silence(&self, lane: Lane, timeout: Duration, now: Time) -> Option<Time> {
        let since = self.connection(lane).silent_since()?;
        if since + timeout * MAX_TIMEOUTS <= now {
            self.fail(Fault::Timeout);
        }
        Some(since)
    }

    pub(super) fn fail(&self, fault: Fault) {
        drop(self.failure.set(fault));
    }

    pub(super) fn failure(&self) -> Option<Fault> {
        self.failure.get().cloned()
    }

    /// Waits until a server has closed one of the connections.
    pub(super) async fn closed(&self) -> Fault {
        let closings = self.connections.iter().map(|it| Box::pin(it.closed()));
        select_all(closings).await.0
    }

    pub(super) async fn failed(&self) -> Fault {
        self.failure.wait().await.clone()
    }
}
