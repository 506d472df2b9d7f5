//! Stores what a load found, in the tiers that have not fenced it.

use std::any::type_name;
use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use super::derivation::Derivation;
use super::execute::WINDOW;
use super::load::{LeaseState, Load};
use super::member::Role;
use super::{Answer, List, Request, Ttl, Value, boxed};
use crate::cache::{AnyCache, Fill, Flight, Limit, Outcome, Source};
use crate::clock::Time;
use crate::format::entry::{Basis, Content, Record};
use crate::format::message::{Release, Target};
use crate::format::version::Version;
use crate::key::Key;
use crate::local::Entry;
use crate::protocol::flight::Phase;
use crate::protocol::freshness::Lifetime;
use crate::redis::{Fault, Lease, Write};
use crate::stats::Unshared;

/// About what an entry takes in Redis besides its value.
const HEADER_BYTES: usize = 128;
const DEPENDENCY_BYTES: usize = 48;

/// What Redis made of an entry.
enum Stored {
    /// The lease was good, and Redis has the entry if there was anything to keep.
    Yes,
    /// The lease was lost: no tier may keep it.
    No,
    /// Redis was not asked, or failed like this.
    Unknown(Option<Fault>),
}

/// Invalidates a key if dropped. A replacement that is cancelled halfway must not leave the value
/// that it knows to be old.
pub(super) struct Unfinished<'a, K: Key, V: Value>(pub(super) Option<&'a Request<K, V>>);

impl<K: Key, V: Value> Drop for Unfinished<'_, K, V> {
    fn drop(&mut self) {
        if let Some(request) = self.0 {
            request.store.apply(vec![request.invalidation()]);
        }
    }
}

pub(super) fn commit_all<K: Key, V: Value>(
    mut loads: List<Load<K, V>>,
    mut found: List<(Option<V>, Ttl)>,
    derivation: Derivation,
) -> BoxFuture<'static, List<Answer<V>>> {
    // Boxed, so that the frames of nested loads do not each hold its state.
    Box::pin(async move {
        let (mut answers, mut running) = (List::with_capacity(loads.len()), None);
        while let (Some(load), Some((value, ttl))) = (loads.pop(), found.pop()) {
            if loads.is_empty() && running.is_none() {
                answers.push(load.commit(value, ttl, &derivation).await.0);
                break;
            }
            let running = running.get_or_insert_with(FuturesUnordered::new);
            running.push(load.commit(value, ttl, &derivation));
            while running.len() >= if loads.is_empty() { 1 } else { WINDOW } {
                answers.extend(running.next().await.map(|(answer, _)| answer));
            }
        }
        answers
    })
}

/// [`commit_all`], for loads that have no dealings with Redis.
pub(super) fn commit_locally<K: Key, V: Value>(
    loads: List<Load<K, V>>,
    found: List<(Option<V>, Ttl)>,
    derivation: &Derivation,
) -> List<Answer<V>> {
    let commit = |(load, (value, ttl)): (Load<K, V>, _)| {
        let entry = load.entry(value, ttl, derivation);
        let now = entry.lifetime.loaded_at;
        load.fill(entry, &Stored::Unknown(None), None, now)
    };
    loads.into_iter().zip(found).map(commit).collect()
}

impl<K: Key, V: Value> Load<K, V> {
    /// Whether there is no lease to spend, and no replacement to announce.
    pub(super) fn is_local(&self) -> bool {
        !matches!(self.lease, LeaseState::Held(..)) && self.role() != Role::Replace
    }

    /// Stores the value and answers the flight. The error is why other processes have not been
    /// told of a replacement yet.
    pub(super) async fn commit(
        mut self,
        value: Option<V>,
        ttl: Ttl,
        derivation: &Derivation,
    ) -> (Answer<V>, Result<(), Fault>) {
        let (request, role) = (self.request.clone(), self.role());
        let mut entry = self.entry(value, ttl, derivation);
        let mut unfinished = Unfinished((role == Role::Replace).then_some(&*request));
        let (stored, size) = self.spend_lease(&mut entry, ttl, derivation).await;
        // Redis may still hold what was replaced. From here on this process will not read it.
        let delivery = match (&stored, request.store.link()) {
            (Stored::Unknown(_), Some(link)) if role == Role::Replace => {
                Some(link.invalidations.send(&[request.invalidation()]))
            }
            _ => None,
        };
        let answer = self.fill(entry, &stored, size, request.now());
        unfinished.0 = None;

        let announced = match (stored, delivery) {
            // This call has had its one timeout.
            (Stored::Unknown(Some(fault)), Some(_)) => Err(fault),
            (_, Some(delivery)) => delivery.outcome().await,
            (_, None) => Ok(()),
        };
        (answer, announced)
    }

    /// The flight that the load is for, unless it stores nothing.
    fn flight(&self) -> Option<&Arc<Flight<V>>> {
        let member = self.member.as_ref()?;
        (member.role != Role::Uncached).then_some(&member.flight)
    }

