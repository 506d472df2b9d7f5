//! A runtime that no test can pause, block or drop.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::Sleep;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("harness")
        .enable_all()
        .build()
        .expect("start the background runtime")
});

/// Sleeps on the real clock, whichever runtime polls it.
pub(crate) fn sleep(duration: Duration) -> Sleep {
    let _context = RUNTIME.enter();
    tokio::time::sleep(duration)
}
