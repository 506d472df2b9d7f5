//! A database of versioned rows, as one process sees it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cache_layer::{Guard, Rate, Rejected};
use cache_layer_checker::{Nanos, Process, RowId, Span, What};
use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Fleet;
use super::plan::MAX_LOAD_TIME;
use super::tables::{GUARD, Table};

/// Longer than any lease, so that the lease must be renewed.
const REPORT_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) id: RowId,
    pub(super) version: u32,
    /// For an article, when its load began, which no other load shares.
    pub(super) loaded: Nanos,
    padding: Arc<str>,
}

#[derive(Clone, Debug)]
pub(super) enum Failure {
    Origin(Process, Nanos),
    Refused,
}

impl From<Rejected> for Failure {
    fn from(_: Rejected) -> Self {
        Self::Refused
    }
}

#[derive(Clone)]
pub(super) struct Db {
    pub(super) process: Process,
    pub(super) fleet: Arc<Fleet>,
    pub(super) guard: Guard,
    rng: Arc<Mutex<Rng>>,
    /// For each article, the load whose result this process was last given.
    copies: Arc<Mutex<BTreeMap<RowId, Nanos>>>,
}

impl Db {
    pub(super) fn connect(fleet: Arc<Fleet>, process: Process) -> Self {
        let guard = Guard::builder("prices")
            .max_concurrent(GUARD.max_concurrent as _)
            .rate_limit(Rate::per_second(GUARD.per_second).burst(GUARD.burst))
            .max_wait(Duration::from_millis(20));
        Self {
            process,
            guard: guard.build().expect("valid limits"),
            rng: Arc::new(Mutex::new(fleet.world.rng())),
            copies: Arc::default(),
            fleet,
        }
    }

    pub(super) fn below(&self, bound: u16) -> u16 {
        self.rng.lock().u16(..bound)
    }

    pub(super) fn now(&self) -> Nanos {
        self.fleet.history.now()
    }

    pub(super) fn record(&self, began: Nanos, what: What) {
        (self.fleet.history).record(self.process, Span(began, self.now()), what);
    }

    /// Records a call into the library, with what it found or did for each of its rows.
    pub(super) fn record_call(&self, began: Nanos, rows: impl IntoIterator<Item = What>) {
        (self.fleet.history).record_call(self.process, Span(began, self.now()), rows);
    }

    pub(super) fn version(&self, row: RowId) -> u32 {
        self.fleet.versions.lock().get(&row).copied().unwrap_or(0)
    }

    /// Changes the row, and returns its new version.
    pub(super) fn commit(&self, row: RowId) -> u32 {
        let mut versions = self.fleet.versions.lock();
        let version = versions.entry(row).or_default();
        *version += 1;
        *version
    }

    pub(super) fn row(&self, id: RowId) -> Row {
        let (loaded, padding) = match Table::Articles.rows().contains(&id) {
            true => (self.now(), &self.fleet.article_padding),
            false => (0, &self.fleet.row_padding),
        };
        Row {
            id,
            version: self.version(id),
            loaded,
            padding: padding.clone(),
        }
    }

    pub(super) async fn load(&self, row: RowId) -> Row {
        self.query(&[row], false).await.remove(0)
    }

    /// Fails one time in ten.
    pub(super) async fn try_load(&self, row: RowId) -> Result<Row, Failure> {
        let fails = self.below(10) == 0;
        let row = self.query(&[row], fails).await.remove(0);
        match fails {
            true => Err(Failure::Origin(self.process, self.now())),
            false => Ok(row),
        }
    }

    /// Reads first and answers later, which leaves time for a write to overtake it.
    pub(super) async fn query(&self, rows: &[RowId], fails: bool) -> Vec<Row> {
        let _query = Query {
            db: self,
            rows,
            began: self.now(),
            fails,
            is_audit: cache_layer::__simulation::is_audit(),
        };
        let found = rows.iter().map(|&row| self.row(row)).collect();
        let millis = MAX_LOAD_TIME.as_millis() as u16;
        sleep(match self.below(4) {
            _ if Table::Reports.rows().contains(&rows[0]) => REPORT_TIME,
            0 => Duration::from_millis(self.below(millis).into()),
            _ => Duration::from_millis(self.below(millis / 10).into()),
        })
        .await;
        found
    }

    pub(super) fn note_copy(&self, row: &Row) {
        self.copies.lock().insert(row.id, row.loaded);
    }

    /// Records a load that is about to begin, if this process's copy is the one at `key` in Redis.
    pub(super) fn note_reload(&self, row: RowId, key: &str) {
        let Some(loaded) = self.copies.lock().get(&row).copied() else {
            return;
        };
        // MessagePack writes the time big-endian, after the lease and the header.
        let mark = &loaded.to_be_bytes()[4..];
        let entry = self.fleet.world.redis.get(key).unwrap_or_default();
        if entry.windows(mark.len()).take(1500).any(|at| at == mark) {
            self.record(self.now(), What::Reload(row, loaded));
        }
    }
}

/// Records its loads however it ends.
struct Query<'a> {
    db: &'a Db,
    rows: &'a [RowId],
    began: Nanos,
    fails: bool,
    is_audit: bool,
}

impl Drop for Query<'_> {
    fn drop(&mut self) {
        for &row in self.rows {
            let what = match self.is_audit {
                true => What::Audit(row),
                false => What::Load(row, self.fails),
            };
            self.db.record(self.began, what);
        }
    }
}
