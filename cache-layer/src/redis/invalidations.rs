//! Delivers the [`InvalidationQueue`] to Redis, at the [`Pace`] that the fleet needs.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use tokio::sync::{SetOnce, oneshot};

use super::invalidate::{INVALIDATE, Invalidate};
use super::queue::{Calls, Kind};
use super::session::{Lane, Session};
use super::{Client, Event, Fault, filter};
use crate::clock::Time;
use crate::format::message::{FilterEvent, Message, Target};
use crate::key::Path;
use crate::protocol::invalidations::{BatchId, Change, InvalidationQueue, Progress};
use crate::protocol::pace::Pace;

const RETRY: Duration = Duration::from_millis(250);

/// What a batch counts for in its queue's window, which so has room for 16.
const BATCH_BYTES: usize = 64 << 10;

/// How a batch's attempt ended.
type Attempt = Arc<SetOnce<Result<(), Fault>>>;

#[derive(Debug)]
pub(crate) struct Invalidations {
    client: Arc<Client>,
    /// Apart from `control`, so that renewals do not wait behind a storm.
    batches: Calls,
    control: Arc<Calls>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    queue: InvalidationQueue,
    /// One for each batch in the queue.
    attempts: BTreeMap<BatchId, Attempt>,
    pace: Pace,
    /// The last batch that was made to wait for a tick. Dropping the sender ends its wait.
    held: Option<(BatchId, oneshot::Sender<Infallible>)>,
}

/// How long a batch waits before it is sent, unless it is released first.
type Hold = (Duration, oneshot::Receiver<Infallible>);

/// An attempt to deliver some invalidations. It goes on if this is dropped.
#[derive(Debug)]
pub(crate) struct Delivery(Vec<Attempt>);

impl Delivery {
    pub(crate) async fn outcome(self) -> Result<(), Fault> {
        let mut outcome = Ok(());
        for attempt in self.0 {
            outcome = outcome.and(attempt.wait().await.clone());
        }
        outcome
    }
}

impl Invalidations {
    pub(super) fn start(client: &Arc<Client>, control: &Arc<Calls>) -> Arc<Self> {
        Arc::new(Self {
            client: client.clone(),
            batches: Calls::start(client, Lane::Control, Kind::Change),
            control: control.clone(),
            state: Mutex::new(State {
                queue: InvalidationQueue::default(),
                attempts: BTreeMap::new(),
                pace: Pace::new(client.settings.timeout),
                held: None,
            }),
        })
    }

    /// Queues `changes` and starts to deliver them.
    pub(crate) fn send(self: &Arc<Self>, changes: &[Change]) -> Delivery {
        self.send_by(InvalidationQueue::push, changes)
    }

    /// [`Invalidations::send`], with no replay to a new master.
    pub(crate) fn send_once(self: &Arc<Self>, changes: &[Change]) -> Delivery {
        self.send_by(InvalidationQueue::push_once, changes)
    }

    fn send_by(
        self: &Arc<Self>,
        push: fn(&mut InvalidationQueue, Change) -> BatchId,
        changes: &[Change],
    ) -> Delivery {
        let (now, is_down) = (self.client.now(), self.client.is_down());
        let moment = self.client.offset().to_redis(now);
        self.deliver(|State { queue, pace, .. }| {
            if queue.len() > 0 {
                pace.on_busy(now);
            }
            let batches = changes.iter().map(|it| push(queue, it.clone())).collect();
            let wait = pace.on_made(changes.len(), now, moment);
            (batches, wait.filter(|_| !is_down))
        })
    }

    /// Another process has invalidated something.
    pub(super) fn on_heard(&self) {
        self.state.lock().pace.on_busy(self.client.now());
    }

    /// Succeeds once Redis has every invalidation that it did not take at the first attempt.
    pub(crate) async fn retry(self: &Arc<Self>) -> Result<(), Fault> {
        let removed = self.remove_spoilt_filters().await;
        let retried = self.deliver(|state| (state.queue.retry(), None));
        removed.and(retried.outcome().await)
    }

