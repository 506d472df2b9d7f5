//! From one connection to the next: when to try again, and what to recover.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::clock::Time;

const FIRST_RETRY: Duration = Duration::from_millis(25);
const MAX_RETRY: Duration = Duration::from_millis(500);
const RARELY: Duration = Duration::from_secs(60);

/// A session that lasted this long resets the pause between attempts.
const STABLE: Duration = Duration::from_secs(1);

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);

/// The heartbeat of the lanes of reads, whose silence a call would notice. It keeps a proxy or a
/// server from closing them as idle. Where one does so sooner, they get the ordinary heartbeat.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// What a new connection has found.
#[derive(Debug)]
pub(crate) struct Handshake {
    /// Differs between two connections if a master was replaced or restarted in between.
    pub(crate) identity: String,
    /// The id of Redis's data, and when that was made. A full Redis may have no room for it.
    pub(crate) epoch: Option<(NonZeroU32, Time)>,
    /// The id that the last heartbeat saw.
    pub(crate) known_epoch: Option<NonZeroU32>,
    /// Whether this process may hold copies that it got without this subscription.
    pub(crate) may_have_copies: bool,
}

/// What to do before a new session is used.
#[derive(Debug, PartialEq)]
pub(crate) struct Recovery {
    /// Counts changes of master.
    pub(crate) master: u64,
    /// Replay the invalidations that the master which was lost at this time may not have passed on.
    pub(crate) replay: Option<Time>,
    /// Have every copy confirmed.
    pub(crate) is_gap: bool,
}

/// Why there is no session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    /// A connection was closed, which says little about the server.
    Closed,
    /// There is another master.
    Moved,
    /// Only a change to the server or the program will help.
    Unusable,
    Other,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Retry {
    /// Connect again now. Calls wait for that, as they do for the first connection.
    AtOnce,
    /// Count Redis as down, and pause for up to this long.
    After(Duration),
}

#[derive(Debug)]
pub(crate) struct Sessions {
    identity: Option<String>,
    master: u64,
    opened_at: Option<Time>,
    ended_at: Time,
    /// `None` until an attempt has failed or a session has been short.
    pause: Option<Duration>,
    keep_alive: Duration,
}

impl Sessions {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            identity: None,
            master: 0,
            opened_at: None,
            ended_at: now,
            pause: None,
            keep_alive: KEEP_ALIVE,
        }
    }

    /// How often the next session sends something on its idle connections.
    pub(crate) fn keep_alive(&self) -> Duration {
        self.keep_alive
    }

    pub(crate) fn on_connected(&mut self, handshake: Handshake, now: Time) -> Recovery {
        let is_new_master =
            (self.identity.as_ref()).is_some_and(|last| *last != handshake.identity);
        self.master += u64::from(is_new_master);
        (self.identity, self.opened_at) = (Some(handshake.identity), Some(now));
        // If Redis has lost its data, checking copies against it would reload every one.
        let has_data = (handshake.epoch).is_none_or(|(id, made_at)| match handshake.known_epoch {
            Some(known) => known == id,
            None => made_at < self.ended_at,
        });
        Recovery {
            master: self.master,
            replay: is_new_master.then_some(self.ended_at),
            is_gap: has_data && handshake.may_have_copies,
        }
    }

    /// A session has ended, or an attempt has failed.
    pub(crate) fn on_lost(&mut self, loss: Loss, now: Time) -> Retry {
        let opened_at = self.opened_at.take();
        if let Some(opened_at) = opened_at {
            self.ended_at = now;
            let may_be_as_idle = (STABLE..=KEEP_ALIVE + STABLE).contains(&now.since(opened_at));
            self.keep_alive = match loss {
                Loss::Closed if may_be_as_idle => HEARTBEAT,
                _ => KEEP_ALIVE,
            };
        }
        if loss == Loss::Moved || opened_at.is_some_and(|at| at + STABLE < now) {
            self.pause = None;
        }
        let pause = self.pause.replace(match self.pause {
            Some(pause) => (pause * 2).min(MAX_RETRY),
            None => FIRST_RETRY,
        });
        match (pause, loss, opened_at) {
            (None, Loss::Closed, Some(_)) => Retry::AtOnce,
            (_, Loss::Unusable, _) => Retry::After(RARELY),
            _ => Retry::After(self.pause.unwrap_or(FIRST_RETRY)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    fn handshake(identity: &str, epoch: u32) -> Handshake {
        Handshake {
            identity: identity.to_owned(),
            epoch: NonZeroU32::new(epoch).map(|id| (id, at(0))),
            known_epoch: NonZeroU32::new(1),
            may_have_copies: true,
        }
    }

    #[test]
    fn a_new_master_gets_a_replay_and_only_one_with_the_data_is_asked_to_confirm() {
        for (identity, epoch, replay, is_gap) in [
            ("a", 1, None, true),
            ("b", 1, Some(at(5000)), true),
            ("b", 2, Some(at(5000)), false),
        ] {
            let mut sessions = Sessions::new(at(0));
            sessions.on_connected(handshake("a", 1), at(0));
            sessions.on_lost(Loss::Other, at(5000));
            sessions.on_lost(Loss::Other, at(6000));
            let master = replay.is_some().into();
            assert_eq!(
                sessions.on_connected(handshake(identity, epoch), at(7000)),
                Recovery {
                    master,
                    replay,
                    is_gap
                }
            );
        }
    }

    #[test]
    fn a_closed_connection_is_made_again_at_once_unless_that_keeps_happening() {
        let mut sessions = Sessions::new(at(0));
        let mut close_after = |from, until| {
            sessions.on_connected(handshake("a", 1), at(from));
            sessions.on_lost(Loss::Closed, at(until))
        };
        assert_eq!(close_after(0, 10), Retry::AtOnce);
        assert_eq!(close_after(10, 20), Retry::After(FIRST_RETRY * 2));
        assert_eq!(close_after(100, 5000), Retry::AtOnce);
    }

    #[test]
    fn idle_connections_are_used_more_often_only_after_a_session_that_was_closed_early() {
        let mut sessions = Sessions::new(at(0));
        let ends = [(Loss::Closed, 3), (Loss::Closed, 60), (Loss::Other, 3)];
        let pauses = ends.map(|(loss, seconds)| {
            sessions.on_connected(handshake("a", 1), at(0));
            sessions.on_lost(loss, at(seconds * 1000));
            sessions.keep_alive()
        });
        assert_eq!(pauses, [HEARTBEAT, KEEP_ALIVE, KEEP_ALIVE]);
    }

    #[test]
    fn a_server_that_cannot_be_used_is_seldom_tried() {
        let retry = Sessions::new(at(0)).on_lost(Loss::Unusable, at(0));
        assert_eq!(retry, Retry::After(RARELY));
    }

    #[test]
    fn pauses_double_up_to_a_limit() {
        let mut sessions = Sessions::new(at(0));
        let pauses = [25, 50, 100, 200, 400, 500, 500].map(Duration::from_millis);
        for pause in pauses {
            assert_eq!(sessions.on_lost(Loss::Closed, at(0)), Retry::After(pause));
        }
    }
}
