//! A leader that has found no entry gets the lease, or waits for the process that has it.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join, lazy};
use tokio::sync::futures::Notified;

use super::Value;
use super::load::LeaseState;
use super::member::{Member, Role};
use super::remote::Remote;
use crate::clock::Time;
use crate::key::Key;
use crate::protocol::flight::{Setback, Wait};
use crate::protocol::freshness::{Freshness, Lifetime};
use crate::protocol::lease::{Contention, LeaseWait, Remains};
use crate::redis::{Claim, Fault, Link, Query, Reading};
use crate::stats::Counter;

/// A new version is made to last at most this long at first. A store extends it as needed.
const FIRST_VERSION_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// A claim that was sent with a read. Dropping it frees any lease that it wins.
type EarlyClaim = BoxFuture<'static, Result<Claim, Fault>>;

/// A read that has found no entry that will do.
pub(super) struct Miss<'a> {
    pub(super) query: Query<'a>,
    pub(super) reading: &'a Reading,
    pub(super) asked_at: Time,
    pub(super) early: Option<EarlyClaim>,
}

impl<K: Key, V: Value> Member<K, V> {
    /// Gives the claim unanswered, since a read that finds the entry has no need of it.
    pub(super) async fn read_and_claim(
        &self,
        link: &Link,
        query: Query<'_>,
        wait: &Wait,
    ) -> Result<(Reading, Option<EarlyClaim>), Fault> {
        let (contention, until) = (self.contention(wait), self.version_end());
        // The read is queued first, so that a hit does not wait for the script.
        let claim = lazy(|_| link.leases.claim_early(query, contention, until).boxed());
        let (reading, claim) = join(link.reads.read(query), claim).await;
        Ok((reading?, Some(claim)))
    }

    /// Gives `None` when it is time to read again. `released` dates from before the last read.
    pub(super) async fn acquire_lease(
        &self,
        link: &Link,
        miss: Miss<'_>,
        (lease, wait): (&mut LeaseWait, &Wait),
        released: Notified<'_>,
    ) -> Result<Option<Remote<V>>, Fault> {
        let (request, envelope) = (&*self.request, &miss.reading.envelope);
        let timeout = link.client.settings.timeout;
        (self.flight).on_redis_wait(request.now().since(miss.asked_at), timeout);
        if self.is_closed() {
            return Ok(Some(Remote::Closed));
        }
        let remains = self.remains(miss.reading, miss.asked_at);
        if lease.is_too_late(envelope.lease(), remains, request.now()) {
            return Err(Fault::Busy);
        }
        let contention = self.contention(wait);
        if lease.on_miss(envelope.lease(), contention, request.now()) {
            match self.claim(link, miss, contention).await? {
                Claim::Won(_) if self.is_closed() => return Ok(Some(Remote::Closed)),
                Claim::Won(lease) => {
                    let record = envelope.record.as_ref();
                    let invalidated_at = record.map_or(Time::LONG_AGO, |it| it.invalidated_at);
                    let lease = LeaseState::Held(Box::new(lease), invalidated_at);
                    return Ok(Some(Remote::Load(lease)));
                }
                Claim::Held { token, left } => lease.on_held(token, left, request.now()),
                Claim::Changed if lease.on_changed(timeout, request.now()) => return Ok(None),
                Claim::Changed => return Err(Fault::Busy),
            }
        }
        if !wait.is_allowed {
            return Ok(Some(Remote::Blocked));
        }

        let now = request.now();
        let copy = self.copy(Freshness::Fallback);
        let soft_deadline = copy.map_or(Time::NEVER, |_| wait.soft_deadline);
        let next_read = lease.next_read(link.client.subscription().is_some(), now);
        let pause = next_read.min(soft_deadline).since(now);
        drop(link.client.within(pause, released).await);
        let stale = (request.now() >= soft_deadline).then(|| self.stale(Counter::StaleOnTimeout));
        Ok(stale.flatten().map(Remote::Stale))
    }

    /// Asks for the lease, unless the claim that went with the read has settled that.
    async fn claim(
        &self,
        link: &Link,
        miss: Miss<'_>,
        contention: Contention,
    ) -> Result<Claim, Fault> {
        let until = self.version_end();
        if let Some(early) = miss.early {
            match early.await {
                Ok(Claim::Won(lease)) => {
                    return lease.complete(miss.reading, until).await.map(Claim::Won);
                }
                Ok(held @ Claim::Held { .. }) if contention == Contention::Wait => return Ok(held),
                Err(fault) if !fault.is_passing() => return Err(fault),
                _ => {}
            }
        }
        (link
            .leases
            .claim(miss.query, miss.reading, contention, until))
        .await
    }

    /// Until when a version that is created for this call must last at first.
    fn version_end(&self) -> Time {
        let life = self.request.options.policy.longest_life();
        self.request.now() + life.min(FIRST_VERSION_LIFE)
    }

    fn remains(&self, reading: &Reading, asked_at: Time) -> Remains {
        let (policy, now) = (&self.request.options.policy, self.request.now());
        let lifetime = self.request.valid_record(reading).map(|it| it.lifetime);
        let took = now.since(asked_at);
        // An entry that is not kept at all ends its lease as fruitless.
        let outlasts = |life: Duration| !life.is_zero() && life <= took;
        let served_for = (policy.ttl.0).saturating_add(policy.windows().stale_while_revalidate);
        Remains {
            stamp: reading.envelope.stamp.number(),
            expired: (lifetime.filter(|it| it.fresh_until <= now)).map(Lifetime::ttl),
            took,
            outlasts_value: outlasts(served_for),
            outlasts_absence: outlasts(policy.absence_ttl()),
        }
    }

    fn contention(&self, wait: &Wait) -> Contention {
        // If the last value could not be shared, another process's is unlikely to be.
        let is_shareable = self.flight.stale().is_none_or(|copy| !copy.is_unshared);
        let waits = wait.merges && self.request.options.policy.lock && is_shareable;
        match self.role {
            Role::Replace => Contention::Steal,
            _ if waits && self.flight.state().setback() == Setback::None => Contention::Wait,
            _ => Contention::Join,
        }
    }
}
