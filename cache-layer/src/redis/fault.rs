use super::stats::FaultKind;
use crate::{Error, ErrorKind};

/// Every command that is sent to a server, or that a script calls.
const COMMANDS: &str = "\
    +bitfield +del +eval +evalsha +get +getex +getrange +hdel +hget +hgetall +hlen +hset +info \
    +mget +persist +pexpire +pexpireat +ping +pttl +publish +pubsub|numsub +select +set \
    +setrange +strlen +subscribe +time";

/// Why Redis did not do what was asked. No variant holds a URL or a password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("Redis is down")]
    Down,
    #[error("Redis did not answer in time")]
    Timeout,
    #[error("too many commands are waiting for Redis")]
    Busy,
    /// This connection is of no more use.
    #[error("the connection to Redis failed: {0}")]
    Broken(String),
    /// The server takes no work now: it is loading, a replica, or out of connections.
    #[error("Redis cannot serve: {0}")]
    Unready(String),
    #[error("this Redis is a replica; give the address of its master")]
    Replica,
    /// What was taken for one server is a cluster.
    #[error(
        "this Redis is a cluster, which needs the `cluster` feature of cache-layer and `redis` or `redis_cluster`"
    )]
    Clustered,
    /// The user's function gave no credentials or certificate.
    #[error("{0}")]
    Provider(String),
    #[error("Redis has another master")]
    Moved,
    #[cfg(feature = "sentinel")]
    #[error("no sentinel names the master: {0}")]
    NoMaster(String),
    #[error("Redis rejected the user or password ({0}); correct them in the URL or on the server")]
    Unauthenticated(String),
    #[error(
        "Redis denied a command ({0}); grant the user `resetchannels ~NAMESPACE:* &NAMESPACE:* \
         {COMMANDS}`, and in a cluster `+cluster|slots +asking`"
    )]
    Denied(String),
    #[error("Redis is out of memory; raise `maxmemory` or set an eviction policy")]
    Full(String),
    #[error("Redis does not have the script")]
    NoScript,
    #[error("Redis refused a command: {0}")]
    Refused(String),
    #[error("Redis gave a reply of the wrong shape")]
    Malformed,
}

impl Fault {
    /// Whether the connection is of no more use, though a new one may work at once.
    pub(super) fn is_closed(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Unready(_))
    }

    /// Whether the next session may be there in a moment, and do what this one could not.
    pub(crate) fn is_passing(&self) -> bool {
        self.is_closed() || *self == Self::Moved
    }

    /// Whether the session cannot go on.
    pub(super) fn is_fatal(&self) -> bool {
        self.is_closed()
            || matches!(
                self,
                Self::Moved | Self::Clustered | Self::Unauthenticated(_) | Self::Provider(_)
            )
    }

    pub(super) fn kind(&self) -> FaultKind {
        match self {
            Self::Down | Self::Broken(_) | Self::Moved | Self::Replica | Self::Clustered => {
                FaultKind::Connection
            }
            #[cfg(feature = "sentinel")]
            Self::NoMaster(_) => FaultKind::Connection,
            Self::Timeout => FaultKind::Timeout,
            Self::Busy => FaultKind::Backlog,
            Self::Unauthenticated(_) | Self::Provider(_) => FaultKind::Login,
            Self::Denied(_) => FaultKind::Denied,
            Self::Full(_) => FaultKind::Full,
            Self::Unready(_) | Self::NoScript | Self::Refused(_) | Self::Malformed => {
                FaultKind::Refused
            }
        }
    }

    /// What the server said, if this is a refusal.
    pub(super) fn words(&self) -> Option<&str> {
        match self {
            Self::Unready(words)
            | Self::Unauthenticated(words)
            | Self::Denied(words)
            | Self::Full(words)
            | Self::Refused(words) => Some(words),
            _ => None,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::new(ErrorKind::Unavailable, fault)
    }
}
