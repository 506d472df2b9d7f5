//! Which errors are the database's fault.

use std::borrow::Borrow;
use std::error::Error;
use std::ops::Deref;
use std::sync::Arc;

use sqlx::error::DatabaseError;

/// Whether an error says that the database is in trouble, for the `failure` of `#[cached]`.
///
/// Only such errors should open a breaker. If every error counted, a few requests with a NUL byte
/// or a negative offset would shut everybody out.
///
/// | counts | does not count |
/// |---|---|
/// | no connection, a broken one, a failed login, a pool that times out | input that the database rejects, a violated constraint, `RowNotFound` |
/// | a statement or lock timeout, a busy SQLite | a deadlock or a serialisation failure |
/// | shutting down, read-only, out of disk, memory or connections, corruption | a mistake in the query, a missing table or privilege, a row that does not decode |
/// | a pooler that cannot reach the database | an internal error that ends only the statement, which input can provoke |
///
/// It takes a [`sqlx::Error`], or an `anyhow::Error` or a boxed error with one among its causes.
/// One with no such cause does not count. `#[error(transparent)]` hides it, so for an error type of
/// your own, match on it and pass the `sqlx::Error` inside.
///
/// ```
/// assert!(cache_sqlx::failure(&sqlx::Error::PoolTimedOut));
/// assert!(!cache_sqlx::failure(&anyhow::Error::from(sqlx::Error::RowNotFound)));
/// ```
pub fn failure<Kind>(error: &impl QueryError<Kind>) -> bool {
    error.is_failure()
}

/// An error that [`failure`] can judge. `Kind` only keeps the implementations apart.
#[allow(unreachable_pub, reason = "only this crate may implement it")]
#[diagnostic::on_unimplemented(
    message = "`failure` cannot find a `sqlx::Error` in `{Self}`",
    note = "pass the `sqlx::Error` or `anyhow::Error` inside it, as in `failure = |error: &AppError| cache_sqlx::failure(&error.0)`"
)]
pub trait QueryError<Kind> {
    fn is_failure(&self) -> bool;
}

impl<E: Borrow<sqlx::Error>> QueryError<sqlx::Error> for E {
    fn is_failure(&self) -> bool {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
        match self.borrow() {
            Database(error) => is_trouble(&**error),
            Io(_) | Tls(_) | PoolTimedOut | PoolClosed | WorkerCrashed => true,
            // As from a server that cannot start a session. Too many arguments give `Protocol` too.
            Protocol(message) => message.contains("SSLRequest"),
            _ => false,
        }
    }
}

impl<E: Deref<Target = dyn Error + Send + Sync>> QueryError<Box<dyn Error + Send + Sync>> for E {
    fn is_failure(&self) -> bool {
        is_caused_by_failure(&**self)
    }
}

impl<E: Deref<Target = dyn Error>> QueryError<Box<dyn Error>> for E {
    fn is_failure(&self) -> bool {
        is_caused_by_failure(&**self)
    }
}

fn is_caused_by_failure(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source())
        .find_map(|error| {
            // An `Arc` does not give its content as its source.
            let shared = || error.downcast_ref::<Arc<sqlx::Error>>().map(Arc::as_ref);
            error.downcast_ref::<sqlx::Error>().or_else(shared)
        })
        .is_some_and(failure)
}

/// The server gives these two codes for some search texts, geometries and lists of arguments. Poolers
/// give them for an outage, and name no routine.
#[cfg(feature = "postgres")]
fn ends_only_the_statement(error: &sqlx::postgres::PgDatabaseError) -> bool {
    matches!(error.code(), "XX000" | "08P01")
        && error.severity() == sqlx::postgres::PgSeverity::Error
        && error.routine().is_some()
}

fn is_trouble(error: &dyn DatabaseError) -> bool {
    #[cfg(feature = "postgres")]
    if (error.try_downcast_ref()).is_some_and(ends_only_the_statement) {
        return false;
    }
    let code = error.code().unwrap_or_default();
    if code.len() == 5 {
        // A SQLSTATE: connection, login, no such database, resources, operator intervention (with
        // timeouts), system, configuration, internal; read-only, idle too long, lock timeout.
        let trouble = [
            "08", "28", "3D", "53", "57", "58", "F0", "XX", "25006", "25P03", "25P04", "55P03",
        ];
        return trouble.iter().any(|prefix| code.starts_with(prefix));
    }
    // SQLite's primary code: INTERNAL, PERM, BUSY, LOCKED, NOMEM, READONLY, INTERRUPT, IOERR,
    // CORRUPT, FULL, CANTOPEN, PROTOCOL, NOTADB.
    (code.parse::<u32>()).is_ok_and(|code| matches!(code & 0xff, 2 | 3 | 5..=11 | 13..=15 | 26))
}
