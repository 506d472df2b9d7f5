//! What differs between the databases.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::pin::Pin;

use sqlx::{Database, Executor, Pool};

/// A database that can hold an [`Outbox`](crate::Outbox): `sqlx::Postgres` with the feature
/// `postgres`, and `sqlx::Sqlite` with `sqlite`.
///
/// It is sealed. For another database, build a relay on [`cache_layer::relay`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold an outbox",
    note = "cache-sqlx supports `Postgres` with its feature `postgres`, and `Sqlite` with `sqlite`"
)]
pub trait Backend: Dialect {}

#[cfg(feature = "postgres")]
impl Backend for sqlx::Postgres {}

#[cfg(feature = "sqlite")]
impl Backend for sqlx::Sqlite {}

pub(crate) type Reply<'a, T> = Pin<Box<dyn Future<Output = sqlx::Result<T>> + Send + 'a>>;

/// Only this crate can name it. The names of tables come quoted.
#[allow(unreachable_pub, reason = "it seals `Backend`")]
pub trait Dialect: Database {
    /// The definition of an id that is never used twice.
    const ID: &str;
    /// The type of a time.
    const TIME: &str;
    const NOW: &str;
    /// Random text.
    const TOKEN: &str;
    /// Tells this database from a copy of it.
    const DATABASE: &str;
    /// The column `changes`, for [`Dialect::changes`].
    const CHANGES: &str;

    /// The milliseconds since `time`.
    fn age(time: &str) -> String;

    /// An expression for a text that is given in hex.
    fn unhex(hex: &str) -> String;

    /// What lets many processes run the statements that follow it, which create tables.
    fn before_creating() -> &'static str;

    /// What makes the statements that follow it wait for those of other relays.
    fn before_changing(state: &str) -> String;

    /// For those of some tickets whose transactions have ended, each with 1 if it committed.
    /// `tickets` is a table of them. Unless `is_thorough`, it may leave out rollbacks.
    fn outcomes(rows: &str, state: &str, tickets: &str, is_thorough: bool) -> String;

    /// Inserts a row, and gives a ticket by which to ask how its transaction has ended.
    fn insert<'a, 'c: 'a>(
        executor: impl Executor<'c, Database = Self> + 'a,
        rows: &str,
        changes: String,
    ) -> Reply<'a, i64>;

    /// Sends statements in one message and prepares none. So a pooler may give them any
    /// connection, and PostgreSQL ends their transaction even if this process freezes.
    fn run(pool: &Pool<Self>, sql: String) -> Reply<'_, Vec<Self::Row>>;

    fn number(row: &Self::Row, column: usize) -> sqlx::Result<Option<i64>>;

    fn text(row: &Self::Row, column: usize) -> sqlx::Result<Option<&[u8]>>;

    /// A row's JSON, which need not be valid UTF-8.
    fn changes(row: &Self::Row, column: usize) -> sqlx::Result<Option<Vec<u8>>>;
}
