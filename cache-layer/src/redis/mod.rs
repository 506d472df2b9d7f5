//! Everything that goes to or comes from Redis.
//!
//! A [`Link`] does its work on a thread of its own. So it starts without a runtime, outlives any,
//! renews leases while the callers' threads are busy, and finishes a command whose caller was
//! cancelled. None of the user's code runs there.
//!
//! | owner | job |
//! |---|---|
//! | [`Client`] | the current session, and what is known of Redis |
//! | `Supervisor` | connects, sends heartbeats, and starts again |
//! | `Subscription` | listens, and proves that messages arrive |
//! | `Confirmations` | has copies that are in use read together, before their deadlines |
//! | `Reads` | reads entries with their versions |
//! | `Leases` | takes, renews and frees leases, and stores under them |
//! | `Invalidations` | delivers invalidations, and replays them to a new master |
//!
//! The last three send through a `Queue`, which does the flow control.

mod budget;
mod client;
mod command;
mod confirmations;
mod cursor;
mod dependencies;
mod fault;
mod filter;
mod handshake;
mod invalidate;
mod invalidations;
mod leases;
mod link;
mod login;
mod queue;
mod reads;
mod roster;
mod server_clock;
mod session;
mod stats;
mod subscription;
mod supervisor;
mod switch;
mod versions;
mod wire;

pub(crate) use self::budget::{Ledger, Master};
pub(crate) use self::client::{Client, Event, Listener, Settings};
pub(crate) use self::confirmations::Unconfirmed;
pub(crate) use self::cursor::{MAX_POSITION, Positions, StoredCursor};
pub(crate) use self::fault::Fault;
pub(crate) use self::filter::{StoredFilter, Upload, Uploaded};
pub(crate) use self::invalidations::Delivery;
pub(crate) use self::leases::{Claim, ClaimCredit, Lease, LeaseHandle, Write};
pub(crate) use self::link::Link;
pub(crate) use self::reads::{EntrySize, Query, Reading};
pub(crate) use self::roster::Report;
pub(crate) use self::session::SubscriptionId;
#[cfg(feature = "redis")]
pub use self::wire::Credentials;
#[cfg(feature = "tls")]
pub use self::wire::Tls;
pub(crate) use self::wire::{Access, Address, Topology};
#[cfg(feature = "redis")]
pub(crate) use self::wire::{Provider, Secrets};
