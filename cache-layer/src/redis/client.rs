//! The current session, and what is known of Redis.

use std::fmt;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, SetOnce};

use super::server_clock::ServerClock;
use super::session::{Session, Subscribed};
use super::stats::Counters;
use super::{Fault, SubscriptionId};
use crate::clock::Time;
use crate::env::{Env, Runtime};
use crate::format::message::{Message, Target, process_name};
use crate::format::names::Names;
use crate::format::offset::Offset;
use crate::key::Path;
use crate::local::Extension;
use crate::protocol::session::HEARTBEAT;
use crate::protocol::switch::FleetSwitch;
use crate::stats::Switch;

/// The silence that a heartbeat, or a step of connecting, waits out. No caller waits for those, so
/// they get longer than a command does.
pub(super) fn silence_limit(timeout: Duration) -> Duration {
    (timeout * 4).max(HEARTBEAT)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) timeout: Duration,
    pub(crate) lease: Duration,
    /// How long a lease is renewed for.
    pub(crate) max_load_time: Duration,
}

/// What the link learns that the caches must act on.
#[derive(Debug)]
pub(crate) enum Event {
    Message(Message),
    /// Redis still has the entry of this copy.
    Confirmed(Path, Extension),
    /// A key has been invalidated, but not the entries in Redis that are built on it.
    VersionLeft(Target),
    /// This process has seen to that.
    VersionEnded(Target),
    /// Messages may have been missed, and Redis has the data to check copies against.
    Gap,
    /// Another process has set the fleet's switch.
    Switched(Switch),
    /// That had been done before this process first connected.
    FoundSwitched(Switch),
    /// The link went up or down.
    StateChanged,
}

pub(crate) trait Listener: Send + Sync {
    /// Runs on the link's thread, so it must not block or run any of the user's code.
    fn on_event(&self, event: Event);
}

#[derive(Clone, Debug)]
pub(super) enum State {
    /// Calls wait for this attempt. It is the first, or follows this fault.
    Connecting(Option<Fault>),
    Up(Arc<Session>),
    Down(Fault),
}

pub(crate) struct Client {
    pub(crate) settings: Settings,
    pub(super) names: Names,
    /// This link's name in messages.
    pub(super) process: String,
    pub(super) runtime: Runtime,
    pub(super) offset: Mutex<Offset>,
    pub(super) server_clock: ServerClock,
    pub(super) epoch: AtomicU32,
    pub(super) switch: Mutex<FleetSwitch>,
    /// Counts changes of master. It rises only after the replay to the new one has been queued.
    pub(super) master: AtomicU64,
    /// Messages that were malformed or of a later format.
    pub(super) ignored_messages: AtomicU64,
    pub(super) counters: Arc<Counters>,
    pub(super) closed: SetOnce<()>,
    subscriptions: AtomicU64,
    listener: Weak<dyn Listener>,
    state: RwLock<State>,
    changed: Notify,
}

impl Client {
    pub(super) fn new(
        runtime: Runtime,
        namespace: &str,
        settings: Settings,
        listener: Weak<dyn Listener>,
    ) -> Self {
        Self {
            settings,
            names: Names::new(namespace),
            process: process_name(runtime.env().random()),
            runtime,
            offset: Mutex::default(),
            server_clock: ServerClock::default(),
            epoch: AtomicU32::new(0),
            switch: Mutex::default(),
            master: AtomicU64::new(0),
            ignored_messages: AtomicU64::new(0),
            counters: Arc::default(),
            closed: SetOnce::new(),
            subscriptions: AtomicU64::new(0),
            listener,
            state: RwLock::new(State::Connecting(None)),
            changed: Notify::new(),
        }
    }

    /// Whether Redis is in use, or why not. `None` while the first connection is being made.
    pub(crate) fn health(&self) -> Option<Result<(), Fault>> {
        match &*self.state.read() {
            State::Connecting(fault) => fault.clone().map(Err),
            // The supervisor may not have had its turn yet.
            State::Up(session) => Some(session.failure().map_or(Ok(()), Err)),
            State::Down(fault) => Some(Err(fault.clone())),
        }
    }

    /// Whether a call should go on without Redis at once.
    pub(crate) fn is_down(&self) -> bool {
        match &*self.state.read() {
            State::Connecting(_) => false,
            State::Up(session) => session.failure() == Some(Fault::Timeout),
            State::Down(_) => true,
        }
    }

