//! The link to Redis as plain data.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::redis::Link;

/// The link to Redis.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkSnapshot {
    /// Whether Redis is in use.
    pub state: LinkState,
    /// Why it is down.
    pub error: Option<String>,
    /// Whether other processes' invalidations arrive at once, and not only by `local_ttl`.
    pub hears_messages: bool,
    /// Messages so far that were malformed or of a later format. Any may have been an invalidation.
    pub ignored_messages: u64,
    /// The invalidations so far.
    #[serde(default)]
    pub invalidations: InvalidationCounts,
    /// Redis's errors so far, by kind: `connection`, `timeout`, `backlog`, `login`, `denied`,
    /// `full` and `refused`.
    #[serde(default)]
    pub errors: BTreeMap<String, u64>,
    /// The last error that the server itself sent.
    #[serde(default)]
    pub last_refusal: Option<RedisRefusal>,
}

/// Invalidations, of which each key, tag and cache is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct InvalidationCounts {
    /// Those that Redis has taken from this process, replacements and replays included.
    pub sent: u64,
    /// Those of other processes that have arrived.
    pub received: u64,
    /// Those of this process that Redis does not have yet.
    pub queued: usize,
}

/// An error that Redis sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RedisRefusal {
    /// As in [`LinkSnapshot::errors`].
    pub kind: String,
    /// The server's own message, which may name a key or a user.
    pub message: String,
    /// How long ago it was.
    pub age: Duration,
}

/// Whether Redis is in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LinkState {
    /// The store has no Redis.
    Unconfigured,
    /// The first connection is being made.
    Connecting,
    /// Redis is in use.
    Up,
    /// Calls go on without Redis.
    Down,
}

impl LinkSnapshot {
    pub(super) fn of(link: Option<&Link>) -> Self {
        let Some(link) = link else {
            return Self {
                state: LinkState::Unconfigured,
                error: None,
                hears_messages: false,
                ignored_messages: 0,
                invalidations: InvalidationCounts::default(),
                errors: BTreeMap::new(),
                last_refusal: None,
            };
        };
        let (client, stats) = (&link.client, link.stats());
        let (state, error) = match client.health() {
            None => (LinkState::Connecting, None),
            Some(Ok(())) => (LinkState::Up, None),
            Some(Err(fault)) => (LinkState::Down, Some(fault.to_string())),
        };
        let errors = stats
            .errors
            .map(|(kind, count)| (kind.name().to_owned(), count));
        Self {
            state,
            error,
            hears_messages: stats.hears_messages,
            ignored_messages: client.ignored_messages(),
            invalidations: InvalidationCounts {
                sent: stats.invalidations_sent,
                received: stats.invalidations_received,
                queued: stats.invalidations_queued,
            },
            errors: errors.into(),
            last_refusal: stats.last_refusal.map(|refusal| RedisRefusal {
                kind: refusal.kind.name().to_owned(),
                message: refusal.words,
                age: client.now().since(refusal.at),
            }),
        }
    }
}
