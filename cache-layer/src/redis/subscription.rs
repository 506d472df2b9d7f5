//! Listens to a session's messages, and proves that they arrive.

use std::convert::Infallible;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::coop::{consume_budget, unconstrained};

use super::command::{Command, Reply};
use super::invalidations::Invalidations;
use super::session::{Lane, Session};
use super::wire::{Connection, Inbox, Masters, Pinger};
use super::{Client, Event, Fault};
use crate::format::message::{Message, Target, decode_run, ends_key_versions, probe};
use crate::protocol::message_path::{Arrival, MessagePath};
use crate::protocol::session::HEARTBEAT;

/// How long a probe may trail its reply, as on a cluster's bus.
const PROBE_DELAY: Duration = Duration::from_secs(1);

/// How often a refused subscription is asked for again.
const RESUBSCRIBE: Duration = Duration::from_secs(2);

/// What the server made of a request that it may refuse without harm to the session.
pub(super) type Granted<T> = Result<T, Fault>;

pub(super) type Subscriber = (Pinger, Inbox);

pub(super) async fn subscribe(
    client: &Client,
    masters: &Masters,
    beside: Option<&Pinger>,
) -> Result<Granted<Subscriber>, Fault> {
    // In one command, so that whoever is counted as reading runs is also counted as a subscriber.
    let channels = [client.names.events(), inbox(client), client.names.runs()];
    let subscribe_to = |channels| match beside {
        Some(pinger) => pinger.subscribe_beside(channels).left_future(),
        None => masters.subscribe(channels).right_future(),
    };
    let subscriber = match subscribe_to(&channels[..]).await {
        // An ACL that names the first release's channels lacks the last one.
        Err(Fault::Denied(_)) => subscribe_to(&channels[..2]).await,
        subscriber => subscriber,
    };
    granted(client, subscriber)
}

/// Publishes a probe on the channel that only this process hears. Says whether the server that
/// took it may have a subscriber for it.
pub(super) async fn send_probe(
    client: &Client,
    control: &Connection,
) -> Result<Granted<bool>, Fault> {
    // In a cluster, the masters take turns.
    let publish = (Command::new("PUBLISH").arg(inbox(client)))
        .arg(probe(&client.process))
        .near(&client.env().random().to_string());
    let reply = client.while_heard(|| control.silent_since(), control.send(&publish));
    let reply = granted(client, reply.await)?;
    Ok(reply.map(|reply| control.is_cluster() || reply != Reply::Int(0)))
}

fn inbox(client: &Client) -> String {
    client.names.inbox() + &client.process
}

fn granted<T>(client: &Client, reply: Result<T, Fault>) -> Result<Granted<T>, Fault> {
    match reply {
        Err(fault @ (Fault::Denied(_) | Fault::Refused(_) | Fault::Full(_))) => {
            client.count(&fault);
            Ok(Err(fault))
        }
        reply => reply.map(Ok),
    }
}

pub(super) struct Subscription<'a> {
    client: &'a Client,
    masters: &'a Masters,
    session: &'a Session,
    invalidations: &'a Invalidations,
    probe: String,
    has_probe_arrived: AtomicBool,
    probe_arrived: Notify,
    /// Messages may be waiting behind the one that is being handled.
    is_busy: AtomicBool,
    is_login_old: AtomicBool,
    login_renewed: Notify,
}

impl<'a> Subscription<'a> {
    pub(super) fn new(
        client: &'a Client,
        masters: &'a Masters,
        session: &'a Session,
        invalidations: &'a Invalidations,
    ) -> Self {
        Self {
            client,
            masters,
            session,
            invalidations,
            probe: probe(&client.process),
            has_probe_arrived: AtomicBool::new(false),
            probe_arrived: Notify::new(),
            is_busy: AtomicBool::new(false),
            is_login_old: AtomicBool::new(false),
            login_renewed: Notify::new(),
        }
    }

    /// A subscribed connection cannot log in again, so another takes its place.
    pub(super) fn renew_login(&self) {
        self.is_login_old.store(true, Relaxed);
        self.login_renewed.notify_one();
    }

    /// Runs until the connection fails. `probe` is one that the handshake has sent.
    pub(super) async fn run(
        &self,
        path: &mut MessagePath,
        subscriber: Granted<Subscriber>,
        mut probe: Option<Granted<bool>>,
    ) -> Result<Infallible, Fault> {
        let (mut pinger, mut inbox) = match subscriber {
            Ok(subscriber) => subscriber,
            Err(refusal) => {
                self.on_lost(path, &refused("SUBSCRIBE", &refusal));
                self.await_permission().await
            }
        };
        loop {
            // Listening comes last, since a flood of messages can use up the task's turn.
            let next = tokio::select! {
                biased;
                next = self.watch(path, &pinger, probe.take()) => next?,
                fault = self.listen(&mut inbox) => return Err(fault),
            };
            while let Some(Some(bytes)) = unconstrained(inbox.next()).now_or_never() {
                self.on_message(&bytes);
            }
            (pinger, inbox) = next;
        }
    }

    async fn await_permission(&self) -> Subscriber {
        loop {
            self.client.sleep(RESUBSCRIBE).await;
            if let Ok(Ok(subscriber)) = subscribe(self.client, self.masters, None).await {
                return subscriber;
            }
        }
    }

