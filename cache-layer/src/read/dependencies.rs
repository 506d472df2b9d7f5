//! A call as an input of the load that encloses it.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::{Answer, Request, Value};
use crate::cache::{Limit, Mode, Provenance, Source};
use crate::clock::Time;
use crate::format::entry::{Basis, Record};
use crate::format::message::Target;
use crate::key::Key;
use crate::local::{Dependencies, Entry, Validity};
use crate::protocol::dependency::{Evidence, MIN_STALE_LIFE, STALE_LIFE};
use crate::redis::{Fault, Link, Query};

/// A copy that is never confirmed is taken to reflect every invalidation older than this.
const MESSAGE_DELAY: Duration = Duration::from_secs(5);

/// What one answer means for the load that encloses its call.
pub(super) struct Input {
    key: (Target, Evidence),
    scopes: (Arc<[Target]>, Evidence),
    provenance: Provenance,
    /// It was loaded during the call, and is no earlier copy.
    is_new: bool,
    /// All that it was built on reflects the invalidations before this.
    checked_at: Time,
    /// Since then it has not changed, unless it was invalidated.
    fixed_since: Time,
}

impl Input {
    /// A copy is served for its own life, whatever was left of those that it was built on.
    fn revise(&self, inherited: Evidence) -> Evidence {
        let own = self.key.1.trusted_until;
        Evidence {
            checked_at: inherited.checked_at.max(self.checked_at),
            trusted_until: match self.is_new {
                true => own.min(inherited.trusted_until),
                false => own,
            },
        }
    }
}

/// What Redis says of a stored entry's dependencies.
pub(super) enum Check {
    Current(Arc<Dependencies>),
    Invalidated,
    /// A version is gone, and has left no trace.
    Lost,
}

impl<K: Key, V: Value> Request<K, V> {
    /// Has the enclosing load watch this entry, from before anything of it is read.
    pub(super) fn become_input(&self) {
        self.become_input_as_of(self.began_at);
    }

    /// The answer reflects the invalidations before `checked_at`, and perhaps no others.
    pub(super) fn become_input_as_of(&self, checked_at: Time) {
        let Some(inputs) = self.context.inputs() else {
            return;
        };
        let evidence = Evidence {
            checked_at,
            trusted_until: self.confirm_by(checked_at, Limit::NONE),
        };
        // A replacement would end the load that makes it, so its key is watched only afterwards.
        let key = (self.context.mode != Mode::Refresh).then(|| self.as_target());
        let scopes = self.scopes();
        let targets = scopes.iter().chain(&key);
        inputs.watch(&self.store, targets.map(|it| (it, evidence)));
        inputs.limit(Limit {
            needs_confirming: self.needs_confirming(),
            ..Limit::NONE
        });
    }

    /// Has the enclosing load watch the key that it has refreshed, or ends that load's entry if an
    /// invalidation came first.
    pub(super) fn watch_replacement(&self, is_unfenced: bool, is_kept: bool) {
        let Some(inputs) = self.context.inputs() else {
            return;
        };
        let evidence = Evidence {
            checked_at: self.now(),
            trusted_until: Time::NEVER,
        };
        inputs.watch(&self.store, [(&self.as_target(), evidence)]);
        if !is_unfenced || (is_kept && self.typed.tier.get(&self.key).is_none()) {
            inputs.limit(Limit::provisional(Time::LONG_AGO));
        }
    }

    /// Whether the call is an input of a background load, which a stale copy would spoil.
    pub(super) fn is_for_background(&self) -> bool {
        (self.context.inputs()).is_some_and(|inputs| inputs.is_background)
    }

    /// The entry's key or one of its scopes, if a transaction of this process is changing it.
    pub(super) fn held(&self) -> Option<Target> {
        let targets = || self.scopes().to_vec().into_iter().chain([self.as_target()]);
        self.store.dependents().find_held(targets)
    }

    /// A key that has no text can be invalidated only with its cache.
    fn as_target(&self) -> Target {
        match self.path.as_str() {
            "" => Target::Cache(self.named.name.clone()),
            _ => Target::Key(self.path.clone()),
        }
    }

