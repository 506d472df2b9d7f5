//! Invalidations: those made here, and those that other processes tell of.

use super::{Inner, Store};
use crate::Error;
use crate::cache::AnyCache;
use crate::clock::Time;
use crate::format::bloom::Probe;
use crate::format::filter::may_have_filter;
use crate::format::message::{FilterEvent, Message, Target};
use crate::protocol::invalidations::Change;
use crate::redis::{Delivery, Event, Link, Listener};

impl Store {
    /// Invalidates in this process, and starts to tell Redis.
    pub(crate) fn apply(&self, changes: Vec<Change>) -> Option<Delivery> {
        self.apply_by(changes, |link, changes| link.invalidations.send(changes))
    }

    pub(super) fn apply_by(
        &self,
        mut changes: Vec<Change>,
        send: impl FnOnce(&Link, &[Change]) -> Delivery,
    ) -> Option<Delivery> {
        let of_equal_keys = changes.iter().filter_map(|change| match &change.target {
            Target::Key(path) => Some(self.0.named(path.cache())?.outdate_equal_keys(path)),
            _ => None,
        });
        changes.extend(of_equal_keys.flatten().collect::<Vec<_>>());
        // In this order no flight can slip between the two: one that began earlier is fenced,
        // and one that begins later finds the invalidation queued, and does not read Redis yet.
        let delivery = self.link().map(|link| send(link, &changes));
        changes
            .into_iter()
            .for_each(|change| self.0.invalidate(&change.target));
        delivery
    }

    /// [`Store::apply`], and waits until Redis has the changes.
    pub(crate) async fn deliver(&self, changes: Vec<Change>) -> Result<(), Error> {
        match self.apply(changes) {
            Some(delivery) => Ok(delivery.outcome().await?),
            None => Ok(()),
        }
    }

    /// Does what the message of another process's invalidation will do.
    pub(crate) fn invalidate_here(&self, target: &Target) {
        self.0.invalidate(target);
    }

    /// Has this process's copies of the cache's filter pass the key.
    pub(crate) fn add_to_filter(&self, cache: &str, probe: Probe) {
        self.0.add_to_filter(cache, probe);
    }

    /// The last invalidation of any of `targets` that this process knows of.
    pub(crate) fn invalidated_at<'a>(&self, targets: impl Iterator<Item = &'a Target>) -> Time {
        (targets.map(|target| self.0.settling.last(target))).fold(Time::LONG_AGO, Time::max)
    }
}

impl Inner {
    fn add_to_filter(&self, cache: &str, probe: Probe) {
        if may_have_filter(cache) {
            // A copy that is begun too late for the second step finds the key by the first.
            self.recent.note(cache, probe, self.env.now());
            (self.named(cache)).inspect(|named| named.filter.on_event(FilterEvent::Added(probe)));
        }
    }

    fn invalidate(&self, target: &Target) {
        self.drop_copies(target);
        self.dependents.invalidate(target);
    }

    fn drop_copies(&self, target: &Target) {
        let note = || self.settling.note(target, self.env.now());
        match target {
            Target::Key(path) => {
                let id = path.id();
                self.add_to_filter(path.cache(), id.into());
                let Some(named) = self.named(path.cache()) else {
                    return;
                };
                if named.settles() {
                    note();
                }
                named.for_each_typed(|typed| typed.invalidate(id));
            }
            Target::Tag(tag) => {
                note();
                if let Some(tag) = self.tags.invalidate(tag) {
                    self.for_each_typed(|typed| typed.invalidate_tag(tag));
                }
            }
            Target::Cache(name) => {
                note();
                (self.named(name)).inspect(|named| named.for_each_typed(AnyCache::clear));
            }
            Target::Store => {
                note();
                self.for_each_typed(AnyCache::clear);
            }
        }
    }

    /// Only the processes that build on the key's cache do this, and not the whole fleet.
    fn end_version(&self, key: Target) {
        if let Target::Key(path) = &key
            && (self.dependents).is_watched(&Target::Cache(path.cache().to_owned()))
            && let Some(link) = self.setup.get().and_then(|setup| setup.link.as_ref())
        {
            link.invalidations.end_version(key);
        }
    }

    pub(super) fn for_each_typed(&self, visit: impl Fn(&dyn AnyCache)) {
        (self.caches().iter()).for_each(|named| named.for_each_typed(&visit));
    }
}

impl Listener for Inner {
    fn on_event(&self, event: Event) {
        match event {
            Event::Message(Message::Invalidated(target)) => self.invalidate(&target),
            Event::Message(Message::Released(path, release)) => {
                let (named, id) = (self.named(path.cache()), path.id());
                named.inspect(|named| named.for_each_typed(|typed| typed.wake(id, release)));
            }
            Event::Message(Message::Filter(cache, FilterEvent::Added(probe))) => {
                self.add_to_filter(&cache, probe)
            }
            Event::Message(Message::Filter(cache, event)) => {
                self.named(&cache)
                    .inspect(|named| named.filter.on_event(event));
            }
            Event::Message(Message::RollCall) => {
                if let Some(link) = self.setup.get().and_then(|setup| setup.link.as_ref()) {
                    link.on_roll_call();
                }
            }
            Event::Confirmed(path, extension) => {
                let (named, id) = (self.named(path.cache()), path.id());
                named.inspect(|named| named.for_each_typed(|typed| typed.extend(id, extension)));
            }
            Event::VersionLeft(key) => self.end_version(key),
            // Meanwhile, what was built on the key may have been read back from Redis.
            Event::VersionEnded(key) => self.dependents.invalidate(&key),
            Event::Switched(switch) => self.set_switch(|_| switch),
            Event::FoundSwitched(switch) => self.set_switch(|own| own.stricter(switch)),
            Event::Gap => self.for_each_typed(AnyCache::mark_unverified),
            Event::StateChanged => {
                self.for_each_typed(AnyCache::wake_all);
                (self.caches().iter()).for_each(|named| named.filter.on_link_changed());
            }
        }
    }
}