    async fn listen(&self, inbox: &mut Inbox) -> Fault {
        loop {
            self.is_busy.store(false, Relaxed);
            let Some(bytes) = unconstrained(inbox.next()).await else {
                return Fault::Broken("the subscription ended".to_owned());
            };
            self.is_busy.store(true, Relaxed);
            self.on_message(&bytes);
            consume_budget().await;
        }
    }

    fn on_message(&self, bytes: &[u8]) {
        if let Some((sender, targets)) = decode_run(bytes) {
            return self.on_invalidations(sender, targets);
        }
        match Message::decode(bytes) {
            Some((sender, Message::Invalidated(it))) => self.on_invalidations(sender, [Some(it)]),
            Some((_, message)) => self.client.emit(Event::Message(message)),
            None if bytes == self.probe.as_bytes() => {
                self.has_probe_arrived.store(true, Relaxed);
                self.probe_arrived.notify_waiters();
            }
            None => drop(self.client.ignored_messages.fetch_add(1, Relaxed)),
        }
    }

    fn on_invalidations(&self, sender: &str, targets: impl IntoIterator<Item = Option<Target>>) {
        let client = self.client;
        // This process acted on its own invalidations when it made them.
        if sender == client.process {
            return;
        }
        for target in targets {
            let Some(target) = target else {
                client.ignored_messages.fetch_add(1, Relaxed);
                continue;
            };
            (client.counters.invalidations_received).fetch_add(1, Relaxed);
            if matches!(target, Target::Key(_)) && !ends_key_versions(sender) {
                client.emit(Event::VersionLeft(target.clone()));
            }
            client.emit(Event::Message(Message::Invalidated(target)));
        }
        self.invalidations.on_heard();
    }

    /// Pings and probes one subscriber, until another is ready to take its place.
    async fn watch(
        &self,
        path: &mut MessagePath,
        pinger: &Pinger,
        mut probe: Option<Granted<bool>>,
    ) -> Result<Subscriber, Fault> {
        let client = self.client;
        loop {
            let mut is_suspect = false;
            match probe.take() {
                None => {}
                Some(Err(refusal)) => self.on_lost(path, &refused("PUBLISH", &refusal)),
                Some(Ok(_)) if self.await_probe(pinger).await? => self.on_arrived(path),
                Some(Ok(_)) => {
                    self.on_lost(path, LOST);
                    is_suspect = path.should_resubscribe(client.now());
                }
            }
            if is_suspect || self.is_login_old.swap(false, Relaxed) {
                // At the same server, whatever the new one lacks comes before the old one's pong.
                let beside = (!is_suspect).then_some(pinger);
                if let Ok(Ok(next)) = subscribe(client, self.masters, beside).await {
                    self.ping(pinger).await?;
                    return Ok(next);
                }
                self.is_login_old.fetch_or(!is_suspect, Relaxed);
            }

            // A frozen server or a silent link gives no notice, so it is asked.
            drop(
                client
                    .within(HEARTBEAT, self.login_renewed.notified())
                    .await,
            );
            self.ping(pinger).await?;
            if path.wants_probe(client.now()) {
                self.has_probe_arrived.store(false, Relaxed);
                probe = Some(send_probe(client, self.session.connection(Lane::Control)).await?);
            }
        }
    }

    async fn ping(&self, pinger: &Pinger) -> Result<(), Fault> {
        (self
            .client
            .while_heard(|| pinger.silent_since(), pinger.ping()))
        .await
    }

    async fn await_probe(&self, pinger: &Pinger) -> Result<bool, Fault> {
        let has_arrived = || self.has_probe_arrived.load(Relaxed);
        let arrival = self.probe_arrived.notified();
        if !has_arrived() && self.client.within(PROBE_DELAY, arrival).await.is_err() {
            // It is lost only if it is not among what the server has sent so far.
            self.ping(pinger).await?;
            tokio::task::yield_now().await;
            while !has_arrived() && self.is_busy.load(Relaxed) {
                self.client.sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(has_arrived())
    }

    fn on_arrived(&self, path: &mut MessagePath) {
        let client = self.client;
        match path.on_arrived(client.now()) {
            Arrival::Nothing => return,
            Arrival::Proven => {}
            Arrival::Restored => client.emit(Event::Gap),
        }
        tracing::info!("messages arrive through Redis");
        self.session.set_subscribed(Some(client.new_subscription()));
        client.emit(Event::StateChanged);
    }

    fn on_lost(&self, path: &mut MessagePath, cause: &str) {
        if path.on_lost() {
            tracing::warn!(
                "waiters poll, and other processes' invalidations take up to `local_ttl` to \
                 arrive: {cause}"
            );
        }
        if self.session.set_subscribed(None).is_some() {
            self.client.emit(Event::StateChanged);
        }
    }
}

const LOST: &str = "what this process publishes does not come back to it; see that every \
                    connection to Redis's address reaches the same server";

fn refused(command: &str, refusal: &Fault) -> String {
    format!(
        "Redis refuses {command} ({}); grant the user `&NAMESPACE:* +publish +subscribe`",
        refusal.words().unwrap_or_default()
    )
}
