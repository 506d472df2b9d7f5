//! Asks Redis for a lease: after a read has missed, or together with one that is likely to.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join;

use super::{CLAIM, Held, Lease, LeaseHandle, Leases};
use crate::clock::Time;
use crate::format::entry::Stamp;
use crate::format::offset::Moment;
use crate::protocol::lease::Contention;
use crate::redis::command::Reply;
use crate::redis::queue::COMMAND_BYTES;
use crate::redis::session::{Lane, Session};
use crate::redis::versions::Versions;
use crate::redis::{Fault, Query, Reading};

/// How many scripts of early claims each miss pays for. One that finds an entry costs Redis about a
/// tenth of what a load does.
const CREDIT_FOR_MISS: usize = 16;
const MAX_CREDIT: usize = 256;

#[derive(Debug)]
pub(crate) enum Claim {
    Won(Lease),
    Held {
        token: String,
        left: Duration,
    },
    /// The entry was written after it was read.
    Changed,
}

/// How many of one cache's next reads are sent with a claim.
///
/// That saves a miss one round trip, but a claim is a script, and a hit needs none. So a cache
/// claims early only while its reads keep missing.
#[derive(Debug, Default)]
pub(crate) struct ClaimCredit(AtomicUsize);

impl ClaimCredit {
    /// Pays for one early claim, which runs a script for the entry and one for each of its tags.
    pub(crate) fn take(&self, tags: usize) -> bool {
        let pay = |credit: usize| credit.checked_sub(1 + tags);
        self.0.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }

    pub(crate) fn on_miss(&self) {
        self.0.update(Relaxed, Relaxed, |it| {
            (it + CREDIT_FOR_MISS).min(MAX_CREDIT)
        });
    }
}

/// Whoever waits for a claim. If it leaves with no answer, no load will use the lease, and renewing
/// that while the reply is held up would only keep other processes waiting.
struct Caller(Option<LeaseHandle>);

impl Caller {
    fn answered(mut self) {
        self.0 = None;
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        if let Some(LeaseHandle { leases, id }) = &self.0
            && let Some(held) = leases.held.lock().get_mut(id)
        {
            held.overdue_at = Time::LONG_AGO;
        }
    }
}

impl Leases {
    /// Asks for the lease on an entry that was read as `seen`. Versions that are missing are
    /// created in the same round trip, to last beyond `until`.
    pub(crate) fn claim(
        self: &Arc<Self>,
        query: Query<'_>,
        seen: &Reading,
        contention: Contention,
        until: Time,
    ) -> impl Future<Output = Result<Claim, Fault>> + use<> {
        let versions = Versions::new(query.scopes.clone(), seen.versions[..].into());
        self.send_claim(
            query,
            (seen.envelope.stamp.clone(), versions),
            contention,
            until,
        )
    }

    /// Asks for the lease on an entry that has not been read yet, if it has no record. A lease that
    /// is won is of no use until [`Lease::complete`] has given it the read's versions.
    pub(crate) fn claim_early(
        self: &Arc<Self>,
        query: Query<'_>,
        contention: Contention,
        until: Time,
    ) -> impl Future<Output = Result<Claim, Fault>> + use<> {
        let versions = Versions::unread(query.scopes.clone());
        self.send_claim(query, (Stamp::default(), versions), contention, until)
    }

    fn send_claim(
        self: &Arc<Self>,
        query: Query<'_>,
        (found, versions): (Stamp, Versions),
        contention: Contention,
        until: Time,
    ) -> impl Future<Output = Result<Claim, Fault>> + use<> {
        let lease = Lease {
            handle: LeaseHandle {
                leases: self.clone(),
                id: self.client.env().random(),
            },
            path: query.path.clone(),
            token: String::new(),
            found,
            master: 0,
            began_at: query.began_at,
            versions,
        };
        lease.ask(move |lease, session| lease.claim(session, contention, until))
    }
}

impl Lease {
    /// Gives a lease that was claimed early the versions that were read beside it. It takes a round
    /// trip only if one is missing that the claim did not create.
    pub(crate) async fn complete(mut self, seen: &Reading, until: Time) -> Result<Self, Fault> {
        if self.versions.merge(&seen.versions) {
            return Ok(self);
        }
        let create = move |mut lease: Self, session: Arc<Session>| async move {
            let client = &lease.handle.leases.client;
            lease.versions.create(client, &session, until).await?;
            Ok(lease)
        };
        self.ask(create).await
    }

    /// Hands the lease to `step` on the link's thread, on behalf of a [`Caller`].
    fn ask<T, F, S>(self, step: S) -> impl Future<Output = Result<T, Fault>> + use<T, F, S>
    where
        S: FnOnce(Self, Arc<Session>) -> F + Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
        T: Send + 'static,
    {
        let (leases, began_at) = (self.handle.leases.clone(), self.began_at);
        let caller = Caller(Some(self.handle.clone()));
        let answer = (leases.claims).call(COMMAND_BYTES, began_at, |session| step(self, session));
        answer.map(move |answer| answer.inspect(|_| caller.answered()))
    }

    async fn claim(
        mut self,
        session: Arc<Session>,
        contention: Contention,
        until: Time,
    ) -> Result<Claim, Fault> {
        let (leases, id) = (self.handle.leases.clone(), self.handle.id);
        let (client, now) = (&leases.client, leases.client.now());
        (self.token, self.master) = (format!("{id:016x}"), session.master);
        // It is held from before the command is sent, which may run even if it seems to fail.
        let term = {
            let mut all = leases.held.lock();
            let term = leases.pace.lock().term(client.settings.lease, all.len());
            let held = Held {
                path: self.path.clone(),
                token: self.token.clone(),
                renew_at: now + term.renew_after,
                overdue_at: now + client.settings.max_load_time,
            };
            all.insert(id, held);
            term
        };
        let command = (CLAIM.on(&client.names.entry(&self.path)).arg(&self.token))
            .arg(term.length.as_millis())
            .arg(match contention {
                Contention::Wait => "wait",
                Contention::Join => "join",
                Contention::Steal => "steal",
            })
            .bytes(self.found.as_bytes())
            .arg(&client.process);
        let created = self.versions.create(client, &session, until);
        let (reply, ()) = try_join(session.run(Lane::Small, &CLAIM, command), created).await?;

        let items = reply.items();
        let text = |index: usize| items.get(index).and_then(Reply::text);
        let lost = match (text(0), text(1), items.get(2)) {
            (Some("won"), Some(token), Some(Reply::Bytes(found))) => {
                // It is another's token if the lease is shared.
                if let Some(held) = leases.held.lock().get_mut(&id) {
                    token.clone_into(&mut held.token);
                    token.clone_into(&mut self.token);
                }
                self.found = Stamp::of(found);
                // Then no invalidation that came before the load can be dated after its start.
                if let Some(Ok(micros)) = text(3).map(str::parse)
                    && !session.connection(Lane::Small).is_cluster()
                {
                    client.offset.lock().raise(Moment(micros), client.now());
                }
                return Ok(Claim::Won(self));
            }
            (Some("held"), Some(token), Some(Reply::Int(millis))) => Claim::Held {
                token: token.to_owned(),
                left: Duration::from_millis(millis.unsigned_abs()),
            },
            (Some("changed"), ..) => Claim::Changed,
            _ => return Err(Fault::Malformed),
        };
        self.handle.forget();
        self.versions.keep();
        Ok(lost)
    }
}