    /// Counts what was loaded, and makes an entry of it.
    fn entry(&self, value: Option<V>, ttl: Ttl, derivation: &Derivation) -> Entry<V> {
        let (request, now) = (&self.request, self.request.now());
        let is_absence = value.is_none() || ttl == Ttl::Null;
        (request.loads()).answered(request.id, self.cause, is_absence, now);
        let lifetime = self.lifetime(value.as_ref(), ttl, now);
        let mut entry = Entry::new(value, lifetime);
        entry.restrict(self.settling(self.invalidated_at(derivation)));
        derivation.describe(self, &mut entry);
        match self.flight() {
            Some(flight) => entry.tags = flight.tags.with(derivation.dependencies()),
            // It stores nothing, but what it finds gone must not stand in any more.
            None if ttl == Ttl::Null => {
                self.invalidate_copy(|copy| copy.lifetime.keep_until > copy.lifetime.fresh_until);
            }
            None => {}
        }
        entry
    }

    /// Gives Redis the entry if the load has a lease. It also says how long the value's encoding is.
    async fn spend_lease(
        &mut self,
        entry: &mut Entry<V>,
        ttl: Ttl,
        derivation: &Derivation,
    ) -> (Stored, Option<usize>) {
        let (role, invalidated_at) = (self.role(), self.invalidated_at(derivation));
        let is_open = (self.flight()).is_some_and(|it| it.state().phase() == Phase::Open);
        let lease = match std::mem::replace(&mut self.lease, LeaseState::Unasked) {
            LeaseState::Held(lease, _) if is_open || role == Role::Replace => lease,
            LeaseState::Held(..) => return (Stored::No, None),
            LeaseState::Unasked => return (Stored::Unknown(None), None),
            LeaseState::Failed(fault) => return (Stored::Unknown(Some(fault)), None),
        };
        let (request, is_absence) = (&self.request, entry.value.is_none() || ttl == Ttl::Null);
        let mut content = request.encode(entry);
        let size = content.as_ref().and_then(Content::plain_len);
        let mut write = request.write(role, entry, content.is_some(), is_absence);
        if content.is_some() && derivation.dependencies().is_some() {
            match Box::pin(derivation.admit(self, entry, write)).await {
                Ok(None) => {}
                Ok(Some(instead)) => (content, write) = (None, instead),
                Err(fault) => return (Stored::Unknown(Some(fault)), size),
            }
        }
        let stored = (content, write, invalidated_at);
        let storing = boxed(|| request.store_in_redis(*lease, entry, stored, derivation));
        (storing.await, size)
    }

    /// Gives the entry to the local tier, unless it is fenced, and to the flight's waiters.
    fn fill(&self, entry: Entry<V>, stored: &Stored, size: Option<usize>, now: Time) -> Answer<V> {
        let (request, entry) = (&self.request, Arc::new(entry));
        let Some(flight) = self.flight() else {
            return request.answer_at(entry, Source::Load, now);
        };
        let is_fenced = matches!(stored, Stored::No);
        let is_kept = !is_fenced && now < entry.lifetime.keep_until;
        let fill = match is_kept {
            true => request.insertion(&entry, self.generation, size),
            false => Fill::Remove,
        };
        let outcome = Outcome::Loaded(entry.clone());
        let has_filled = request.typed.finish(request.id, flight, outcome, fill);
        if self.role() == Role::Replace {
            request.drop_replaced(has_filled);
            request.watch_replacement(has_filled && !is_fenced, is_kept);
        }
        Answer {
            is_kept: is_kept && has_filled,
            ..request.answer_at(entry, Source::Load, now)
        }
    }

    /// When the entry was last invalidated, by key or otherwise, if the cache cares.
    fn invalidated_at(&self, derivation: &Derivation) -> Time {
        let request = &self.request;
        if request.typed.spec.settling.is_zero() {
            return Time::LONG_AGO;
        }
        let (key, scopes) = (Target::Key(request.path.clone()), request.scopes());
        let read = derivation
            .dependencies()
            .into_iter()
            .flat_map(|it| it.targets());
        let here = (request.store).invalidated_at(scopes.iter().chain([&key]).chain(read));
        let LeaseState::Held(lease, key) = &self.lease else {
            return here;
        };
        let scopes = lease.versions().iter().map(|it| it.invalidated_at);
        scopes.fold(here.max(*key), Time::max)
    }

    /// A replica that lags may have given the row that was invalidated.
    pub(super) fn settling(&self, invalidated_at: Time) -> Limit {
        let settling = self.request.typed.spec.settling;
        match !settling.is_zero() && self.began_at < invalidated_at + settling {
            true => Limit::provisional(invalidated_at + settling),
            false => Limit::NONE,
        }
    }