    /// Redis dates a replacement after its own copy, which would so be taken for invalidated.
    pub(super) fn must_confirm_as_input(&self, copy: &Entry<V>) -> bool {
        copy.is_replacement
            && self.context.inputs().is_some()
            && (self.remote()).is_some_and(|(link, _)| !link.client.is_down())
    }

    pub(super) fn input_of(&self, entry: &Entry<V>, source: Source) -> Option<Box<Input>> {
        self.context.inputs()?;
        let (mut provenance, now) = (entry.provenance(), self.now());
        let local_ttl = self.store.settings().local_ttl;
        let is_new = matches!(source, Source::Load | Source::Merged)
            && entry.lifetime.loaded_at >= self.began_at;
        let checked_at = match entry.confirm_by {
            Time::NEVER => now - MESSAGE_DELAY,
            _ => Time::LONG_AGO,
        };
        let lasts_until = match is_new {
            // It is as good as what the enclosing load reads from the origin itself.
            true => (entry.lifetime.fresh_until).max(entry.checked_at + local_ttl),
            false => entry.lifetime.fresh_until,
        };
        let mut evidence = Evidence {
            checked_at: entry.checked_at.max(checked_at),
            trusted_until: entry.confirm_by.min(lasts_until),
        };
        let limit = if source == Source::Stale {
            // It may well be past its own end, and the load must still be of some use.
            evidence.trusted_until = now + STALE_LIFE;
            (provenance.limit.ends_by, provenance.limit.fresh_by) = (Time::NEVER, Time::NEVER);
            Limit::STALE
        } else if self.context.mode == Mode::Refresh {
            evidence.checked_at = now;
            Limit::provisional(now + local_ttl)
        } else if entry.is_unverified {
            Limit::provisional(evidence.trusted_until)
        } else {
            Limit::NONE
        };
        provenance.limit = provenance.limit.and(limit);
        Some(Box::new(Input {
            key: (self.as_target(), evidence),
            scopes: (self.scopes_of(entry), evidence),
            provenance,
            is_new,
            checked_at,
            fixed_since: match self.is_invalidated() {
                true => entry.lifetime.loaded_at,
                false => Time::NEVER,
            },
        }))
    }

    /// A call that declares no tags, as `Cache::get` does, has those of the entry.
    fn scopes_of(&self, entry: &Entry<V>) -> Arc<[Target]> {
        if entry.tags.are(&self.options.tags) {
            return self.scopes().into_owned();
        }
        (self
            .named
            .scopes
            .iter()
            .cloned()
            .chain(entry.tags.targets()))
        .collect()
    }

    /// The filter has said that the key does not exist. It learns otherwise by a message.
    pub(super) fn input_of_denial(&self) -> Option<Box<Input>> {
        self.context.inputs()?;
        let local_ttl = self.store.settings().local_ttl;
        let evidence = |checked_at| Evidence {
            checked_at,
            trusted_until: self.began_at + local_ttl,
        };
        Some(Box::new(Input {
            key: (self.as_target(), evidence(self.began_at - local_ttl)),
            scopes: (self.scopes().into_owned(), evidence(self.began_at)),
            provenance: Provenance::default(),
            is_new: false,
            checked_at: Time::LONG_AGO,
            fixed_since: Time::NEVER,
        }))
    }

    /// Tells the enclosing load what this call's caller is given.
    pub(super) fn pass_up(&self, answers: &[Answer<V>]) {
        let Some(inputs) = self.context.inputs() else {
            return;
        };
        // A key's reload takes the place of its copy.
        let (mut seen, mut inherited) = (HashSet::default(), HashSet::default());
        let last = answers.iter().rev().filter(|it| seen.insert(it.key));
        for input in last.filter_map(|answer| answer.input.as_deref()) {
            let Input { key, scopes, .. } = input;
            inputs.note_change(input.fixed_since);
            let targets = scopes.0.iter().map(|scope| (scope, scopes.1));
            inputs.watch(&self.store, targets.chain([(&key.0, key.1)]));
            // The keys of one batch share their dependencies, which are gone through once.
            match inherited.insert(input.provenance.dependencies.as_ref().map(Arc::as_ptr)) {
                true => inputs.inherit(&self.store, &input.provenance, |it| input.revise(it)),
                false => inputs.limit(input.provenance.limit),
            }
        }
    }

