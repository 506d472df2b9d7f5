//! One call's key and options, and what they make of a copy.

use std::any::TypeId;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use super::{Answer, Value};
use crate::cache::{
    Cache, Comparisons, Context, Fill, Limit, Mode, NamedCache, Policy, Source, Status, Store,
    TypedCache,
};
use crate::clock::Time;
use crate::format::codec::{Codec, Sizes};
use crate::format::entry::Basis;
use crate::format::message::Target;
use crate::guard::Guard;
use crate::key::{Key, KeyId, Path};
use crate::local::{Entry, Generation, Serial, TagName};
use crate::protocol::freshness::Freshness;
use crate::protocol::invalidations::Change;
use crate::redis::Link;
use crate::stats::{Counter, LoadStats, Switch};

/// How one call wants its key treated.
pub(crate) struct ReadOptions<V> {
    pub(crate) policy: Policy,
    /// Without one, values stay in this process and have no known size.
    pub(crate) codec: Option<Codec<V>>,
    pub(crate) guard: Option<Guard>,
    pub(crate) tags: Vec<TagName>,
    /// These three override the cache's own.
    pub(crate) version: Option<u32>,
    pub(crate) capacity: Option<usize>,
    pub(crate) max_bytes: Option<usize>,
    /// To a caller that has no way to say "no such thing", an absence is a miss.
    pub(crate) accepts_absence: bool,
    /// Calls of one function may be given each other's errors.
    pub(crate) function: Option<TypeId>,
    /// If not, the call loads for itself and stores nothing.
    pub(crate) is_cacheable: bool,
    /// Whether the entry depends on what the cached calls inside its load read.
    pub(crate) inherits: bool,
    pub(crate) is_audited: bool,
    /// Its name and tags are a layer's own, and no sign that the program invalidates it.
    pub(crate) lives_by_ttl: bool,
    pub(crate) rules: Option<Box<dyn ValueRules<V>>>,
}

/// For values that have a say in how they are cached, as a layer's responses do.
pub(crate) trait ValueRules<V>: Send + Sync {
    /// The policy for one value, given the call's.
    fn policy(&self, value: &V, policy: Policy) -> Policy;

    /// Whether the call expects an answer from another's load, and so waits for one.
    fn waits(&self) -> bool;

    /// Whether another call's load answers this one, given its `ttl` and policy.
    fn takes_loaded(&self, ttl: Duration, policy: &Policy) -> bool;

    /// Whether the call takes this copy however old it is, and does not load.
    fn takes_old(&self, copy: &V) -> bool;
}

impl<V> ReadOptions<V> {
    pub(crate) fn new(policy: Policy, codec: Option<Codec<V>>) -> Self {
        Self {
            policy,
            codec,
            guard: None,
            tags: Vec::new(),
            version: None,
            capacity: None,
            max_bytes: None,
            accepts_absence: false,
            function: None,
            is_cacheable: true,
            inherits: true,
            is_audited: true,
            lives_by_ttl: false,
            rules: None,
        }
    }
}

pub(crate) struct Request<K, V> {
    /// The default store is borrowed, which spares the threads a count that they all write.
    pub(super) store: Cow<'static, Store>,
    pub(super) named: Arc<NamedCache>,
    pub(super) typed: Arc<TypedCache<K, V>>,
    pub(super) context: Context,
    pub(super) key: K,
    /// The key's place in its batch.
    pub(super) place: usize,
    pub(super) path: Path,
    pub(super) id: KeyId,
    pub(super) options: ReadOptions<V>,
    pub(super) began_at: Time,
    /// The invalidations that came before the call.
    pub(super) serial: Serial,
    /// Whether a program can name this entry, and so invalidate it.
    pub(super) is_reachable: bool,
    /// Whether the cache's values are in Redis, even if a switch keeps this call from them.
    pub(super) is_shared: bool,
    uses_redis: bool,
}

impl<K: Key, V: Value> Request<K, V> {
    pub(crate) fn new(
        cache: &Cache<K, V>,
        key: K,
        place: usize,
        options: ReadOptions<V>,
    ) -> Arc<Self> {
        let request = Self::within(Context::current(), cache, (key, place), options);
        (request.typed.counters).count_at(Counter::Read, request.began_at);
        request.loads().read(request.id, &request.path);
        request.become_input();
        request
    }

