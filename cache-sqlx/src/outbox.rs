//! The handle that a program uses.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::relay::Hold;
use cache_layer::{Invalidation, Store};
use sqlx::{Error, Executor, Pool, Result};

use crate::Backend;
use crate::commits::Commits;
use crate::relay::{self, Settings};
use crate::tables::{Tables, is_valid_name};

/// A table of invalidations that commit with the writes they are for. Clones are cheap.
///
/// Besides [`push`](Self::push), a trigger or any other program can insert the JSON of an
/// [`Invalidation`]:
///
/// ```sql
/// INSERT INTO cache_outbox (changes) VALUES ('[{"tag": "user:7"}]')
/// ```
#[derive(Debug)]
pub struct Outbox<DB: Backend> {
    tables: Arc<Tables<DB>>,
    commits: Arc<Commits>,
    settings: Settings,
}

impl<DB: Backend> Outbox<DB> {
    /// The outbox in the table `cache_outbox`. It holds no connection between its queries.
    #[must_use]
    pub fn new(pool: Pool<DB>) -> Self {
        Self {
            tables: Arc::new(Tables::new(pool, "cache_outbox")),
            commits: Arc::default(),
            settings: Settings::DEFAULT,
        }
    }

    /// Uses the table `name` or `schema.name`. As in SQL without quotes, case does not matter.
    ///
    /// # Errors
    ///
    /// Unless each part is 1 to 52 ASCII letters, digits or `_`.
    pub fn table(self, name: &str) -> Result<Self> {
        if !is_valid_name(name) {
            return Err(Error::InvalidArgument(format!(
                "{name:?} cannot name an outbox; give `table` or `schema.table`, each of 1 to 52 \
                 ASCII letters, digits or `_`"
            )));
        }
        Ok(Self {
            tables: Arc::new(Tables::new(self.tables.pool.clone(), name)),
            commits: Arc::default(),
            ..self
        })
    }

    /// How often the relay that has the turn looks for new rows: 125 ms unless set, and 1 ms at
    /// least.
    #[must_use]
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval.max(Duration::from_millis(1));
        self
    }

    /// For how long a delivered row is kept at least: 20 seconds unless set.
    ///
    /// If Redis loses an invalidation within this time, the row is delivered again. If it goes
    /// back further, the store is cleared.
    #[must_use]
    pub fn retention(mut self, time: Duration) -> Self {
        self.settings.retention = time;
        self
    }

    /// Creates the table, and two beside it whose names end in `_state` and `_unreadable`. Every
    /// process may call this as it starts: if they are there, it only reads.
    ///
    /// # Errors
    ///
    /// If the database cannot be reached, or the tables are missing and cannot be created.
    pub async fn create_table(&self) -> Result<()> {
        self.tables.create().await
    }

    /// The SQL of [`create_table`](Self::create_table), for a migration.
    #[must_use]
    pub fn schema(&self) -> String {
        self.tables.schema()
    }

    /// Records `changes` in a transaction. They are delivered if it commits. As for any query of
    /// sqlx, pass the transaction as `&mut *transaction`.
    ///
    /// This process reads the new values from the moment of the commit. For that it
    /// [holds](Hold) the entries until it has seen the transaction end, a few
    /// milliseconds later. Meanwhile they are not cached here, so push just before the commit.
    ///
    /// # Errors
    ///
    /// If the insert fails, or `Encode` with the mistake that was made in building `changes`.
    pub fn push<'a, 'c: 'a>(
        &'a self,
        transaction: impl Executor<'c, Database = DB> + 'a,
        changes: &'a Invalidation,
    ) -> impl Future<Output = Result<()>> + Send + 'a {
        let json = serde_json::to_string(changes).map_err(|error| Error::Encode(error.into()));
        let inserted = json.map(|json| self.tables.insert(transaction, json));
        async move {
            let ticket = inserted?.await?;
            self.commits
                .await_end(&self.tables, ticket, Hold::new(changes));
            Ok(())
        }
    }

    /// Delivers rows to `store`, until the future is dropped or the pool is closed. Spawn it in
    /// every process.
    ///
    /// With Redis, one relay delivers for all, and another takes over within three seconds if that
    /// one dies or freezes. Without Redis, each relay reads every row for its own process. Errors
    /// are logged, counted and tried again.
    pub fn relay(&self, store: &Store) -> impl Future<Output = ()> + Send + use<DB> {
        relay::run(self.tables.clone(), store.clone(), self.settings)
    }
}

impl<DB: Backend> Clone for Outbox<DB> {
    fn clone(&self) -> Self {
        Self {
            tables: self.tables.clone(),
            commits: self.commits.clone(),
            settings: self.settings,
        }
    }
}