    /// Succeeds once Redis has every invalidation that has been made.
    pub(super) async fn flush(self: &Arc<Self>) -> Result<(), Fault> {
        // What fails now has stalled, and is tried again.
        let all = self.deliver(|state| (state.queue.batches(), None));
        drop(all.outcome().await);
        self.retry().await
    }

    pub(super) async fn keep_retrying(self: &Arc<Self>) -> Infallible {
        loop {
            // What fails again stays queued, and the session has logged why.
            drop(self.retry().await);
            self.client.sleep(RETRY).await;
        }
    }

    pub(super) fn undelivered(&self) -> usize {
        self.state.lock().queue.len()
    }

    /// Tries once to end the version of a key that another has invalidated. All have been told.
    pub(crate) fn end_version(&self, key: Target) {
        let command = Invalidate::new(&self.client).version(&key).command();
        let (client, ended) = (self.client.clone(), self.batches.run(&INVALIDATE, command));
        self.client.spawn(async move {
            if ended.await.is_ok() {
                client.emit(Event::VersionEnded(key));
            }
        });
    }

    /// Notes a change that reached Redis by another way, for the next master.
    pub(super) fn remember(&self, change: Change) {
        (self.client.counters.invalidations_sent).fetch_add(1, Relaxed);
        self.state.lock().queue.remember(change, self.client.now());
    }

    pub(super) fn on_new_master(&self, lost_at: Time) {
        self.state.lock().queue.on_new_master(lost_at);
    }

    /// The delivery of this process's invalidations of an entry so far, if any is under way. A read
    /// waits for that, so it is held no longer.
    ///
    /// # Errors
    ///
    /// If one has stalled, so that Redis may hold what was invalidated.
    pub(super) fn pending(
        &self,
        path: &Path,
        scopes: &[Target],
    ) -> Result<Option<Delivery>, Fault> {
        let mut state = self.state.lock();
        if state.queue.len() == 0 {
            return Ok(None);
        }
        let mut attempts = Vec::new();
        for target in scopes.iter().chain([&Target::Key(path.clone())]) {
            match state.queue.progress(target) {
                Some(Progress::Stalled) => return Err(Fault::Down),
                Some(Progress::Sending(batch)) => {
                    state.held.take_if(|(held, _)| *held == batch);
                    attempts.extend(state.attempts.get(&batch).cloned());
                }
                None => {}
            }
        }
        Ok((!attempts.is_empty()).then_some(Delivery(attempts)))
    }

    /// Starts those of the batches that `choose` gives which are new. If it gives a time too, and
    /// only one batch with room for more, that is held for so long.
    fn deliver(
        self: &Arc<Self>,
        choose: impl FnOnce(&mut State) -> (Vec<BatchId>, Option<Duration>),
    ) -> Delivery {
        let mut state = self.state.lock();
        let (mut batches, wait) = choose(&mut state);
        batches.dedup();
        let wait = wait.filter(|_| matches!(batches[..], [one] if state.queue.has_room(one)));
        if wait.is_none() && !batches.is_empty() {
            state.held = None;
        }
        let (mut attempts, mut new) = (Vec::new(), Vec::new());
        for batch in batches {
            let state = &mut *state;
            let attempt = state.attempts.entry(batch).or_insert_with(|| {
                let hold = wait.map(|wait| {
                    let (release, released) = oneshot::channel();
                    state.held = Some((batch, release));
                    (wait, released)
                });
                new.push((batch, hold));
                Attempt::default()
            });
            attempts.push(attempt.clone());
        }
        drop(state);
        for (batch, hold) in new {
            let running = Running(self.clone(), batch, Err(Fault::Down));
            self.client.spawn(running.run(hold));
        }
        Delivery(attempts)
    }

