//! Keeps the link up: connects, listens, checks the pulse, and starts again.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::try_join;
use tokio::time::sleep;

use super::command::{Command, Reply};
use super::link::State;
use super::offset::Moment;
use super::session::{Epoch, Session};
use super::wire::{Inbox, Pinger};
use super::{Fault, Link, News, Topology};
use crate::clock::{Clock, Time};

const HEARTBEAT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_millis(500);

/// How often a refused subscription is asked for again.
const RESUBSCRIBE: Duration = Duration::from_secs(2);

/// The epoch key outlasts the last process by this long.
const EPOCH_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// What one session needs to know of the one before.
struct Past {
    /// The masters' addresses.
    identity: Option<String>,
    master: u64,
    ended_at: Time,
    warned_of_polling: bool,
}

impl Link {
    pub(super) async fn supervise(self, topology: Topology) {
        let mut past = Past {
            identity: None,
            master: 0,
            ended_at: Clock::System.now(),
            warned_of_polling: false,
        };
        let mut retry = FIRST_RETRY;
        let mut reported = None;
        loop {
            let fault = match self.patiently(self.open(&topology, &mut past)).await {
                Ok((session, subscriber)) => {
                    self.state.send_replace(State::Up(session.clone()));
                    self.tell(News::StateChanged);
                    tracing::info!("connected to Redis");
                    reported = None;
                    let opened_at = Clock::System.now();
                    let fault = self.serve(&topology, &session, subscriber).await;
                    past.ended_at = Clock::System.now();
                    if past.ended_at.since(opened_at) > HEARTBEAT {
                        retry = FIRST_RETRY;
                    }
                    fault
                }
                Err(fault) => fault,
            };
            self.state.send_replace(State::Down(fault.clone()));
            let kind = std::mem::discriminant(&fault);
            if reported.replace(kind) != Some(kind) {
                self.tell(News::StateChanged);
                tracing::warn!("caching in this process only until Redis is back: {fault}");
            }
            sleep(retry.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    /// No caller waits for this work, so it gets longer than a command does.
    async fn patiently<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let limit = (self.settings.timeout * 4).max(HEARTBEAT);
        tokio::time::timeout(limit, work)
            .await
            .unwrap_or(Err(Fault::Timeout))
    }

    async fn open(
        &self,
        topology: &Topology,
        past: &mut Past,
    ) -> Result<(Arc<Session>, Option<(Pinger, Inbox)>), Fault> {
        // The subscription comes before any read, so no later invalidation goes unheard.
        let (connection, subscriber) =
            try_join(topology.connect(), self.subscribe(topology)).await?;
        if subscriber.is_none() && !std::mem::replace(&mut past.warned_of_polling, true) {
            tracing::warn!(
                "Redis refuses SUBSCRIBE, so waiters poll and other processes' invalidations take \
                 up to `local_ttl` to arrive; grant the user `&NAMESPACE:* +@pubsub`"
            );
        }
        let identity = connection.identity();
        let is_new_master = past.identity.as_ref().is_some_and(|last| *last != identity);
        let session = Session::new(
            connection,
            past.master + u64::from(is_new_master),
            subscriber.is_some(),
        );

        let known = self.epoch();
        let epoch = self.beat(&session).await?;
        (past.identity, past.master) = (Some(identity), session.master);
        if is_new_master {
            self.outbox.replay(past.ended_at);
        }
        // If Redis has lost its data, checking copies against it would reload every one.
        let has_data = epoch.is_none_or(|epoch| match known {
            Some(known) => known == epoch.id,
            None => self.offset().to_local(epoch.made_at) < past.ended_at,
        });
        // Before the first connection there are copies only if a call has gone on without Redis.
        if has_data && self.is_down() {
            self.tell(News::Gap);
        }
        Ok((Arc::new(session), subscriber))
    }

    async fn subscribe(&self, topology: &Topology) -> Result<Option<(Pinger, Inbox)>, Fault> {
        match topology
            .subscribe(&[self.names.events(), self.names.inbox() + &self.process])
            .await
        {
            Err(Fault::Denied(_) | Fault::Refused(_)) => Ok(None),
            subscriber => subscriber.map(Some),
        }
    }

    async fn serve(
        &self,
        topology: &Topology,
        session: &Session,
        subscriber: Option<(Pinger, Inbox)>,
    ) -> Fault {
        let (pinger, inbox) = subscriber.unzip();
        let listen = async {
            match inbox {
                Some(inbox) => self.listen(inbox).await,
                None => self.await_permission(topology).await,
            }
        };
        tokio::select! {
            fault = session.failed() => fault,
            fault = listen => fault,
            Err(fault) = self.pulse(topology, session, pinger) => fault,
            never = self.retry_invalidations() => match never {},
        }
    }

    async fn await_permission(&self, topology: &Topology) -> Fault {
        loop {
            sleep(RESUBSCRIBE).await;
            if let Ok(Some(_)) = self.patiently(self.subscribe(topology)).await {
                return Fault::Broken("connecting again, now that SUBSCRIBE is allowed".to_owned());
            }
        }
    }

    /// A frozen server or a silent link gives no notice, so both connections are asked.
    async fn pulse(
        &self,
        topology: &Topology,
        session: &Session,
        mut pinger: Option<Pinger>,
    ) -> Result<Infallible, Fault> {
        loop {
            sleep(HEARTBEAT).await;
            let ping = async {
                match &mut pinger {
                    Some(pinger) => pinger.ping().await,
                    None => Ok(()),
                }
            };
            self.patiently(async {
                tokio::try_join!(
                    self.beat(session),
                    ping,
                    topology.confirm(&session.connection)
                )
            })
            .await?;
        }
    }

    async fn retry_invalidations(&self) -> Infallible {
        loop {
            // What fails again stays queued, and the session has logged why.
            drop(self.flush(false).await);
            sleep(HEARTBEAT / 4).await;
        }
    }

    /// Reads Redis's clock and its epoch. A full Redis may have no room for an epoch.
    async fn beat(&self, session: &Session) -> Result<Option<Epoch>, Fault> {
        let key = self.names.epoch();
        let now = async {
            let sent = Clock::System.now();
            let reply = session.send(&Command::new("TIME").near(&key)).await?;
            let part = |index: usize| reply.items().get(index)?.text()?.parse::<i64>().ok();
            let (seconds, micros) = part(0).zip(part(1)).ok_or(Fault::Malformed)?;
            let now = Moment(seconds.saturating_mul(1_000_000).saturating_add(micros));
            self.offset.lock().observe(sent, now, Clock::System.now());
            Ok::<_, Fault>(now)
        };
        // This is a write, so it also finds out a master that has become a replica.
        let renew = Command::new("GETEX")
            .arg(&key)
            .arg("EX")
            .arg(EPOCH_LIFE.as_secs());
        let (now, held) = tokio::join!(now, session.send(&renew));
        let now = now?;

        let mut epoch = held.as_ref().ok().and_then(Epoch::decode);
        if epoch.is_none() {
            let create = Command::new("SET")
                .arg(&key)
                .arg(Epoch::encode_new(now))
                .arg("EX")
                .arg(EPOCH_LIFE.as_secs());
            // Another process may be doing the same. Only junk is overwritten.
            let create = if held == Ok(Reply::Nil) {
                create.arg("NX")
            } else {
                create
            };
            match session.send(&create).await {
                Ok(_) => epoch = Epoch::decode(&session.send(&renew).await?),
                Err(Fault::Full) => {}
                Err(fault) => return Err(fault),
            }
        }
        self.epoch
            .store(epoch.map_or(0, |epoch| epoch.id.get()), Relaxed);
        Ok(epoch)
    }
}
