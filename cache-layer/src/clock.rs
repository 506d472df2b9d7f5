//! Monotonic time, in a form that is cheap to store and to compare.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on a [`Clock`], in nanoseconds. Arithmetic saturates, and `NEVER` stays `NEVER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(i64);

impl Time {
    pub(crate) const LONG_AGO: Self = Self(i64::MIN);
    pub(crate) const NEVER: Self = Self(i64::MAX);

    pub(crate) const fn from_nanos(nanos: i64) -> Self {
        Self(nanos)
    }

    pub(crate) const fn as_nanos(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        if self == Self::NEVER {
            return Duration::MAX;
        }
        Duration::from_nanos(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        i64::try_from(duration.as_nanos()).map_or(Self::NEVER, |n| Self(self.0.saturating_add(n)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        if self == Self::NEVER {
            return self;
        }
        i64::try_from(duration.as_nanos())
            .map_or(Self::LONG_AGO, |n| Self(self.0.saturating_sub(n)))
    }
}

/// Where a store gets the time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    /// The host's clock, for a store that outlives runtimes or keeps step with Redis.
    System,
    /// tokio's clock, which a test can pause, counted from this instant.
    Tokio(tokio::time::Instant),
}

impl Clock {
    pub(crate) fn now(self) -> Time {
        match self {
            Self::System => system::now(),
            Self::Tokio(start) => {
                let now = tokio::time::Instant::now();
                match now.checked_duration_since(start) {
                    Some(elapsed) => Time(0) + elapsed,
                    None => Time(0) - (start - now),
                }
            }
        }
    }

    /// A time no earlier than now, at a fraction of the cost of [`Clock::now`].
    #[inline]
    pub(crate) fn soon(self) -> Time {
        match self {
            Self::System => system::soon(),
            Self::Tokio(_) => self.now(),
        }
    }

    /// Waits for `deadline`. Outside a tokio runtime there is no timer, and it waits for ever.
    pub(crate) async fn sleep_until(self, deadline: Time) {
        if deadline == Time::NEVER || tokio::runtime::Handle::try_current().is_err() {
            return std::future::pending().await;
        }
        tokio::time::sleep(deadline.since(self.now())).await;
    }
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::time::{ClockId, clock_gettime};

    use super::Time;

    /// Two ticks of the slowest kernel configuration: more than the coarse clock trails by.
    const COARSE_LAG_NANOS: i64 = 20_000_000;

    #[inline]
    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    pub(super) fn now() -> Time {
        Time(read(ClockId::Monotonic))
    }

    #[inline]
    pub(super) fn soon() -> Time {
        Time(read(ClockId::MonotonicCoarse) + COARSE_LAG_NANOS)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::sync::LazyLock;
    use std::time::Instant;

    use super::Time;

    pub(super) fn now() -> Time {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Time(0) + START.elapsed()
    }

    pub(super) use now as soon;
}
