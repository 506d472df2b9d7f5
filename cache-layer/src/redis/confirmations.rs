//! Reads the entries of the copies that a [`Gathering`] has, and says which are unchanged.

use std::num::NonZeroU32;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::reads::Reads;
use super::{Client, EntrySize, Event, Query, Reading};
use crate::clock::Time;
use crate::format::message::Target;
use crate::format::version::Version;
use crate::key::Path;
use crate::local::Extension;
use crate::protocol::confirmation::Gathering;

/// A copy that is to be confirmed.
#[derive(Debug)]
pub(crate) struct Unconfirmed {
    pub(crate) path: Path,
    pub(crate) scopes: Arc<[Target]>,
    pub(crate) size: Arc<EntrySize>,
    pub(crate) epoch: NonZeroU32,
    pub(crate) extension: Extension,
}

impl Unconfirmed {
    fn is_confirmed_by(&self, reading: &Reading) -> bool {
        let current = reading.versions.iter().map(Version::id);
        reading.epoch == Some(self.epoch)
            && reading.envelope.has_stamp(Some(self.extension.stamp))
            && (reading.envelope.record.as_ref())
                .is_some_and(|record| record.versions.iter().copied().map(Some).eq(current))
    }
}

#[derive(Debug)]
pub(crate) struct Confirmations {
    client: Arc<Client>,
    gathering: Mutex<Gathering<Unconfirmed>>,
    is_sooner: Notify,
}

impl Confirmations {
    pub(super) fn start(client: &Arc<Client>, reads: &Arc<Reads>) -> Arc<Self> {
        let confirmations = Arc::new(Self {
            client: client.clone(),
            gathering: Mutex::new(Gathering::new()),
            is_sooner: Notify::new(),
        });
        client.spawn(confirmations.clone().run(reads.clone()));
        confirmations
    }

    pub(crate) fn push(&self, copy: Unconfirmed) {
        let (confirm_by, now) = (copy.extension.term.confirm_by, self.client.now());
        if self.gathering.lock().push(copy, confirm_by, now) {
            self.is_sooner.notify_one();
        }
    }

    async fn run(self: Arc<Self>, reads: Arc<Reads>) {
        let client = &self.client;
        loop {
            let (sooner, now) = (self.is_sooner.notified(), client.now());
            let next = self.gathering.lock().poll(now);
            match next {
                // They are all queued before the first is sent, and so share a command.
                Ok(round) => {
                    drop(join_all(round.into_iter().map(|it| self.confirm(&reads, it))).await)
                }
                Err(Time::NEVER) => sooner.await,
                Err(send_at) => drop(client.within(send_at.since(now), sooner).await),
            }
        }
    }

    async fn confirm(&self, reads: &Reads, copy: Unconfirmed) {
        let query = Query {
            path: &copy.path,
            scopes: &copy.scopes,
            size: &copy.size,
            has_copy: true,
            began_at: self.client.now(),
        };
        if (reads.read(query).await).is_ok_and(|reading| copy.is_confirmed_by(&reading)) {
            (self.client).emit(Event::Confirmed(copy.path, copy.extension));
        }
    }
}