    pub(super) fn lifetime(&self, value: Option<&V>, ttl: Ttl, now: Time) -> Lifetime {
        let request = &self.request;
        let policy = request.policy_for(value);
        let fresh_until = match ttl {
            Ttl::Policy => now + policy.jittered_ttl(request.store.env().rng()),
            Ttl::Null => now + policy.absence_ttl(),
            Ttl::Exactly(ttl) => self.began_at + ttl,
        };
        let keep_until = match ttl {
            Ttl::Null => fresh_until,
            Ttl::Exactly(ttl) if ttl.is_zero() => fresh_until,
            _ => fresh_until + policy.kept_past_ttl(),
        };
        Lifetime {
            loaded_at: now,
            fresh_until,
            keep_until,
        }
    }
}

impl<K: Key, V: Value> Request<K, V> {
    /// What Redis is to hold of an entry. One over the limit on size is ended, so no tier keeps it.
    fn encode(&self, entry: &mut Entry<V>) -> Option<Content> {
        if self.now() >= entry.lifetime.keep_until {
            return None;
        }
        let Some(value) = &entry.value else {
            return Some(Content::Absent);
        };
        let (equality, sizes) = (self.typed.comparisons().values(), self.value_sizes());
        let reason = match self.options.codec?.encode(value, equality, sizes) {
            Ok(content) => return Some(content),
            Err(reason) => reason,
        };
        entry.is_unshared = true;
        let fate = match reason {
            Unshared::TooLarge => {
                entry.lifetime.keep_until = Time::LONG_AGO;
                "is not cached"
            }
            _ => "stays in this process",
        };
        if self.typed.counters.count_unshared(reason) {
            let (cache, value_type) = (&self.named.name, type_name::<V>());
            tracing::warn!(cache, value_type, "a value {fate}: {reason}");
        }
        None
    }

    fn write(&self, role: Role, entry: &Entry<V>, has_content: bool, is_absence: bool) -> Write {
        let (now, lifetime) = (self.now(), entry.lifetime);
        let release = match has_content && now < lifetime.fresh_until {
            true => Release::Free,
            false => Release::Fruitless,
        };
        if role == Role::Replace {
            let settling = self.typed.spec.settling;
            Write::Replace { settling }
        } else if has_content
            && is_absence
            && !self
                .named
                .admits_absence(now, lifetime.keep_until.since(now))
        {
            Write::Spare(release)
        } else {
            Write::Fill(release)
        }
    }

    /// Spends the lease, and notes in `entry` where Redis has it.
    async fn store_in_redis(
        &self,
        lease: Lease,
        entry: &mut Entry<V>,
        (content, write, invalidated_at): (Option<Content>, Write, Time),
        derivation: &Derivation,
    ) -> Stored {
        let stamp = self.store.env().random();
        let is_backed = content.is_some() && !matches!(write, Write::Spare(_));
        let settled_at = invalidated_at + self.typed.spec.settling;
        let record = match content {
            Some(content) => {
                let read = entry.tags.dependencies();
                let header = HEADER_BYTES + read.map_or(0, |it| it.all.len() * DEPENDENCY_BYTES);
                self.named.entry_size.observe(content.len() + header);
                let tags: Vec<_> = self.options.tags.iter().map(|it| &*it.text).collect();
                entry.stamp = NonZeroU64::new(stamp);
                Some(Record {
                    content,
                    version: self.typed.spec.version,
                    lifetime: entry.lifetime,
                    invalidated_at,
                    versions: lease.versions().iter().filter_map(Version::id).collect(),
                    // A reader works out for itself what the entry's own settling time means.
                    basis: match derivation.is_flat() {
                        true => Basis::Sound,
                        false => entry.basis,
                    },
                    dependencies: Some(read.map_or_else(Vec::new, |it| it.stored())),
                    tags: tags.join(" "),
                })
            }
            None => {
                (self.now() < settled_at).then(|| Record::tombstone(invalidated_at, settled_at))
            }
        };
        match lease
            .store(record.map(|record| (record, stamp)), write)
            .await
        {
            Ok(true) => {
                let link = self.store.link().filter(|_| is_backed);
                entry.epoch = link.and_then(|link| link.client.epoch());
                entry.is_replacement = is_backed && matches!(write, Write::Replace { .. });
                Stored::Yes
            }
            Ok(false) => Stored::No,
            Err(fault) => Stored::Unknown(Some(fault)),
        }
    }

    /// After a replacement, no copy of the old value may remain in this process, which ignores
    /// its own messages.
    fn drop_replaced(&self, has_filled: bool) {
        self.named.for_each_typed(|typed| {
            if !std::ptr::addr_eq(typed, &*self.typed) {
                typed.invalidate(self.id);
            }
        });
        match (has_filled, self.is_shared) {
            (true, _) => {}
            // Since the fence, another flight may have read the old value back from Redis.
            (false, true) => self.typed.invalidate(self.id),
            (false, false) => self.typed.tier.remove_outdated(self.id),
        }
        (self.store.dependents()).invalidate(&Target::Key(self.path.clone()));
    }
}
