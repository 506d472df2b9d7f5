//! Getting the lease on an entry, waiting for its holder, and keeping it.

use std::mem::replace;
use std::time::Duration;

use crate::clock::Time;

/// How often a waiter looks for itself: as a safety net, and where there are no messages.
const SLOW_POLL: Duration = Duration::from_secs(1);
const FAST_POLL: Duration = Duration::from_millis(50);

/// An entry that changes between every read and claim is given up on after this many.
const MAX_CHANGES: u32 = 8;

/// A waiter whose own reads are quick gives up after this many entries that arrived expired.
const MAX_EXPIRED: u32 = 3;

/// A process sends at most one renewal in this time, on average.
const RENEWAL_INTERVAL: Duration = Duration::from_micros(200);

/// With fewer leases than this, a slow round of renewals is not slow because of their number.
const MANY_LEASES: usize = 1024;

/// The scripts take a lease of an hour for junk.
const MAX_PERIOD: Duration = Duration::from_secs(10 * 60);

/// What to do about a lease that another load holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contention {
    /// Ask to be woken when it ends.
    Wait,
    /// Share its token. The first to store wins, and an invalidation still fences all.
    Join,
    /// Replace its token, which fences it.
    Steal,
}

/// What a read shows about the life of an entry, when it has found no fresh value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remains {
    /// The stamp of the record that it found, if any.
    pub(crate) stamp: Option<u64>,
    /// The `ttl` of that record, if it would do but for its age.
    pub(crate) expired: Option<Duration>,
    /// How long the read took.
    pub(crate) took: Duration,
    /// The read took as long as a value is served, so one may have come and gone unseen.
    pub(crate) outlasts_value: bool,
    /// The same for an absence, whose life can be far shorter.
    pub(crate) outlasts_absence: bool,
}

/// One leader's attempts to get a lease.
#[derive(Debug, Default)]
pub(crate) struct LeaseWait {
    /// The lease that this process is listed as waiting for, and when that runs out.
    holder: Option<(String, Time)>,
    last_read: Remains,
    /// It has gone on once after a read that may have missed an absence.
    has_retried: bool,
    expired: u32,
    changes: u32,
    /// When the claims that have found the entry changed, one after another, began to.
    changing_since: Option<Time>,
}

impl LeaseWait {
    /// Comes before [`Self::on_miss`]. Says whether the lease that was waited for has ended with an
    /// entry that expired before it could be read. The next holder's would too, so the call
    /// loads without a lease.
    ///
    /// Holders are not counted instead, since a run of cancelled loads would then start a stampede.
    pub(crate) fn is_too_late(
        &mut self,
        seen: Option<(&str, Time)>,
        remains: Remains,
        now: Time,
    ) -> bool {
        let is_new = replace(&mut self.last_read, remains).stamp != remains.stamp;
        let has_ended = (self.holder.as_ref()).is_some_and(|(token, _)| !is_held(token, seen, now));
        let expired = remains.expired.filter(|_| has_ended && is_new);
        self.expired += u32::from(expired.is_some());
        // After a quick read it was the holder that was slow, and the next may be nearer to Redis.
        // But if the value is large, every holder is slow.
        let is_distant = expired.is_some_and(|ttl| remains.took >= ttl / 4);
        is_distant || self.expired >= MAX_EXPIRED || (has_ended && self.is_read_too_slow())
    }

    /// A read found no value, and the lease `seen` with its end. Says whether to claim the lease,
    /// or else to go on waiting.
    pub(crate) fn on_miss(
        &mut self,
        seen: Option<(&str, Time)>,
        contention: Contention,
        now: Time,
    ) -> bool {
        self.holder.take_if(|(token, until)| {
            contention != Contention::Wait || !is_held(token, seen, now) || now >= *until
        });
        self.holder.is_none()
    }

    /// A claim found the lease held.
    pub(crate) fn on_held(&mut self, token: String, left: Duration, now: Time) {
        self.holder = Some((token, now + left));
        self.changing_since = None;
    }

    /// A claim found that the entry was written after the read. Says whether to read again.
    ///
    /// Over a link that is slower than the entry's life, every read finds it expired and every claim
    /// finds it rewritten, so that is tried for one `timeout` only, and not after a slow read.
    pub(crate) fn on_changed(&mut self, timeout: Duration, now: Time) -> bool {
        self.changes += 1;
        !self.is_read_too_slow()
            && self.changes < MAX_CHANGES
            && now < *self.changing_since.get_or_insert(now) + timeout
    }

    /// Whether reading again is of no use, since entries end sooner than they can be read. If only
    /// an absence would, the key may well have a value, and so it gets one more try.
    fn is_read_too_slow(&mut self) -> bool {
        let read = self.last_read;
        read.outlasts_value || (read.outlasts_absence && replace(&mut self.has_retried, true))
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.holder.is_some()
    }

    /// When to read again, unless a message comes first.
    pub(crate) fn next_read(&self, hears_messages: bool, now: Time) -> Time {
        let poll = if hears_messages { SLOW_POLL } else { FAST_POLL };
        (now + poll).min(self.holder.as_ref().map_or(now, |(_, until)| *until))
    }
}

/// A shared token stays when it is freed, so its end is looked at too.
fn is_held(token: &str, seen: Option<(&str, Time)>, now: Time) -> bool {
    seen.is_some_and(|(seen, ends)| seen == token && now < ends)
}