    /// An error or a private answer is built on its load's inputs as a value is.
    pub(super) fn pass_up_unstored(&self, provenance: &Provenance) {
        if let Some(inputs) = self.context.inputs() {
            inputs.inherit(&self.store, provenance, |evidence| evidence);
        }
    }

    /// Whether something that was built on these is an answer to this call, which it is not if one
    /// of them was invalidated before the call began.
    pub(super) fn may_share(&self, dependencies: Option<&Arc<Dependencies>>) -> bool {
        dependencies.is_none_or(|it| it.validity.was_live_at(self.serial))
    }

    /// A record that Redis was asked for at `asked_at`, as a copy with no tags.
    pub(super) fn entry_of(&self, record: &Record, value: Option<V>, asked_at: Time) -> Entry<V> {
        let settled_at = record.invalidated_at + self.typed.spec.settling;
        Entry {
            checked_at: asked_at,
            basis: match record.lifetime.loaded_at < settled_at {
                true => record.basis.max(Basis::Provisional),
                false => record.basis,
            },
            ..Entry::new(value, record.lifetime)
        }
    }

    /// Checks the dependencies of an entry that Redis holds, in one round trip.
    pub(super) async fn check(
        &self,
        link: &Link,
        stored: &[(Target, u64)],
    ) -> Result<Check, Fault> {
        let targets: Arc<[_]> = stored.iter().map(|(target, _)| target.clone()).collect();
        let (validity, asked_at) = (Validity::new(), self.now());
        let dependents = self.store.dependents();
        dependents.watch(&*targets, &validity);
        if dependents.find_held(|| targets.iter().cloned()).is_some() {
            return Ok(Check::Invalidated);
        }
        let query = Query {
            path: &self.path,
            scopes: &targets,
            size: &self.named.entry_size,
            has_copy: false,
            began_at: self.began_at,
        };
        let versions = link.reads.versions(query).await?;
        let mut changed = (versions.iter().zip(stored))
            .filter(|(version, (_, id))| version.id() != Some(*id))
            .peekable();
        Ok(if changed.peek().is_none() {
            Check::Current(Dependencies::checked(validity, stored, asked_at))
        } else if changed.any(|(version, _)| version.invalidated_at != Time::LONG_AGO) {
            Check::Invalidated
        } else {
            Check::Lost
        })
    }
}

impl<V> Entry<V> {
    fn provenance(&self) -> Provenance {
        Provenance {
            dependencies: self.tags.dependencies().cloned(),
            limit: Limit {
                basis: self.basis,
                ends_by: match self.basis {
                    Basis::Provisional => self.lifetime.keep_until,
                    Basis::Sound | Basis::Stale => Time::NEVER,
                },
                fresh_by: match self.basis {
                    Basis::Stale => self.lifetime.fresh_until,
                    Basis::Sound | Basis::Provisional => Time::NEVER,
                },
                needs_confirming: self.confirm_by != Time::NEVER,
            },
            ..Provenance::default()
        }
    }

    pub(super) fn restrict(&mut self, limit: Limit) {
        self.basis = self.basis.max(limit.basis);
        let fresh_by = limit.fresh_by.max(self.lifetime.loaded_at + MIN_STALE_LIFE);
        self.lifetime = self.lifetime.fresh_by(fresh_by);
        match self.lifetime.loaded_at < limit.ends_by {
            true => self.lifetime = self.lifetime.ending_by(limit.ends_by),
            // No tier keeps it, but its `ttl` still tells the calls that waited to take it.
            false => self.lifetime.keep_until = Time::LONG_AGO,
        }
    }
}
