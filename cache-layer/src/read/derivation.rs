//! What a load may store, given what it read.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::load::Load;
use super::{Ttl, Value};
use crate::cache::{Limit, Provenance};
use crate::clock::Time;
use crate::format::entry::Basis;
use crate::format::message::Release;
use crate::key::Key;
use crate::local::{Dependencies, Entry, Widened};
use crate::protocol::dependency::{Finding, History, STALE_LIFE, fits_in_redis};
use crate::redis::{Fault, Link, Write};
use crate::stats::Counter;

/// What one call to the origin was built on. All of its keys share it.
#[derive(Default)]
pub(super) struct Derivation {
    read: Provenance,
    /// How many entries the call gave.
    entries: usize,
    /// When the last of them ends, if they have dependencies.
    until: Option<Time>,
    /// When what was read would have to be confirmed, if messages about it may have been missed.
    trusted_until: Option<Time>,
    /// Only a load with dependencies and a Redis has it.
    verified: Option<Box<OnceCell<Result<Verified, Fault>>>>,
}

/// Dependencies that Redis has been asked about.
struct Verified {
    dependencies: Arc<Dependencies>,
    limit: Limit,
    /// The latest invalidation of one.
    invalidated_at: Time,
}

impl Derivation {
    pub(super) fn new<K: Key, V: Value>(
        mut read: Provenance,
        loads: &[Load<K, V>],
        found: &[(Option<V>, Ttl)],
    ) -> Self {
        let request = &loads[0].request;
        if read.limit.basis == Basis::Stale {
            read.limit.fresh_by = read.limit.fresh_by.min(request.now() + STALE_LIFE);
        }
        let (mut until, mut trusted_until) = (None, None);
        if let Some((dependencies, link)) = read.dependencies.as_ref().zip(request.store.link()) {
            let now = request.now();
            let ends = (loads.iter().zip(found))
                .map(|(load, (value, ttl))| load.lifetime(value.as_ref(), *ttl, now).keep_until);
            until = (ends.max()).map(|end| end + request.options.policy.jitter.0);
            let heard_since = link.client.heard_since();
            let evidence = dependencies.all.iter().map(|(_, evidence)| evidence);
            let unheard = evidence.filter(|it| it.checked_at < heard_since);
            trusted_until = unheard.map(|it| it.trusted_until).min();
        }
        Self {
            read,
            entries: loads.len(),
            until,
            trusted_until,
            verified: until.map(|_| Box::default()),
        }
    }

    pub(super) fn dependencies(&self) -> Option<&Arc<Dependencies>> {
        self.read.dependencies.as_ref()
    }

    /// Whether the load read no other entry.
    pub(super) fn is_flat(&self) -> bool {
        self.read.dependencies.is_none() && self.read.limit.basis == Basis::Sound
    }

    /// Gives a new entry its dependencies, and the limits that hold until Redis has been asked.
    pub(super) fn describe<K: Key, V: Value>(&self, load: &Load<K, V>, entry: &mut Entry<V>) {
        entry.restrict(self.read.limit);
        entry.tags = entry.tags.with(self.dependencies());
        // That Redis takes an entry does not confirm it: the token says nothing of a tag or a
        // clearing, so the entry stays as old as its load.
        entry.checked_at = load.began_at;
        entry.confirm_by = load.request.confirm_by(load.began_at, self.read.limit);
        if let Some(until) = self
            .trusted_until
            .filter(|_| self.read.limit.needs_confirming)
        {
            entry.confirm_by = entry.confirm_by.min(until);
        }
    }

    /// Checks the dependencies in Redis, once for all the keys. If Redis is not to hold the entry,
    /// it gives the write that ends the lease instead.
    pub(super) async fn admit<K: Key, V: Value>(
        &self,
        load: &Load<K, V>,
        entry: &mut Entry<V>,
        write: Write,
    ) -> Result<Option<Write>, Fault> {
        let request = &load.request;
        let instead = |release| match write {
            Write::Replace { .. } => Ok(Some(write)),
            Write::Fill(_) | Write::Spare(_) => Ok(Some(Write::Fill(release))),
        };
        let (Some(dependencies), Some(link), Some((until, verified)), false) = (
            self.dependencies(),
            request.store.link(),
            self.until.zip(self.verified.as_ref()),
            matches!(write, Write::Spare(_)),
        ) else {
            return instead(Release::Fruitless);
        };
        if dependencies.widened != Widened::No
            || !fits_in_redis(dependencies.all.len(), self.entries)
        {
            if request.typed.counters.count_first(Counter::Unstorable) {
                tracing::warn!(
                    cache = request.named.name,
                    "a load read too many other entries for Redis, and stays in this process"
                );
            }
            return instead(Release::Fruitless);
        }
        if dependencies.validity.is_live() {
            let verify = || verify(load, link, dependencies, until);
            let verified = (verified.get_or_init(verify).await.as_ref()).map_err(Fault::clone)?;
            entry.tags = entry.tags.with(Some(&verified.dependencies));
            entry.confirm_by = request.confirm_by(load.began_at, self.read.limit);
            entry.restrict(verified.limit.and(load.settling(verified.invalidated_at)));
        }
        match dependencies.validity.is_live() && request.now() < entry.lifetime.keep_until {
            true => Ok(None),
            false => instead(Release::Free),
        }
    }
}

async fn verify<K: Key, V: Value>(
    load: &Load<K, V>,
    link: &Link,
    dependencies: &Dependencies,
    until: Time,
) -> Result<Verified, Fault> {
    let (request, asked_at) = (&load.request, load.request.now());
    let targets = dependencies.targets().cloned().collect();
    let acquired = link.acquire_versions(targets, until).await?;
    let history = History {
        began_at: acquired.began_at,
        heard_since: acquired.heard_since,
        now: request.now(),
    };
    let (mut limit, mut latest, mut versions) = (Limit::NONE, Time::LONG_AGO, Vec::new());
    for ((target, evidence), (id, invalidated_at)) in dependencies.all.iter().zip(acquired.versions)
    {
        match evidence.judge(invalidated_at, history) {
            Finding::Current => latest = latest.max(invalidated_at),
            // This ends the load's entry, and the copy that misled it.
            Finding::Invalidated => request.store.invalidate_here(target),
            Finding::Unknown => limit = limit.and(Limit::provisional(evidence.trusted_until)),
        }
        versions.push((target.clone(), id));
    }
    Ok(Verified {
        dependencies: Dependencies::checked(dependencies.validity.clone(), &versions, asked_at),
        limit,
        invalidated_at: latest,
    })
}
