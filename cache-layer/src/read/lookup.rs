//! A call's first step: the local tier, the filter, and then the key's flight.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use super::execute::{Next, Resolution, Step};
use super::load::Load;
use super::member::{Member, Role};
use super::{Answer, Request, Value};
use crate::cache::{IfOpen, Lookup, Mode, Source, Status};
use crate::clock::Time;
use crate::key::Key;
use crate::local::Entry;
use crate::protocol::freshness::Freshness;
use crate::stats::Counter;

impl<K: Key, V: Value> Request<K, V> {
    pub(super) fn look_up(self: &Arc<Self>) -> Next<K, V> {
        let role = match self.context.mode {
            _ if !self.options.is_cacheable => Role::Uncached,
            Mode::Bypass => Role::Uncached,
            Mode::Refresh => Role::Replace,
            // Waiting for the load that encloses this call would never end.
            Mode::Cached if self.context.is_loading(self.id) => Role::Uncached,
            Mode::Cached => Role::Fill,
        };
        if role == Role::Uncached {
            return Break(Resolution::Load(Load::uncached(self)));
        }
        let mut seen = self.typed.look_up(&self.key);
        if role == Role::Replace {
            self.invalidate_equal_keys();
            self.store.add_to_filter(&self.named.name, self.id.into());
        } else {
            if seen.copy.is_some() {
                self.typed.tier.touch(&self.key);
            }
            if let Some(copy) = seen.copy.take_if(|copy| self.may_serve(copy)) {
                let is_due = self.next_audit() != Time::NEVER
                    && (self.typed.tier).renew(&self.key, self.typed.clock.soon(), |it| {
                        self.serve_until(it)
                    });
                let is_due = is_due || self.confirm_ahead(&copy);
                return Break(self.serve(copy, Source::Local).confirmed(is_due));
            }
            if seen.copy.is_some() {
                // Only for its warning.
                self.typed.other_path(&self.named, &self.key, &self.path);
            }
            if self.is_filtered_out() {
                return Break(self.deny());
            }
        }
        Continue(match self.enter(&seen, role) {
            Some(member) if member.is_leader() => Step::Lead(member),
            Some(member) => Step::Wait(member),
            None => Step::LookUp,
        })
    }

    /// Takes up again a reload that has had to let go of its flight, if it is still needed.
    pub(super) fn look_up_for_reload(self: &Arc<Self>) -> Next<K, V> {
        let seen = self.typed.look_up(&self.key);
        match seen.copy.as_ref().and_then(|_| self.begin_reload(&seen)) {
            Some(leader) => Continue(Step::Lead(leader)),
            None => Break(Resolution::Reloaded),
        }
    }

    /// Answers from a copy that was good a moment ago, and begins its reload if that is due.
    pub(super) fn serve(
        self: &Arc<Self>,
        entry: Arc<Entry<V>>,
        source: Source,
    ) -> Resolution<K, V> {
        let now = self.now();
        let is_due = self.freshness_if_confirmed(&entry, now) == Freshness::Due;
        let is_stale = is_due && now >= entry.lifetime.fresh_until;
        let source = if is_stale { Source::Stale } else { source };
        let counter = match source {
            Source::Local => Counter::LocalHit,
            Source::Redis => Counter::RedisHit,
            Source::Stale => Counter::StaleWhileRevalidate,
            _ => Counter::Merged,
        };
        self.typed.counters.count_at(counter, now);
        let may_reload = is_due && self.typed.tier.may_reload(self.id, now);
        // The copy at hand may have been replaced or invalidated since it was read.
        let reload = may_reload.then(|| self.begin_reload(&self.typed.look_up(&self.key)));
        Resolution::Answer(self.answer_at(entry, source, now), reload.flatten())
    }

    fn may_serve(&self, copy: &Entry<V>) -> bool {
        let now = self.now();
        if self.freshness(copy, now) >= Freshness::Due {
            return !self.must_confirm_as_input(copy);
        }
        // Only the origin can confirm such a copy, and it must not be asked for all at once.
        let period = self.store.settings().local_ttl / 4;
        self.remote().is_none()
            && now < copy.confirm_by
            && self.freshness_if_confirmed(copy, now) >= Freshness::Due
            && !self.typed.admits_reload(period)
    }

    fn is_filtered_out(&self) -> bool {
        self.options.accepts_absence
            && self.typed.rival.is_none()
            && self.store.filter(&self.named).denies(self.id.into())
    }

    fn deny(&self) -> Resolution<K, V> {
        self.count(Counter::Filtered);
        let (source, age) = (Source::Filter, Duration::ZERO);
        let answer = Answer {
            key: self.place,
            value: None,
            status: Status { source, age },
            ttl: Duration::ZERO,
            is_kept: false,
            is_own: false,
            is_confirmed: false,
            input: self.input_of_denial(),
        };
        Resolution::Answer(answer, None)
    }

    /// Leads a new flight, unless the key has one or a fresh copy.
    fn begin_reload(self: &Arc<Self>, seen: &Lookup<V>) -> Option<Member<K, V>> {
        let is_fresh = |copy: &Entry<V>| self.freshness(copy, self.now()) == Freshness::Fresh;
        if seen.copy.as_deref().is_some_and(is_fresh) {
            return None;
        }
        self.enter(seen, Role::Revalidate).filter(Member::is_leader)
    }

    fn enter(self: &Arc<Self>, seen: &Lookup<V>, role: Role) -> Option<Member<K, V>> {
        let if_open = match role {
            Role::Replace => IfOpen::Replace,
            _ => IfOpen::Join,
        };
        let tags = || (self.store.tags()).hold(&self.options.tags, self.options.function);
        let (flight, is_first) = self.typed.enter(self.id, seen, if_open, tags)?;
        Some(Member::new(self, flight, role, is_first))
    }
}