    /// The subscription through which other processes' messages are arriving, if they are.
    pub(crate) fn subscription(&self) -> Option<SubscriptionId> {
        self.session()?.ok()?.subscription()
    }

    /// Whether Redis is in use and no message arrives. A session that is being replaced is not in use.
    pub(crate) fn lacks_messages(&self) -> bool {
        matches!(self.session(), Some(Ok(session)) if session.subscription().is_none())
    }

    /// Names a subscription that begins now.
    pub(super) fn new_subscription(&self) -> Subscribed {
        let id = SubscriptionId(self.subscriptions.fetch_add(1, Relaxed));
        (id, self.now())
    }

    /// Since when every message has been heard, or never.
    pub(crate) fn heard_since(&self) -> Time {
        (self.session().and_then(Result::ok)).map_or(Time::NEVER, |session| session.heard_since())
    }

    pub(crate) fn ignored_messages(&self) -> u64 {
        self.ignored_messages.load(Relaxed)
    }

    /// Identifies the data that Redis holds: it changes when Redis loses it.
    pub(crate) fn epoch(&self) -> Option<NonZeroU32> {
        NonZeroU32::new(self.epoch.load(Relaxed))
    }

    pub(super) fn master(&self) -> u64 {
        self.master.load(SeqCst)
    }

    pub(crate) fn env(&self) -> &Env {
        self.runtime.env()
    }

    pub(crate) fn now(&self) -> Time {
        self.env().now()
    }

    /// Sleeps on the link's own timer, which is never paused or missing.
    pub(crate) fn sleep(&self, duration: Duration) -> tokio::time::Sleep {
        self.runtime.sleep(duration)
    }

    /// Waits for `work`, for `limit` at most.
    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        tokio::select! {
            biased;
            output = work => Ok(output),
            () = self.sleep(limit) => Err(Fault::Timeout),
        }
    }

    /// Waits for a reply for as long as bytes keep arriving ahead of it.
    pub(super) async fn while_heard<T>(
        &self,
        silent_since: impl Fn() -> Option<Time>,
        reply: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let limit = silence_limit(self.settings.timeout);
        let (mut reply, mut left) = (pin!(reply), limit);
        while !left.is_zero() {
            if let Ok(reply) = self.within(left, &mut reply).await {
                return reply;
            }
            // If this thread was held up, bytes may be waiting in the socket.
            tokio::task::yield_now().await;
            let now = self.now();
            left = (silent_since().unwrap_or(now) + limit).since(now);
        }
        Err(Fault::Timeout)
    }

    /// Runs `task` on the link's thread, until it ends or the link closes.
    pub(crate) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let client = self.clone();
        self.runtime.spawn(async move {
            tokio::select! {
                biased;
                _ = client.closed.wait() => {}
                () = task => {}
            }
        });
    }

    /// Waits until Redis is in use, for as long as that takes.
    pub(crate) async fn ready(&self) {
        self.wait_for(|| self.session()?.ok()).await;
    }

    /// The session, or why there is none. `None` while calls should wait for one.
    pub(super) fn session(&self) -> Option<Result<Arc<Session>, Fault>> {
        match &*self.state.read() {
            State::Up(session) if session.failure().is_none() => Some(Ok(session.clone())),
            State::Up(_) | State::Connecting(_) => None,
            State::Down(fault) => Some(Err(fault.clone())),
        }
    }

    /// The session, after waiting up to a timeout for one. An attempt to connect that costs one call
    /// its timeout is waited for no longer.
    pub(super) async fn await_session(&self) -> Result<Arc<Session>, Fault> {
        if let Some(session) = self.session() {
            return session;
        }
        let session = self.wait_for(|| self.session());
        let waited = self.within(self.settings.timeout, session).await;
        waited.inspect_err(|fault| self.set_state(State::Down(fault.clone())))?
    }

    pub(super) async fn wait_for<T>(&self, condition: impl Fn() -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            match condition() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    }

    /// Only the link's thread calls this.
    pub(super) fn set_state(&self, state: State) {
        *self.state.write() = state;
        self.changed.notify_waiters();
    }

    pub(super) fn offset(&self) -> Offset {
        *self.offset.lock()
    }

    pub(super) fn count(&self, fault: &Fault) {
        self.counters.on_fault(fault, self.now());
    }

    pub(super) fn emit(&self, event: Event) {
        if let Some(listener) = self.listener.upgrade() {
            listener.on_event(event);
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("health", &self.health())
            .finish_non_exhaustive()
    }
}