    /// A request that is not counted as a call.
    pub(super) fn within(
        context: Context,
        cache: &Cache<K, V>,
        (key, place): (K, usize),
        mut options: ReadOptions<V>,
    ) -> Arc<Self> {
        let store = (context.store.clone()).map_or(Cow::Borrowed(Store::global()), Cow::Owned);
        let (named, typed) = cache.bind(&store, options.version);
        if let Some(capacity) = options.capacity {
            typed.tier.set_capacity(capacity);
        }
        if let Some(max_bytes) = options.max_bytes {
            typed.tier.set_max_bytes(max_bytes);
        }

        let path = Path::new(&named.name, &key);
        let obstacle = match &path {
            Err(_) => Some("the key cannot be serialised"),
            Ok(_) if !options.is_cacheable => {
                Some("a type parameter hides the `Result`; spell it out in the signature")
            }
            Ok(_) => None,
        };
        if let Some(obstacle) = obstacle {
            options.is_cacheable = false;
            if named.counters.count_first(Counter::Unstorable) {
                tracing::error!(cache = named.name, "running uncached: {obstacle}");
            }
        }
        let is_shared = options.codec.is_some()
            && store.link().is_some()
            && typed.rival.is_none()
            && cache.name.is_portable();
        // A replacement goes ahead even when the cache is off. With no lease it invalidates what
        // Redis and other processes hold, so switching on cannot bring that back.
        let switch = named.switch.get();
        options.is_cacheable &= switch != Switch::Off || context.mode == Mode::Refresh;
        let path = path.unwrap_or_else(|_| Path::nowhere());
        if typed.rival.is_none() {
            named.note_key::<K>(&path);
        }
        Arc::new(Self {
            began_at: typed.clock.now(),
            serial: store.dependents().serial(),
            is_reachable: cache.name.is_declared() || !options.tags.is_empty(),
            is_shared,
            uses_redis: is_shared && switch == Switch::On,
            id: path.id(),
            store,
            named,
            typed,
            context,
            key,
            place,
            path,
            options,
        })
    }

    pub(super) fn now(&self) -> Time {
        self.typed.clock.now()
    }

    pub(super) fn count(&self, counter: Counter) {
        self.typed.counters.count(counter);
    }

    pub(super) fn loads(&self) -> &LoadStats {
        &self.typed.counters.loads
    }

    /// The way to Redis, if this call's values go there.
    pub(super) fn remote(&self) -> Option<(&Link, Codec<V>)> {
        (self.store.link().zip(self.options.codec)).filter(|_| self.uses_redis)
    }

    pub(super) fn value_sizes(&self) -> Sizes {
        self.store.settings().value_sizes
    }

    /// Gives the cache what the attribute has found out about its types.
    pub(crate) fn comparing(self: Arc<Self>, comparisons: Comparisons<K, V>) -> Arc<Self> {
        self.typed.comparisons().learn(comparisons);
        self
    }

    /// For a replacement, which by itself reaches only the key's own text.
    pub(super) fn invalidate_equal_keys(&self) {
        if let Some(change) = self.typed.outdate_equal(&self.named, &self.key, &self.path) {
            self.store.apply(vec![change]);
        }
    }

