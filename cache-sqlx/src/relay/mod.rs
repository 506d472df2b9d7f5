//! Carries out the steps of a [`Machine`].

mod machine;
mod report;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use cache_layer::Store;
use cache_layer::relay::{Cursor, Hold, reset};
use tokio::time::{Instant, sleep};

pub(crate) use self::machine::Settings;
use self::machine::{CHECK, Checked, FIRST_RETRY, MAX_RETRY, Machine, Outcome, Step};
use self::report::Report;
use self::rows::Parsed;
use crate::Backend;
use crate::tables::Tables;

pub(crate) async fn run<DB: Backend>(tables: Arc<Tables<DB>>, store: Store, settings: Settings) {
    let mut report = Report::new(store.snapshot().namespace, &tables.name);
    let relay = async {
        loop {
            let (token, database) = identify(&tables, &mut report).await;
            let name = format!("{token}.{database}");
            let relay = Relay {
                tables: &tables,
                store: &store,
                cursor: Cursor::new(&store, &name),
                report: &mut report,
                token,
            };
            relay.run(settings, &name).await;
        }
    };
    tokio::select! {
        biased;
        () = tables.pool.close_event() => {}
        () = store.scope(relay) => {}
    }
}

async fn identify<DB: Backend>(tables: &Tables<DB>, report: &mut Report) -> (String, String) {
    let mut pause = FIRST_RETRY;
    loop {
        match tables.identify().await {
            Ok(identity) => return identity,
            Err(error) => report.failed(&format!("{error}; has `create_table` been called?")),
        }
        sleep(pause).await;
        pause = (pause * 2).min(MAX_RETRY);
    }
}

struct Relay<'a, DB: Backend> {
    tables: &'a Tables<DB>,
    store: &'a Store,
    cursor: Option<Cursor>,
    report: &'a mut Report,
    token: String,
}

enum Fault {
    Redis(cache_layer::Error),
    Database(sqlx::Error),
    /// The tables have been made anew, and the position is not in these.
    Replaced,
}

impl<DB: Backend> Relay<'_, DB> {
    /// Runs until it needs another cursor.
    async fn run(mut self, settings: Settings, name: &str) {
        let (mut machine, began) = (
            Machine::new(settings, self.cursor.is_some()),
            Instant::now(),
        );
        // The process's own store can be given a Redis at any time.
        while self.cursor.is_some() || Cursor::new(self.store, name).is_none() {
            let step = machine.next(began.elapsed());
            let outcome = match self.take(step, &machine, began).await {
                Ok(outcome) => outcome,
                Err(Fault::Replaced) => return,
                Err(Fault::Redis(error)) => {
                    // The store says why it cannot connect.
                    if self.store.health().is_ok() {
                        self.report.failed(&error);
                    }
                    Outcome::RedisFailed
                }
                Err(Fault::Database(error)) => {
                    self.report.failed(&error);
                    Outcome::DatabaseFailed
                }
            };
            machine.on(step, outcome, began.elapsed());
            if machine.is_standing_by() {
                self.report.backlog(0, Duration::ZERO);
            }
        }
    }

    async fn take(
        &mut self,
        step: Step,
        machine: &Machine,
        began: Instant,
    ) -> Result<Outcome, Fault> {
        match step {
            Step::Check { wants_turn } => return self.check(wants_turn).await,
            Step::Poll { after_id } => {
                let polled = self.tables.poll(after_id, machine.position()).await?;
                if polled.token != self.token {
                    return Err(Fault::Replaced);
                }
                self.report.backlog(polled.backlog, polled.lag);
                return Ok(Outcome::Polled(polled.state));
            }
            Step::Deliver { after, up_to } | Step::CatchUp { after, up_to } => {
                let rows = self.tables.read(after, up_to).await?;
                let parsed = Parsed::new(after, &rows);
                let last = after + parsed.rows;
                if parsed.rows == 0 {
                    return Ok(Outcome::Missing(
                        rows.first().map_or(up_to, |row| row.seq - 1),
                    ));
                }
                match step {
                    Step::Deliver { .. } => self.deliver(after, parsed).await?,
                    _ => catch_up(parsed),
                }
                return Ok(Outcome::Applied(last));
            }
            Step::Number { from_id } => self.tables.number(from_id).await?,
            Step::Reset { .. } => {
                reset(self.store).await?;
                (self.report).cleared("it lacks rows that are gone, or its database has gone back");
            }
            Step::Advance { to } => self.advance(to).await?,
            Step::Retain { horizon } => self.tables.retain(horizon).await?,
            Step::Remove { after, up_to } => self.tables.remove(after, up_to).await?,
            Step::Skip { to } => self.tables.remove(0, to).await?,
            Step::Sleep { until } => sleep(until.saturating_sub(began.elapsed())).await,
        }
        Ok(Outcome::Done)
    }

    async fn check(&mut self, wants_turn: bool) -> Result<Outcome, Fault> {
        let Some(cursor) = &mut self.cursor else {
            return Ok(Outcome::Done);
        };
        let progress = cursor.check(wants_turn).await?;
        Ok(Outcome::Checked(Checked {
            has_turn: progress.has_turn,
            position: progress.position,
            is_complete: progress.is_complete,
            unrecorded_for: progress.unrecorded_for,
            has_resubscribed: progress.has_resubscribed,
            hears_messages: progress.hears_messages,
        }))
    }

    async fn deliver(&mut self, after: u64, parsed: Parsed) -> Result<(), Fault> {
        let mut renewed_at = Instant::now();
        for part in parsed.parts {
            match &self.cursor {
                Some(cursor) => cursor.apply(part).await?,
                None => part.apply().await?,
            }
            // A long row can outlast a turn.
            if renewed_at.elapsed() >= CHECK {
                self.advance(after).await?;
                renewed_at = Instant::now();
            }
        }
        if parsed.has_oversized {
            reset(self.store).await?;
            self.report.cleared("a row is over 16 MiB");
        }
        if !parsed.unreadable.is_empty() {
            self.tables.set_aside(&parsed.unreadable).await?;
            self.report.unreadable(&parsed.unreadable);
        }
        self.report
            .delivered(parsed.rows - parsed.unreadable.len() as u64);
        Ok(())
    }

    async fn advance(&mut self, to: u64) -> Result<(), cache_layer::Error> {
        match &mut self.cursor {
            Some(cursor) => cursor.advance(to).await,
            None => Ok(()),
        }
    }
}

/// A hold that ends at once drops entries in this process alone.
fn catch_up(parsed: Parsed) {
    let everything = parsed.has_oversized.then(rows::everything);
    for part in parsed.parts.into_iter().chain(everything) {
        drop(Hold::new(&part));
    }
}

impl From<cache_layer::Error> for Fault {
    fn from(error: cache_layer::Error) -> Self {
        Self::Redis(error)
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}