/// How long a lease is taken or renewed for, and when it is renewed next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LeaseTerm {
    pub(crate) length: Duration,
    pub(crate) renew_after: Duration,
}

/// Lengthens the terms of a process that holds thousands of leases, or renewing them would leave
/// Redis and the link no time to store their entries.
#[derive(Debug, Default)]
pub(crate) struct RenewalPace {
    slowest_round: Duration,
}

impl RenewalPace {
    /// The term for a process that holds `held` leases.
    pub(crate) fn term(&self, lease: Duration, held: usize) -> LeaseTerm {
        let by_rate = RENEWAL_INTERVAL * held.try_into().unwrap_or(u32::MAX);
        // A lease that falls due just after a round has begun waits for that and for the next.
        let by_link = self.slowest_round.saturating_mul(4);
        let renew_after = by_rate.max(by_link).min(MAX_PERIOD).max(lease / 4);
        LeaseTerm {
            length: renew_after + renew_after.max(lease - lease / 4),
            renew_after,
        }
    }

    /// A round of renewals has ended, and `held` leases are left.
    pub(crate) fn on_round(&mut self, took: Duration, held: usize) {
        self.slowest_round = match held {
            ..MANY_LEASES => Duration::ZERO,
            _ => self.slowest_round.max(took),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::super::at;
    use super::*;

    #[test]
    fn a_waiter_claims_again_only_when_the_lease_is_gone_replaced_freed_or_due() {
        for (seen, contention, millis, claims) in [
            (Some(("a", at(3000))), Contention::Wait, 10, false),
            (None, Contention::Wait, 10, true),
            (Some(("b", at(3000))), Contention::Wait, 10, true),
            (Some(("a", at(0))), Contention::Wait, 10, true),
            (Some(("a", at(9000))), Contention::Wait, 3000, true),
            (Some(("a", at(3000))), Contention::Join, 10, true),
        ] {
            let mut wait = LeaseWait::default();
            wait.on_held("a".to_owned(), Duration::from_secs(3), at(0));
            assert_eq!(wait.on_miss(seen, contention, at(millis)), claims);
        }
    }

    #[test]
    fn a_waiter_is_too_late_only_if_the_holders_entry_can_have_expired() {
        let remains = |stamp, has_expired: bool, millis| Remains {
            stamp,
            expired: has_expired.then_some(Duration::from_millis(300)),
            took: Duration::from_millis(millis),
            outlasts_value: millis >= 300,
            outlasts_absence: millis >= 300,
        };
        let (old, next) = (remains(Some(1), true, 75), Some(("b", at(3000))));
        for (seen, remains, is_too_late) in [
            (next, remains(Some(2), true, 75), true),
            (next, remains(None, false, 300), true),
            (next, remains(Some(2), true, 74), false),
            // The holder was cancelled, or what it stored was invalidated.
            (next, old, false),
            (next, remains(Some(2), false, 75), false),
            (None, remains(None, false, 75), false),
            (Some(("a", at(3000))), remains(None, false, 300), false),
        ] {
            let mut wait = LeaseWait::default();
            assert!(!wait.is_too_late(None, old, at(0)));
            wait.on_held("a".to_owned(), Duration::from_secs(3), at(0));
            assert_eq!(wait.is_too_late(seen, remains, at(10)), is_too_late);
        }
    }

    #[test]
    fn a_waiter_polls_and_does_not_sleep_past_the_lease() {
        let mut wait = LeaseWait::default();
        wait.on_held("a".to_owned(), Duration::from_secs(3), at(0));
        let reads = [(true, 0), (false, 0), (true, 2500)];
        let reads = reads.map(|(hears, millis)| wait.next_read(hears, at(millis)));
        assert_eq!(reads, [at(1000), at(50), at(3000)]);
    }

    #[test]
    fn an_entry_that_keeps_changing_is_read_again_for_a_timeout_since_the_last_wait() {
        let (mut wait, timeout) = (LeaseWait::default(), Duration::from_millis(250));
        assert!(wait.on_changed(timeout, at(0)));
        wait.on_held("a".to_owned(), Duration::from_secs(3), at(10));
        let reads_again = [2000, 2249, 2250].map(|now| wait.on_changed(timeout, at(now)));
        assert_eq!(reads_again, [true, true, false]);
    }

    #[test]
    fn an_entry_that_changed_is_not_read_again_if_that_takes_as_long_as_it_lasts() {
        let (mut wait, mut slow) = (LeaseWait::default(), Remains::default());
        slow.outlasts_value = true;
        assert!(!wait.is_too_late(None, slow, at(0)));
        assert!(!wait.on_changed(Duration::from_millis(250), at(0)));
    }

    #[test]
    fn renewals_keep_to_a_rate_however_many_leases_are_held() {
        let pace = RenewalPace::default();
        let terms = [1, 3750, 100_000].map(|held| pace.term(Duration::from_secs(3), held));
        let millis = terms.map(|term| (term.renew_after.as_millis(), term.length.as_millis()));
        assert_eq!(millis, [(750, 3000), (750, 3000), (20_000, 40_000)]);
    }

    #[test]
    fn a_slow_round_lengthens_the_term_only_while_many_leases_are_held() {
        let mut pace = RenewalPace::default();
        let lengths = [(2, 2000), (0, 2000), (2, 10)].map(|(seconds, held)| {
            pace.on_round(Duration::from_secs(seconds), held);
            pace.term(Duration::from_secs(3), held).length.as_secs()
        });
        assert_eq!(lengths, [16, 16, 3]);
    }
}
