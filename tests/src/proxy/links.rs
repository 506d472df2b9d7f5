//! The faults and counts of one class of connections.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Some of a [`Proxy`](super::Proxy)'s connections, present and future.
#[derive(Debug)]
pub struct Links {
    pub(super) state: Mutex<State>,
    changed: Arc<Notify>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub(super) fault: Fault,
    /// A connection lives while this is what it was when the connection joined.
    pub(super) cuts: u64,
    pub(super) open: usize,
    pub(super) traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Fault {
    #[default]
    None,
    Refuse,
    Stall,
    StallReplies,
    Delay(Duration),
}

/// What clients and the server have sent, whether or not it was let through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Connections made, refused ones included.
    pub connections: u64,
    /// How often a client spoke first, or after the server had. A small pipeline counts once.
    pub round_trips: u64,
    /// Bytes from clients.
    pub request_bytes: u64,
    /// Bytes from the server.
    pub reply_bytes: u64,
}

impl Links {
    pub(super) fn new(changed: Arc<Notify>) -> Self {
        Self {
            state: Mutex::default(),
            changed,
        }
    }

    /// Closes the open connections, and drops what they held. New ones are welcome.
    pub fn cut(&self) {
        self.update(|state| state.cuts += 1);
    }

    /// Closes the open connections, and each new one at once.
    pub fn refuse(&self) {
        self.update(|state| {
            state.cuts += 1;
            state.fault = Fault::Refuse;
        });
    }

    /// Holds all bytes in both directions, with no sign to either end.
    pub fn stall(&self) {
        self.update(|state| state.fault = Fault::Stall);
    }

    /// Lets commands through, and holds their replies and all messages.
    pub fn stall_replies(&self) {
        self.update(|state| state.fault = Fault::StallReplies);
    }

    /// Delivers replies and messages this much later.
    pub fn delay(&self, delay: Duration) {
        self.update(|state| state.fault = Fault::Delay(delay));
    }

    /// Ends the current fault, and delivers what was held.
    pub fn heal(&self) {
        self.update(|state| state.fault = Fault::None);
    }

    /// How many connections are open.
    pub fn open(&self) -> usize {
        self.state.lock().open
    }

    /// The traffic since the start or [`reset_traffic`](Self::reset_traffic).
    pub fn traffic(&self) -> Traffic {
        self.state.lock().traffic
    }

    /// Starts [`traffic`](Self::traffic) again from zero.
    pub fn reset_traffic(&self) {
        self.state.lock().traffic = Traffic::default();
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }
}
