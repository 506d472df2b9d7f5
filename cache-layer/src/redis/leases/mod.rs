//! The right to store one entry: taken before a load, renewed during it, and spent after it.

mod claim;

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join3};
use parking_lot::Mutex;

pub(crate) use self::claim::{Claim, ClaimCredit};
use super::command::{Command, Reply, Script, millis_until};
use super::invalidations::Invalidations;
use super::queue::{Calls, Kind, MAX_SMALL};
use super::session::{Lane, Session};
use super::versions::{self, Versions};
use super::{Client, Fault, filter};
use crate::clock::Time;
use crate::format::entry::{Record, Stamp};
use crate::format::message::{Message, Release, Target};
use crate::format::version::Version;
use crate::key::Path;
use crate::protocol::invalidations::Change;
use crate::protocol::lease::RenewalPace;

macro_rules! entry_script {
    ($file:literal) => {
        Script::new(concat!(
            include_str!("../lua/clock.lua"),
            include_str!("../lua/entry.lua"),
            include_str!($file)
        ))
    };
}

static CLAIM: Script = entry_script!("../lua/claim.lua");
static RENEW: Script = entry_script!("../lua/renew.lua");
static RELEASE: Script = entry_script!("../lua/release.lua");
static STORE: Script = entry_script!("../lua/store.lua");

/// Why an entry is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Write {
    /// A miss was loaded. Only those who wait are told.
    Fill(Release),
    /// As `Fill`, but it is not worth Redis's memory unless someone waits.
    Spare(Release),
    /// The origin has changed, and every process must drop its copy.
    Replace { settling: Duration },
}

#[derive(Debug)]
pub(crate) struct Leases {
    client: Arc<Client>,
    invalidations: Arc<Invalidations>,
    claims: Calls,
    /// Small stores, and releases.
    pub(super) commits: Calls,
    transfers: Arc<Calls>,
    control: Arc<Calls>,
    /// One for each load in progress.
    held: Mutex<BTreeMap<u64, Held>>,
    pace: Mutex<RenewalPace>,
}

#[derive(Debug)]
struct Held {
    path: Path,
    token: String,
    renew_at: Time,
    /// From then on it is left to run out.
    overdue_at: Time,
}

/// A lease. Dropping it frees it.
#[derive(Debug)]
pub(crate) struct Lease {
    handle: LeaseHandle,
    path: Path,
    token: String,
    /// The record that was there when the lease was taken.
    found: Stamp,
    master: u64,
    began_at: Time,
    versions: Versions,
}

/// Lets whoever fences a load free its lease without waiting for the load.
#[derive(Clone, Debug)]
pub(crate) struct LeaseHandle {
    leases: Arc<Leases>,
    id: u64,
}

impl Leases {
    pub(super) fn start(
        client: &Arc<Client>,
        invalidations: &Arc<Invalidations>,
        control: &Arc<Calls>,
        transfers: &Arc<Calls>,
    ) -> Arc<Self> {
        let leases = Arc::new(Self {
            client: client.clone(),
            invalidations: invalidations.clone(),
            claims: Calls::start(client, Lane::Small, Kind::Question),
            commits: Calls::start(client, Lane::Small, Kind::Change),
            transfers: transfers.clone(),
            control: control.clone(),
            held: Mutex::default(),
            pace: Mutex::default(),
        });
        client.spawn(leases.clone().keep_renewing());
        leases
    }

    /// Frees every lease, and waits for those that were being freed already.
    pub(super) async fn release_all(&self) {
        let held = std::mem::take(&mut *self.held.lock());
        (held.values()).for_each(|held| self.release(held, Release::Free));
        // The queue is in order, so this is answered last.
        if let Some(Ok(_)) = self.client.session() {
            let ping = |session: Arc<Session>| async move {
                session.watch(session.connection(Lane::Small).ping()).await
            };
            drop(self.commits.call(0, self.client.now(), ping).await);
        }
    }

