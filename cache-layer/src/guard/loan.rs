//! A permit lent to the calls nested in its own, one at a time.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Permit;

/// The least time for which a borrower must sit idle before those behind it give up.
const MIN_STALL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Loan {
    turn: Semaphore,
    /// Whether the borrower's call has been polled and has not answered yet.
    busy: AtomicBool,
    /// Changes whenever a borrower starts, answers or leaves.
    progress: AtomicU64,
    failed: AtomicBool,
    /// The lent permit, once its own call has ended. A borrower can outlive that call, and the
    /// origin is in use until it ends too.
    lender: OnceLock<Permit>,
}

impl Loan {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            turn: Semaphore::new(1),
            busy: AtomicBool::new(false),
            progress: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            lender: OnceLock::new(),
        })
    }

    pub(super) fn try_borrow(self: &Arc<Self>) -> Option<Turn> {
        self.turn.try_acquire().ok().map(|turn| self.lend(turn))
    }

    /// Waits for as long as the borrowers ahead are at work.
    ///
    /// One that holds its turn without running, such as a response whose body is unread, may be
    /// waiting for this very caller. That would be a deadlock, so it ends in `None`.
    pub(super) async fn borrow(self: &Arc<Self>, max_wait: Duration) -> Option<Turn> {
        let mut turn = pin!(self.turn.acquire());
        loop {
            let before = self.progress.load(Relaxed);
            if let Ok(turn) = tokio::time::timeout(max_wait.max(MIN_STALL), &mut turn).await {
                return turn.ok().map(|turn| self.lend(turn));
            }
            if !self.busy.load(Relaxed) && self.progress.load(Relaxed) == before {
                return None;
            }
        }
    }

    fn lend(self: &Arc<Self>, turn: SemaphorePermit<'_>) -> Turn {
        turn.forget();
        Turn(Arc::clone(self))
    }

    /// Makes the lender's call count as failed.
    pub(super) fn fail(&self) {
        self.failed.store(true, Relaxed);
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Keeps `lender` until the last borrower is done.
    pub(super) fn keep(&self, lender: Permit) {
        self.lender.get_or_init(|| lender);
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(lender) = self.lender.take()
            && self.has_failed()
        {
            lender.finish(true);
        }
    }
}

/// One borrower's use of a [`Loan`].
#[derive(Debug)]
pub(super) struct Turn(Arc<Loan>);

impl Turn {
    pub(super) fn set_busy(&self, busy: bool) {
        self.0.progress.fetch_add(1, Relaxed);
        self.0.busy.store(busy, Relaxed);
    }

    pub(super) fn fail(&self) {
        self.0.fail();
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set_busy(false);
        self.0.turn.add_permits(1);
    }
}