    async fn send_batch(&self, session: &Session, batch: BatchId) -> Result<(), Fault> {
        let changes = self.state.lock().queue.on_sending(batch);
        // A key is delivered only when its cache's filter has it too.
        let additions = changes.iter().map(async |change| match &change.target {
            Target::Key(path) => filter::add(&self.client, session, Lane::Control, path).await,
            _ => Ok(()),
        });
        let (added, published) = join(join_all(additions), self.publish(session, &changes)).await;

        let (mut state, now) = (self.state.lock(), self.client.now());
        if let Some(&subscribers) = published.iter().flatten().max() {
            state.pace.on_answered(changes.len(), subscribers, now);
        }
        let mut outcome = Ok(());
        for ((change, published), added) in changes.into_iter().zip(published).zip(added) {
            let delivered = published.and(added);
            if delivered.is_ok() {
                state.queue.on_delivered(batch, change, now);
                (self.client.counters.invalidations_sent).fetch_add(1, Relaxed);
            }
            outcome = outcome.and(delivered);
        }
        outcome
    }

    /// Makes the changes in Redis, and gives for each how many subscribers were told.
    async fn publish(&self, session: &Session, changes: &[Change]) -> Vec<Result<usize, Fault>> {
        let (client, lane) = (&*self.client, Lane::Control);
        if !session.connection(lane).is_cluster() {
            let mut invalidate = Invalidate::new(client);
            for change in changes {
                invalidate = invalidate.entry(change).announce(&change.target);
            }
            let is_run = self.state.lock().pace.is_fleet_large();
            match invalidate.in_one_run(is_run).send(session, lane).await {
                // That may be for one key's sake, which must not hold up the others.
                Err(Fault::Denied(_) | Fault::Refused(_)) if changes.len() > 1 => {}
                outcome => return vec![outcome; changes.len()],
            }
        }
        // In a cluster a script has one key, and a node cannot count the others' subscribers.
        let each = changes.iter().map(async |change| {
            // In the other order, the old entry could be read after the time that the version gives.
            if matches!(change.target, Target::Key(_)) {
                Invalidate::new(client)
                    .entry(change)
                    .send(session, lane)
                    .await?;
            }
            let invalidate = Invalidate::new(client).announce(&change.target);
            invalidate.send(session, lane).await
        });
        join_all(each).await
    }

    /// Ends the target's version, and tells every process.
    pub(super) async fn announce(
        &self,
        session: &Session,
        lane: Lane,
        target: &Target,
    ) -> Result<(), Fault> {
        let invalidate = Invalidate::new(&self.client).announce(target);
        invalidate.send(session, lane).await.map(drop)
    }

    async fn remove_spoilt_filters(&self) -> Result<(), Fault> {
        let spoilt = self.state.lock().queue.spoilt_filters();
        for (cache, mark) in spoilt {
            filter::remove(&self.client, &self.control, &cache).await?;
            self.state.lock().queue.on_filter_removed(&cache, mark);
            // This process must not wait for its own message to stop denying those keys.
            let removed = Message::Filter(cache, FilterEvent::Removed);
            self.client.emit(Event::Message(removed));
        }
        Ok(())
    }
}

/// A batch's attempt, and how it has gone. Dropping it ends the attempt, also if the link closes.
struct Running(Arc<Invalidations>, BatchId, Result<(), Fault>);

impl Running {
    async fn run(mut self, hold: Option<Hold>) {
        let (owner, batch) = (self.0.clone(), self.1);
        if let Some((wait, released)) = hold {
            drop(owner.client.within(wait, released).await);
        }
        let send =
            move |session: Arc<Session>| async move { owner.send_batch(&session, batch).await };
        self.2 = (self.0.batches.call(BATCH_BYTES, self.0.client.now(), send)).await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Self(owner, batch, outcome) = self;
        let mut state = owner.state.lock();
        state.queue.on_ended(*batch);
        // A pause of Redis's is no reason to clear caches. If it lasts, the fault changes.
        while *outcome != Err(Fault::Timeout)
            && outcome.is_err()
            && let Some((clearing, count)) = state.queue.widen()
        {
            tracing::warn!(
                count,
                ?clearing,
                "too many invalidations are waiting for Redis"
            );
        }
        if let Some(attempt) = state.attempts.remove(batch) {
            drop(attempt.set(outcome.clone()));
        }
    }
}
