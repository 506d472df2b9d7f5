//! How far a log of invalidations has been delivered, and whose turn it is to go on.

use std::time::Duration;

use super::Store;
use crate::format::filter::may_have_filter;
use crate::redis::{MAX_POSITION, Positions, StoredCursor};
use crate::{Error, Invalidation, key};

/// How many changes are sent at once. An outage strands these, and they are too few to be widened.
const CHUNK: usize = 4096;

/// How far a numbered log of invalidations has been applied to a store's Redis.
///
/// The position is kept in Redis, on every master. Whatever makes Redis lose invalidations, such as
/// a failover or an old snapshot, takes the position back at least as far. So a relay that
/// [checks](Self::check), [applies](Self::apply) what follows the position, and then
/// [advances](Self::advance), misses nothing.
///
/// One cursor of a name has the turn at a time. That only saves work: two that advance at once do
/// no harm. Dropping a cursor gives its turn up.
#[derive(Debug)]
pub struct Cursor {
    store: Store,
    stored: StoredCursor,
    /// What the masters held at the last check or advance that succeeded.
    seen: Option<Positions>,
    wants_turn: bool,
}

/// What [`Cursor::check`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Whether this cursor has the turn.
    pub has_turn: bool,
    /// The least position that any master has.
    pub position: Option<u64>,
    /// Whether every master has one. A master that is new or has lost its data has none.
    pub is_complete: bool,
    /// If no master has one, for how long Redis has held its data; otherwise zero.
    pub unrecorded_for: Duration,
    /// Whether this process has subscribed anew since the last check, and so may have missed
    /// invalidations.
    pub has_resubscribed: bool,
    /// Whether other processes' invalidations are reaching this one.
    pub hears_messages: bool,
}

/// [Clears](Store::clear) a store that has lost invalidations. Those may have told of new keys, so
/// it also removes the filter of each cache that this process has used.
///
/// # Errors
///
/// If Redis cannot be reached. Filters may then be left.
pub async fn reset(store: &Store) -> Result<(), Error> {
    for named in store.caches() {
        if may_have_filter(&named.name) {
            store.filter(&named).remove().await?;
        }
    }
    store.clear().await
}

impl Cursor {
    /// How long a turn lasts after a check or an advance.
    pub const TURN: Duration = Duration::from_secs(2);

    /// A cursor for the log of this name, or `None` if the store has no Redis.
    #[must_use]
    pub fn new(store: &Store, name: &str) -> Option<Self> {
        Some(Self {
            store: store.clone(),
            stored: StoredCursor::new(store.link()?, &key::tag(name)),
            seen: None,
            wants_turn: false,
        })
    }

    /// Reads the position. It also takes or renews the turn if that is wanted and no other cursor
    /// has it, and gives it up if it is not wanted.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached.
    pub async fn check(&mut self, wants_turn: bool) -> Result<Progress, Error> {
        if !wants_turn {
            self.end_turn();
        }
        self.wants_turn = wants_turn;
        let (has_turn, mut now) = self.stored.check(wants_turn.then_some(Self::TURN)).await?;
        let before = self.seen.as_ref();
        if let Some(before) = before.filter(|before| before.master == now.master) {
            self.restore(before, &mut now).await?;
        }
        let position = now.keys.iter().filter_map(|(_, held)| *held).min();
        let progress = Progress {
            has_turn,
            position,
            is_complete: now.keys.iter().all(|(_, held)| held.is_some()),
            unrecorded_for: match position {
                Some(_) => Duration::ZERO,
                None => self.stored.age_of_data().await?,
            },
            has_resubscribed: before.is_some_and(|it| it.subscription != now.subscription),
            hears_messages: now.subscription.is_some(),
        };
        self.seen = Some(now);
        Ok(progress)
    }

    /// [`Invalidation::apply`] in the cursor's store, for entries of the log.
    ///
    /// The store does not replay these to a new master, since the position tells which were lost.
    /// So a busy log leaves room for the replay of the process's own invalidations.
    ///
    /// # Errors
    ///
    /// As [`Invalidation::apply`], except that it stops at a failure of Redis. So an outage does not
    /// queue so many that a cache is cleared in their place.
    pub async fn apply(&self, changes: Invalidation) -> Result<(), Error> {
        let (changes, mistake) = changes.resolve_in(&self.store);
        for chunk in changes.chunks(CHUNK).map(<[_]>::to_vec) {
            let sent = (self.store).apply_by(chunk, |link, it| link.invalidations.send_once(it));
            if let Some(delivery) = sent {
                delivery.outcome().await?;
            }
        }
        mistake.map_or(Ok(()), Err)
    }

    /// Records that everything from the position of the last check up to `position` has been
    /// applied since that check, and renews the turn. The position never goes down by this.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached, or may have lost writes since the last check: check again, and
    /// go on from there. Also if there has been no check, or `position` has over 15 digits.
    pub async fn advance(&mut self, position: u64) -> Result<(), Error> {
        let seen = (self.seen.as_mut().filter(|_| position <= MAX_POSITION)).ok_or_else(|| {
            Error::settings("a cursor advances after a check, to a position of up to 15 digits")
        })?;
        if self.wants_turn {
            drop(self.stored.turn(Self::TURN));
        }
        self.stored.write(seen, position).await?;
        for (_, held) in &mut seen.keys {
            *held = (*held).max(Some(position));
        }
        Ok(())
    }

    /// No master has been replaced, so no invalidation has been undone. A key that has been evicted
    /// or flushed, or that is new because slots have moved, gets the position that all had before.
    async fn restore(&self, before: &Positions, now: &mut Positions) -> Result<(), Error> {
        let Some(Some(known)) = before.keys.iter().map(|(_, held)| *held).min() else {
            return Ok(());
        };
        let is_new = |key: &String| before.keys.iter().all(|(old, _)| old != key);
        let is_due = |(key, held): &(String, Option<u64>)| held.is_none() || is_new(key);
        let due = Positions {
            keys: now.keys.iter().filter(|it| is_due(it)).cloned().collect(),
            ..*now
        };
        if !due.keys.is_empty() {
            self.stored.write(&due, known).await?;
            for key in now.keys.iter_mut().filter(|it| is_due(it)) {
                key.1 = key.1.max(Some(known));
            }
        }
        Ok(())
    }

    fn end_turn(&self) {
        if self.wants_turn {
            drop(self.stored.turn(Duration::ZERO));
        }
    }
}

impl Drop for Cursor {
    fn drop(&mut self) {
        self.end_turn();
    }
}
