use std::{
    future::{pending, ready},
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use cache_layer::{Breaker, Guard, GuardBuilder, RejectCause, Rejected};
use futures_util::FutureExt;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn db() -> GuardBuilder {
    Guard::builder("db")
}

/// A guard whose breaker opens on the first failure.
pub(crate) fn touchy() -> GuardBuilder {
    db().breaker(Breaker::new().window(1).min_calls(1))
}

/// Runs `future` as a call that succeeds.
pub(crate) async fn pass<F: Future>(guard: &Guard, future: F) -> Result<F::Output, Rejected> {
    guard.call(future, |_| false).await
}

pub(crate) async fn succeed(guard: &Guard) -> Result<(), RejectCause> {
    pass(guard, ready(())).await.map_err(|error| error.cause())
}

pub(crate) async fn fail(guard: &Guard) -> Result<(), RejectCause> {
    let result = guard.call(ready(()), |()| true).await;
    result.map_err(|error| error.cause())
}

/// How many of `calls` calls in a row are admitted.
pub(crate) async fn admitted_of(guard: &Guard, calls: usize) -> usize {
    let mut admitted = 0;
    for _ in 0..calls {
        admitted += usize::from(succeed(guard).await.is_ok());
    }
    admitted
}

/// Polls `future` once, and expects it to wait.
#[track_caller]
pub(crate) fn start<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(future.as_mut().now_or_never().is_none(), "it ended at once");
    future
}

/// A call that runs, or queues, until it is dropped.
#[track_caller]
pub(crate) fn hang(guard: &Guard) -> Pin<Box<impl Future<Output = Result<(), Rejected>>>> {
    start(pass(guard, pending()))
}

/// Records how many calls were in it at once.
#[derive(Default)]
pub(crate) struct Origin {
    running: AtomicUsize,
    peak: AtomicUsize,
}

impl Origin {
    pub(crate) async fn work(&self, work: impl Future<Output = ()>) {
        let running = self.running.fetch_add(1, SeqCst) + 1;
        self.peak.fetch_max(running, SeqCst);
        work.await;
        self.running.fetch_sub(1, SeqCst);
    }

    pub(crate) fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }
}

#[cfg(feature = "http")]
pub(crate) async fn eventually(what: &str, condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(ms(2)).await;
        }
    };
    tokio::time::timeout(secs(30), poll).await.expect(what);
}
