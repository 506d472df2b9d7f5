//! Users and passwords, which may change.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::provider::Running;
use crate::clock::{Clock, Time};
use crate::redis::Fault;
use crate::redis::command::Command;

/// The longest time between two logins of a connection, when there is a provider.
const MAX_LOGIN_AGE: Duration = Duration::from_secs(5 * 60);

/// This much of a token, in a server's words, is no chance.
const TOKEN_START: usize = 16;

/// A user and a password or token, from
/// [`StoreBuilder::credentials_provider`](crate::StoreBuilder::credentials_provider).
#[derive(Clone)]
#[must_use]
pub struct Credentials {
    /// `None` for a URL that has only a password.
    user: Option<String>,
    password: String,
    lifetime: Lifetime,
}

#[derive(Clone, Copy)]
enum Lifetime {
    Unknown,
    For(Duration),
    Until(SystemTime),
}

impl Credentials {
    /// The user and the password need no escaping. An empty user is Redis's `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        let user = Some(user.into()).filter(|user| !user.is_empty());
        // Only with a user is a password taken by a server that needs none.
        Self::of_url(user.or_else(|| Some("default".into())), password.into())
    }

    pub(super) fn of_url(user: Option<String>, password: String) -> Self {
        Self {
            user,
            password,
            lifetime: Lifetime::Unknown,
        }
    }

    /// Says that they expire this long after the provider returns them.
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Lifetime::For(lifetime);
        self
    }

    /// Says that they expire at `time`. This suits a token that the provider keeps between calls.
    pub fn expires_at(mut self, time: SystemTime) -> Self {
        self.lifetime = Lifetime::Until(time);
        self
    }

    fn renew_after(&self) -> Duration {
        let left = match self.lifetime {
            Lifetime::Unknown => Duration::MAX,
            Lifetime::For(lifetime) => lifetime,
            Lifetime::Until(time) => time.duration_since(SystemTime::now()).unwrap_or_default(),
        };
        (left / 2).min(MAX_LOGIN_AGE)
    }

    /// The `AUTH` command. Some proxies know it only without a user.
    pub(super) fn command(&self, with_user: bool) -> Command {
        let mut command = Command::new("AUTH");
        if with_user && let Some(user) = &self.user {
            command = command.arg(user);
        }
        command.arg(&self.password)
    }

    /// Takes the password out of a server's words. A very short one would match by chance.
    pub(super) fn redact(&self, words: &str) -> String {
        let words = match self.password.len() {
            ..4 => words.to_owned(),
            _ => words.replace(&self.password, "***"),
        };
        // A long token may have been cut short.
        match (self.password.get(..TOKEN_START)).and_then(|start| words.split_once(start)) {
            Some((before, _)) => format!("{before}***"),
            None => words,
        }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// How to log in to a server.
#[derive(Clone)]
pub(super) enum Login {
    Fixed(Option<Credentials>),
    Provided(Running<Credentials>, Arc<Renewal>),
}

impl Login {
    pub(super) async fn credentials(&self, clock: Clock) -> Result<Option<Credentials>, Fault> {
        match self {
            Self::Fixed(credentials) => Ok(credentials.clone()),
            Self::Provided(provider, renewal) => {
                let credentials = provider.ask().await?;
                renewal.bring_forward(clock.now() + credentials.renew_after());
                Ok(Some(credentials))
            }
        }
    }
}

/// When the first of the logins since the last renewal needs renewing.
#[derive(Debug)]
pub(crate) struct Renewal(Mutex<Time>);

impl Renewal {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Time::NEVER))
    }

    pub(crate) fn due_at(&self) -> Time {
        *self.0.lock()
    }

    pub(crate) fn bring_forward(&self, time: Time) {
        let mut due_at = self.0.lock();
        *due_at = time.min(*due_at);
    }

    /// Says whether a renewal is due. If so, the logins that follow set the next.
    pub(crate) fn begin(&self, now: Time) -> bool {
        let mut due_at = self.0.lock();
        let is_due = *due_at <= now;
        if is_due {
            *due_at = Time::NEVER;
        }
        is_due
    }
}