    /// Everything other than its key by which the entry can be invalidated.
    pub(super) fn scopes(&self) -> Cow<'_, Arc<[Target]>> {
        if self.options.tags.is_empty() {
            return Cow::Borrowed(&self.named.scopes);
        }
        let tags = (self.options.tags.iter()).map(|tag| Target::Tag(tag.text.clone()));
        Cow::Owned(self.named.scopes.iter().cloned().chain(tags).collect())
    }

    pub(super) fn invalidation(&self) -> Change {
        Change {
            target: Target::Key(self.path.clone()),
            settling: self.typed.spec.settling,
        }
    }

    /// Whether the call waits for another's load of its key.
    pub(super) fn merges(&self) -> bool {
        (self.options.rules.as_ref()).is_none_or(|rules| rules.waits())
    }

    /// When a stale copy will do.
    pub(super) fn soft_deadline(&self) -> Time {
        (self.options.policy.soft_timeout).map_or(Time::NEVER, |timeout| self.began_at + timeout.0)
    }

    /// The policy for one value. An absence is never served stale.
    pub(super) fn policy_for(&self, value: Option<&V>) -> Policy {
        let policy = self.options.policy;
        match (value, &self.options.rules) {
            (Some(value), Some(rules)) => rules.policy(value, policy),
            (Some(_), None) => policy,
            (None, _) => policy
                .stale_while_revalidate(Duration::ZERO)
                .stale_if_error(Duration::ZERO),
        }
    }

    /// Whether the entry is of a kind that this call can use, whatever its age.
    pub(super) fn accepts(&self, entry: &Entry<V>) -> bool {
        (entry.value.is_some() || self.options.accepts_absence)
            && entry.tags.are(&self.options.tags)
    }

    pub(super) fn freshness(&self, entry: &Entry<V>, now: Time) -> Freshness {
        let at_best = match now < entry.confirm_by && !entry.is_unverified {
            true => Freshness::Fresh,
            false => Freshness::Fallback,
        };
        self.freshness_if_confirmed(entry, now).min(at_best)
    }

    pub(super) fn freshness_if_confirmed(&self, entry: &Entry<V>, now: Time) -> Freshness {
        if !self.accepts(entry) || !entry.tags.are_live() {
            return Freshness::Useless;
        }
        let must_wait = || entry.basis == Basis::Stale || self.is_for_background();
        match (entry.lifetime).freshness(self.policy_for(entry.value.as_ref()).windows(), now) {
            Freshness::Due if now >= entry.lifetime.fresh_until && must_wait() => {
                Freshness::Fallback
            }
            freshness => freshness,
        }
    }

    /// Whether a message that this process misses can invalidate the entry itself.
    pub(super) fn needs_confirming(&self) -> bool {
        self.store.link().is_some() && (self.is_shared || self.is_reachable)
    }

    /// When a copy that was right at `checked_at` must be confirmed again, if it or what it is
    /// built on needs that.
    pub(super) fn confirm_by(&self, checked_at: Time, inputs: Limit) -> Time {
        if !(self.needs_confirming() || (inputs.needs_confirming && self.store.link().is_some())) {
            return Time::NEVER;
        }
        self.next_confirmation(checked_at)
    }

    pub(super) fn next_confirmation(&self, checked_at: Time) -> Time {
        let local_ttl = self.store.settings().local_ttl;
        checked_at + local_ttl.saturating_sub((local_ttl / 4).mul_f64(self.store.env().rng().f64()))
    }

    /// Puts in the local tier an entry that was right in `generation`. `size` is the length of its
    /// value's encoding, if that has been seen.
    pub(super) fn insertion(
        &self,
        entry: &Entry<V>,
        generation: Generation,
        size: Option<usize>,
    ) -> Fill<K, V> {
        if self.typed.tier.capacity() == 0 {
            return Fill::Leave;
        }
        let weight = entry
            .value
            .as_ref()
            .and_then(|value| match self.typed.spec.weigh {
                Some(weigh) => Some(weigh(&self.key, value)),
                None => size.or_else(|| (self.options.codec?.size)(value)),
            });
        let listed = (entry.tags.dependencies()).filter(|_| self.typed.spec.weigh.is_none());
        Fill::Insert(self.typed.tier.prepare(
            self.id,
            &self.key,
            entry.clone(),
            self.serve_until(entry),
            generation,
            weight.unwrap_or(0) + listed.map_or(0, |it| it.bytes()),
        ))
    }

    /// Until when a hit needs no more than the entry.
    pub(super) fn serve_until(&self, entry: &Entry<V>) -> Time {
        let due_at = match entry.basis {
            // A quick hit could not tell the caller that it is stale.
            Basis::Stale => Time::LONG_AGO,
            _ => entry.lifetime.due_at(self.options.policy.refresh_ahead.0),
        };
        self.confirm_from(entry, due_at).min(self.next_audit())
    }

    pub(super) fn answer(&self, entry: Arc<Entry<V>>, source: Source) -> Answer<V> {
        self.answer_at(entry, source, self.now())
    }

    pub(super) fn answer_at(&self, entry: Arc<Entry<V>>, source: Source, now: Time) -> Answer<V> {
        if entry.value.is_none() {
            self.count(Counter::Absent);
        }
        let (input, is_own) = (self.input_of(&entry, source), source == Source::Load);
        let source = match entry.basis {
            Basis::Stale => Source::Stale,
            _ => source,
        };
        let age = now.since(entry.lifetime.loaded_at);
        Answer {
            key: self.place,
            status: Status { source, age },
            is_own,
            input,
            ttl: entry.lifetime.ttl(),
            is_kept: false,
            is_confirmed: false,
            value: Arc::try_unwrap(entry).map_or_else(|it| it.value.clone(), |it| it.value),
        }
    }
}
