//! The shop's SQLite database behind a socket, so that all processes share one database and its
//! load is measured in one place.

mod pool;
mod server;

use cache_layer_examples::shop::db::Product;

pub(crate) use self::pool::{CONNECTIONS, Pool};
pub(crate) use self::server::{Database, Health, Log, Speed};

/// What the database sends back for an id.
type Reply = Result<Option<Product>, String>;
