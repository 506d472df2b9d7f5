//! Waiting on conditions instead of sleeping.

use std::panic::Location;
use std::time::Duration;

use crate::background;

/// How long any wait lasts before it fails the test. Only a broken test gets this far.
pub const DEADLINE: Duration = Duration::from_secs(30);

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What a condition returns: a `bool`, or an `Option` of the value that is awaited.
pub trait Outcome {
    /// What the wait gives back.
    type Value;

    /// `Some` when the condition holds.
    fn into_value(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_value(self) -> Self {
        self
    }
}

/// Awaits `future`, and panics with `what` if that takes longer than [`DEADLINE`].
#[track_caller]
pub fn within<F: IntoFuture>(what: &str, future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    async move {
        tokio::select! {
            biased;
            output = future.into_future() => output,
            () = background::sleep(DEADLINE) => {
                panic!("{caller}: waited {DEADLINE:?} in vain for: {what}")
            }
        }
    }
}

/// Polls `condition` until it holds, and panics with `what` after [`DEADLINE`].
///
/// The pauses between polls are tokio's, so a paused clock moves on and timers fire.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// cache_layer_tests::eventually("the task ends", || task.is_finished()).await;
/// # }
/// ```
#[track_caller]
pub fn eventually<O: Outcome>(
    what: &str,
    mut condition: impl FnMut() -> O,
) -> impl Future<Output = O::Value> {
    within(what, async move {
        loop {
            if let Some(value) = condition().into_value() {
                return value;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

/// Like [`eventually`], for a condition such as `|| async { .. }`.
#[track_caller]
pub fn eventually_async<O: Outcome, F: Future<Output = O>>(
    what: &str,
    mut condition: impl FnMut() -> F,
) -> impl Future<Output = O::Value> {
    within(what, async move {
        loop {
            if let Some(value) = condition().await.into_value() {
                return value;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
}

/// Polls on the real clock alone: waiting for a server must not move a test's paused clock.
#[track_caller]
pub(crate) fn until<O: Outcome, F: Future<Output = O>>(
    what: &str,
    mut condition: impl FnMut() -> F,
) -> impl Future<Output = O::Value> {
    within(what, async move {
        loop {
            if let Some(value) = condition().await.into_value() {
                return value;
            }
            // tokio does not advance a paused clock while a blocking task runs.
            let _ = tokio::task::spawn_blocking(|| std::thread::sleep(POLL_INTERVAL)).await;
        }
    })
}