    async fn keep_renewing(self: Arc<Self>) {
        let client = &self.client;
        loop {
            let (mut renewals, now) = (Vec::new(), client.now());
            let period = client.sleep(client.settings.lease / 4);
            {
                let mut all = self.held.lock();
                let term = self.pace.lock().term(client.settings.lease, all.len());
                for held in all.values_mut() {
                    if (held.renew_at..held.overdue_at).contains(&now) {
                        let due_at = replace(&mut held.renew_at, now + term.renew_after);
                        let entry = RENEW.on(&client.names.entry(&held.path));
                        let command = entry.arg(&held.token).arg(term.length.as_millis());
                        renewals.push((due_at, command));
                    }
                }
            }
            // A round can take long, so those that have waited longest go first.
            renewals.sort_by_key(|(due_at, _)| *due_at);
            let sent = renewals
                .into_iter()
                .map(|(_, it)| self.control.run(&RENEW, it));
            join_all(sent).await;
            let held = self.held.lock().len();
            self.pace.lock().on_round(client.now().since(now), held);
            period.await;
        }
    }

    fn release(&self, held: &Held, release: Release) {
        let message = Message::Released(held.path.clone(), release);
        let command = self.ending(&RELEASE, &held.path, &held.token, &message);
        drop(self.commits.run(&RELEASE, command));
    }

    /// The arguments that the scripts which end a lease have in common.
    fn ending(&self, script: &Script, path: &Path, token: &str, message: &Message) -> Command {
        let Client { names, process, .. } = &*self.client;
        (script.on(&names.entry(path)).arg(token))
            .arg(names.events())
            .arg(names.inbox())
            .arg(message.encode(process))
    }
}

impl Lease {
    pub(crate) fn handle(&self) -> &LeaseHandle {
        &self.handle
    }

    /// The versions that were in force before the load began.
    pub(crate) fn versions(&self) -> &[Version] {
        self.versions.all()
    }

    /// Writes `record` with its stamp, or deletes the entry, and says whether the lease was still
    /// good.
    pub(crate) fn store(
        mut self,
        record: Option<(Record, u64)>,
        write: Write,
    ) -> impl Future<Output = Result<bool, Fault>> {
        let (leases, path) = (self.handle.leases.clone(), self.path.clone());
        let (now, offset) = (leases.client.now(), leases.client.offset());
        let keep_until = record
            .as_ref()
            .map_or(Time::LONG_AGO, |(it, _)| it.lifetime.keep_until);
        let (purpose, message, needed_until) = match write {
            Write::Fill(release) => ("fill", Message::Released(path, release), keep_until),
            // An entry that is only for those who wait is not worth keeping a tag for.
            Write::Spare(release) => ("spare", Message::Released(path, release), Time::LONG_AGO),
            Write::Replace { .. } => (
                "replace",
                Message::Invalidated(Target::Key(path)),
                keep_until,
            ),
        };
        if needed_until != Time::LONG_AGO {
            self.versions.keep();
        }
        let bytes = record.map_or_else(Vec::new, |(record, stamp)| record.encode(stamp, offset));
        let queue = match bytes.len() {
            ..=MAX_SMALL => &leases.commits,
            _ => &*leases.transfers,
        };
        let command = (leases
            .ending(&STORE, &self.path, &self.token, &message)
            .bytes(bytes))
        .arg(millis_until(keep_until, now))
        .arg(purpose)
        .bytes(self.found.as_bytes());

        let lane = queue.lane;
        queue.call(command.len(), self.began_at, move |session| async move {
            // A new master may have the token, and lack the invalidation that deleted it.
            if session.master != self.master {
                return Err(Fault::Down);
            }
            let leases = &self.handle.leases;
            let extended = (self.versions).extend(&leases.client, &session, lane, needed_until);
            let added = async {
                match write {
                    Write::Replace { .. } => {
                        filter::add(&leases.client, &session, lane, &self.path).await
                    }
                    _ => Ok(()),
                }
            };
            let ((), reply, ()) =
                try_join3(added, session.run(lane, &STORE, command), extended).await?;
            self.handle.forget();
            if let Write::Replace { settling } = write {
                let target = Target::Key(self.path.clone());
                (leases.invalidations.announce(&session, lane, &target)).await?;
                leases.invalidations.remember(Change { target, settling });
            }
            Ok(reply == Reply::Int(1))
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.handle.release(Release::Free);
        let leases = &self.handle.leases;
        for command in self.versions.abandon(&leases.client) {
            drop(leases.commits.run(&versions::ABANDON, command));
        }
    }
}

impl LeaseHandle {
    /// Frees the lease in the background. Only the first call does anything.
    pub(crate) fn release(&self, release: Release) {
        if let Some(held) = self.forget() {
            self.leases.release(&held, release);
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.leases.held.lock().contains_key(&self.id)
    }

    fn forget(&self) -> Option<Held> {
        self.leases.held.lock().remove(&self.id)
    }
}
