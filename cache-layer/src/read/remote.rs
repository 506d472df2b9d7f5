//! A leader reads Redis, until it has found the entry or has the [lease](super::lease) to load it.
//! Whatever goes wrong with Redis, the call loads without a lease.

use std::mem::take;
use std::num::NonZeroU64;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use super::dependencies::Check;
use super::execute::{Next, Resolution, Step};
use super::lease::Miss;
use super::load::{LeaseState, Load};
use super::member::{Member, Role};
use super::{Answer, Request, Value, boxed};
use crate::cache::{Fill, Limit, Outcome, Source};
use crate::clock::Time;
use crate::format::codec::Codec;
use crate::format::entry::{Content, Record};
use crate::format::message::Target;
use crate::format::version::Version;
use crate::key::Key;
use crate::local::{Entry, Generation};
use crate::protocol::flight::{Phase, Wait};
use crate::protocol::freshness::Freshness;
use crate::protocol::lease::LeaseWait;
use crate::redis::{Fault, Link, Query, Reading};
use crate::stats::Counter;

/// An entry that Redis holds, whose dependencies have yet to be checked.
struct Decoded<V> {
    entry: Entry<V>,
    /// The length of its value's encoding, if that is known.
    size: Option<usize>,
    dependencies: Vec<(Target, u64)>,
}

/// How a leader's dealings end.
pub(super) enum Remote<V> {
    /// And whether it is the write that this process had a copy of.
    Found(Arc<Entry<V>>, bool),
    Stale(Answer<V>),
    Load(LeaseState),
    /// The flight was closed before its load began.
    Closed,
    Blocked,
}

impl<K: Key, V: Value> Member<K, V> {
    pub(super) async fn read_remote(self, wait: &mut Wait) -> Next<K, V> {
        // What Redis has of a key that is held may be from before a commit.
        let is_usable = |_: &_| self.role == Role::Replace || self.request.held().is_none();
        let remote = match self.request.remote().filter(is_usable) {
            // Boxed, so that a call which has no dealings with Redis does not copy their state.
            Some((link, codec)) => (boxed(|| self.find_or_lease(link, codec, wait)).await)
                .unwrap_or_else(|fault| Remote::Load(LeaseState::Failed(fault))),
            None if self.is_closed() => Remote::Closed,
            None => Remote::Load(LeaseState::Unasked),
        };
        Break(match remote {
            Remote::Found(..) if self.role == Role::Revalidate => Resolution::Reloaded,
            Remote::Found(entry, is_same) => {
                (self.request.serve(entry, Source::Redis)).confirmed(is_same)
            }
            Remote::Stale(answer) => Resolution::Answer(answer, None),
            Remote::Load(lease) => Resolution::Load(Load::new(self, lease)),
            Remote::Closed if wait.on_closed(self.flight.state()) => return Continue(Step::LookUp),
            Remote::Closed => Resolution::Load(Load::new(self, LeaseState::Unasked)),
            Remote::Blocked => Resolution::Blocked,
        })
    }

    /// A replacement goes ahead regardless, and lets Redis say whether it may be stored.
    pub(super) fn is_closed(&self) -> bool {
        self.role != Role::Replace && self.flight.state().phase() != Phase::Open
    }

    async fn find_or_lease(
        &self,
        link: &Link,
        codec: Codec<V>,
        wait: &Wait,
    ) -> Result<Remote<V>, Fault> {
        let (request, scopes) = (&*self.request, self.request.scopes());
        let (mut lease, mut is_first_read) = (LeaseWait::default(), true);
        loop {
            let released = self.flight.released.notified();
            // The read would wait too, and then go ahead though the flight had closed meanwhile.
            if !self.is_closed()
                && let Some(took) = (link.reads.await_invalidations(&request.path, &scopes)).await?
            {
                self.flight
                    .on_redis_wait(took, link.client.settings.timeout);
            }
            if self.is_closed() {
                return Ok(Remote::Closed);
            }
            let (generation, asked_at) = (request.typed.tier.generation(), request.now());
            let copy = self.flight.stale();
            let query = Query {
                path: &request.path,
                scopes: &scopes,
                size: &request.named.entry_size,
                has_copy: copy.is_some(),
                began_at: request.began_at,
            };
            let is_cold = take(&mut is_first_read)
                && self.role == Role::Fill
                && (copy.as_ref()).is_none_or(|it| it.lifetime.keep_until <= asked_at);
            let (credit, tags) = (&request.named.claim_credit, request.options.tags.len());
            let (mut reading, early) = match is_cold && credit.take(tags) {
                true => boxed(|| self.read_and_claim(link, query, wait)).await?,
                false => (link.reads.read(query).await?, None),
            };
            if let Some(length) = reading.envelope.unread
                && self.needs_value(&reading, copy.as_deref())
            {
                reading = Box::pin(link.reads.fetch(query, length)).await?;
            }
            if is_cold && reading.envelope.record.is_none() {
                credit.on_miss();
            }

            let others = self.others();
            let mut entry = self.decode(&reading, copy.as_deref(), codec, asked_at);
            let mut is_traced = false;
            if let Some(found) = entry.as_mut().filter(|it| !it.dependencies.is_empty()) {
                match Box::pin(request.check(link, &found.dependencies)).await? {
                    Check::Current(all) => found.entry.tags = found.entry.tags.with(Some(&all)),
                    failed => (entry, is_traced) = (None, matches!(failed, Check::Invalidated)),
                }
            }
            if let Some(found) = self.consider(entry, &reading, generation, is_traced) {
                if lease.is_waiting() && self.role == Role::Fill {
                    (request.loads()).waited(request.id, &request.path, others + 1);
                }
                let is_same = copy.is_some_and(|copy| is_same_write(&copy, &reading));
                return Ok(Remote::Found(found, is_same));
            }

            let miss = Miss {
                query,
                reading: &reading,
                asked_at,
                early,
            };
            let acquiring = boxed(|| self.acquire_lease(link, miss, (&mut lease, wait), released));
            if let Some(end) = acquiring.await? {
                return Ok(end);
            }
        }
    }

