//! One key's state as plain data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Where one key stands. [`Cache::inspect`](crate::Cache::inspect) gives one. It holds no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Its key in Redis, such as `shop:product:88001`.
    pub redis_key: String,
    /// The copy in this process.
    pub local: Option<Held>,
    /// The entry in Redis. Its tags and dependencies are not checked, so it is shown even if one of
    /// them has been invalidated since.
    pub redis: Option<Held>,
    /// The lease of a load in any process.
    pub lease: Option<Lease>,
    /// Whether calls in this process are fetching or loading it now.
    pub is_in_flight: bool,
    /// Why Redis could not be asked. `redis` and `lease` are then unknown.
    pub redis_error: Option<String>,
}

/// What one tier holds for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Held {
    /// It says that there is no such thing.
    pub is_absent: bool,
    /// The `version` that it was written under.
    pub version: u32,
    /// How long ago it was loaded from the origin.
    pub age: Duration,
    /// How much longer it is fresh: zero if it is stale, and `None` for ever.
    pub fresh_for: Option<Duration>,
    /// How much longer it can be served at all, if only as stale. `None` is for ever.
    pub kept_for: Option<Duration>,
}

/// The right of one load to store a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lease {
    /// Random, and new with each load.
    pub token: String,
    /// How long it lasts unless its holder renews it.
    pub left: Duration,
}
