//! Invalidations for [`cache_layer`] that commit with the write, in PostgreSQL or SQLite.
//!
//! An [`Outbox`] is a table. A transaction, a trigger or any other program inserts into it, and a
//! relay takes each row to every process, whoever dies and whatever Redis loses.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! use cache_layer::{Cache, Invalidation, Store};
//! use cache_sqlx::Outbox;
//!
//! static NAMES: Cache<i64, String> = Cache::new("name");
//!
//! # let pool = sqlx::SqlitePool::connect("sqlite::memory:").await?;
//! let outbox = Outbox::new(pool.clone());
//! outbox.create_table().await?;
//! tokio::spawn(outbox.relay(&Store::current()));
//!
//! let mut transaction = pool.begin().await?;
//! // Write, and then:
//! outbox.push(&mut *transaction, &Invalidation::new().key(&NAMES, &7)).await?;
//! transaction.commit().await?;
//! # Ok(()) }
//! # #[cfg(not(feature = "sqlite"))] fn main() {}
//! ```
//!
//! [`failure`] tells a cached function which of sqlx's errors are the database's fault.
//!
//! The features are `postgres` (13 or later) and `sqlite`. `docs/outbox.md` in the repository has
//! triggers, metrics and limits.

mod backend;
mod commits;
mod failure;
mod outbox;
mod relay;
mod tables;

pub use self::backend::Backend;
pub use self::failure::failure;
pub use self::outbox::Outbox;