    /// Whether an entry of which only the head was read is worth its bytes.
    fn needs_value(&self, head: &Reading, copy: Option<&Entry<V>>) -> bool {
        let is_of_use = |record: &Record| self.request.now() < record.lifetime.keep_until;
        head.envelope.record.is_none()
            || (self.role != Role::Replace
                && self.request.valid_record(head).is_some_and(is_of_use)
                && !copy.is_some_and(|copy| is_same_write(copy, head)))
    }

    fn decode(
        &self,
        reading: &Reading,
        copy: Option<&Entry<V>>,
        codec: Codec<V>,
        asked_at: Time,
    ) -> Option<Decoded<V>> {
        let (request, envelope) = (&*self.request, &reading.envelope);
        if envelope.is_junk {
            request.count(Counter::Undecodable);
        }
        let record = self.request.valid_record(reading)?;
        let copy = copy.filter(|copy| is_same_write(copy, reading));
        let known = || Some(copy?.tags.dependencies()?.stored());
        let dependencies = record.dependencies.clone().or_else(known)?;
        let value = match (&record.content, copy) {
            (_, Some(copy)) => copy.value.clone(),
            (Content::Absent, _) => None,
            _ if envelope.unread.is_some() => return None,
            (content, _) => Some(codec.decode(content, request.value_sizes()).or_else(|| {
                request.count(Counter::Undecodable);
                None
            })?),
        };
        let entry = Entry {
            tags: self.flight.tags.clone(),
            confirm_by: request.confirm_by(asked_at, Limit::NONE),
            stamp: envelope.stamp.number().and_then(NonZeroU64::new),
            epoch: reading.epoch,
            ..request.entry_of(record, value, asked_at)
        };
        let size = match (&record.content, envelope.unread) {
            (content, None) => content.plain_len(),
            (Content::Compressed(_), Some(_)) => None,
            (_, length) => length,
        };
        Some(Decoded {
            entry,
            size,
            dependencies,
        })
    }

    /// Ends the flight if Redis has an entry that will do. Otherwise it brings the flight's stale
    /// copy into line with Redis. `is_traced` says that a dependency has been invalidated.
    fn consider(
        &self,
        found: Option<Decoded<V>>,
        reading: &Reading,
        generation: Generation,
        is_traced: bool,
    ) -> Option<Arc<Entry<V>>> {
        let (request, flight) = (&*self.request, &self.flight);
        let (typed, id) = (&request.typed, request.id);
        let Some(Decoded { entry, size, .. }) = found else {
            if flight
                .stale()
                .is_some_and(|copy| self.may_be_invalidated(&copy, reading, is_traced))
            {
                typed.revise(id, flight, None, Fill::Remove);
            }
            return None;
        };

        // The entry counts as confirmed for those who asked, however short `local_ttl` is.
        let entry = Arc::new(entry);
        let insertion = || request.insertion(&entry, generation, size);
        match (
            self.role,
            request.freshness_if_confirmed(&entry, request.now()),
        ) {
            (Role::Fill, Freshness::Fresh | Freshness::Due)
            | (Role::Revalidate, Freshness::Fresh) => {
                typed.finish(id, flight, Outcome::Found(entry.clone()), insertion());
                return Some(entry);
            }
            // Inserting it again would forget how often its reload has failed.
            (Role::Revalidate, Freshness::Due) => {
                typed.revise(id, flight, Some(entry), Fill::Leave)
            }
            _ => typed.revise(id, flight, Some(entry.clone()), insertion()),
        }
        if self.role == Role::Replace {
            typed.tier.mark_outdated(id);
        }
        None
    }

    /// For a copy that Redis does not have. If the same Redis held it, it was evicted or
    /// invalidated, and only an unbroken subscription rules out the second.
    fn may_be_invalidated(&self, copy: &Entry<V>, reading: &Reading, is_traced: bool) -> bool {
        let request = &self.request;
        let has_heard_all = reading.hears_all
            && !copy.is_unverified
            && request.typed.tier.generation() == self.flight.began.generation;
        // A version of 0 is an invalidation's own trace, even if its message is still to come.
        let is_trace = |it: &Version| it.id().is_none() && it.invalidated_at != Time::LONG_AGO;
        let is_evicted = has_heard_all && !is_traced && !reading.versions.iter().any(is_trace);
        copy.epoch.is_some()
            && copy.epoch == reading.epoch
            && request.now() < copy.lifetime.keep_until
            && !is_evicted
    }
}

impl<K: Key, V: Value> Request<K, V> {
    /// What Redis holds, unless it is invalidated or of another version.
    pub(super) fn valid_record<'a>(&self, reading: &'a Reading) -> Option<&'a Record> {
        reading.envelope.record.as_ref().filter(|record| {
            let current = reading.versions.iter().map(Version::id);
            record.version == self.typed.spec.version
                && record.versions.iter().copied().map(Some).eq(current)
        })
    }
}

fn is_same_write<V>(copy: &Entry<V>, reading: &Reading) -> bool {
    reading.envelope.has_stamp(copy.stamp)
}
