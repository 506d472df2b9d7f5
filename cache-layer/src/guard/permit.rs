//! Leave for one call, given back by `Drop`.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Sleep;

use super::{
    Guard, RejectCause, Rejected,
    breaker::Pass,
    clock::Nanos,
    loan::{Loan, Turn},
    scope,
    window::Outcome,
};

/// What a permit holds of the bulkhead.
#[derive(Debug)]
pub(super) enum Claim {
    /// A slot of its own.
    Slot,
    /// The enclosing call's slot, for this turn.
    Borrowed(Turn),
    /// The enclosing call's slot, without taking turns: the guard only observes.
    Shared(Arc<Loan>),
    /// No slot: the call met a limit, but the guard only observes.
    Excused,
    /// Nothing any more: the claim has moved to the permit's [`Loan`].
    Moved,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unused,
    Running,
    Answered { slow: bool },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unknown,
    Succeeded,
    Failed,
    /// Told to the breaker, which hears of each call once.
    Reported,
}

/// Leave for one call to the origin. Dropping it frees everything, with no verdict.
#[derive(Debug)]
pub(crate) struct Permit {
    guard: Guard,
    claim: Claim,
    pass: Option<Pass>,
    loan: Option<Arc<Loan>>,
    admitted_at: Nanos,
    stage: Stage,
    verdict: Verdict,
}

impl Permit {
    #[inline]
    pub(super) fn new(guard: &Guard, claim: Claim, now: Nanos) -> Self {
        Self {
            guard: Guard {
                inner: guard.inner.for_this_thread(),
            },
            claim,
            pass: None,
            loan: None,
            admitted_at: now,
            stage: Stage::Unused,
            verdict: Verdict::Unknown,
        }
    }

    #[inline]
    pub(super) fn carry(&mut self, pass: Pass) {
        self.pass = Some(pass);
    }

    /// Runs `future` under the timeout, which counts from admission, and lends it this permit.
    pub(crate) fn run<F: Future>(&mut self, future: F) -> Run<'_, F> {
        Run {
            permit: self,
            future,
            timer: None,
        }
    }

    /// Ends the call. `failed` says whether the origin was at fault.
    #[inline]
    pub(crate) fn finish(mut self, failed: bool) {
        self.judge(failed);
    }

    /// Gives the breaker its verdict now, and keeps the slot.
    pub(crate) fn report(&mut self, failed: bool) {
        self.judge(failed);
        self.settle();
    }

    /// Notes that the answer is streaming well. A probe that has done so for a second has
    /// succeeded, or streams that never end would keep the breaker from closing.
    #[cfg(feature = "http")]
    pub(crate) fn streaming(&mut self) {
        let probed_at = self.pass.as_ref().and_then(|pass| pass.probe);
        if probed_at.is_some_and(|at| self.guard.inner.clock.since(at).as_secs() >= 1) {
            self.report(false);
        }
    }

    /// Runs `f` with this permit on loan to the calls that it makes.
    #[inline]
    pub(crate) fn enter<T>(&mut self, f: impl FnOnce() -> T) -> T {
        scope::enter(self.guard.id(), &mut self.loan, f)
    }

    /// One poll of [`run`](Self::run). `timer` starts as `None`, and is armed only if the call
    /// has to wait.
    #[inline]
    pub(crate) fn poll_run<T>(
        &mut self,
        cx: &mut Context<'_>,
        timer: Pin<&mut Option<Sleep>>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Rejected>> {
        if self.stage != Stage::Running {
            self.set_stage(Stage::Running);
        }
        let result = match self.enter(|| poll(cx)) {
            Poll::Ready(output) => Ok(output),
            Poll::Pending => Err(ready!(self.poll_timeout(cx, timer))),
        };
        self.answer();
        Poll::Ready(result)
    }

    fn poll_timeout(
        &mut self,
        cx: &mut Context<'_>,
        mut timer: Pin<&mut Option<Sleep>>,
    ) -> Poll<Rejected> {
        let inner = &*self.guard.inner;
        let Some(timeout) = inner.timeout.filter(|_| !inner.observe_only) else {
            return Poll::Pending;
        };
        if timer.is_none() {
            let left = timeout.saturating_sub(inner.clock.since(self.admitted_at));
            timer.set(Some(tokio::time::sleep(left)));
        }
        if let Some(timer) = timer.as_pin_mut() {
            // A call that uses up the task's budget on every poll must not starve its own timer.
            ready!(Pin::new(&mut tokio::task::unconstrained(timer)).poll(cx));
        }
        self.judge(true);
        Poll::Ready(self.guard.reject(RejectCause::Timeout.into()))
    }

    #[inline]
    fn set_stage(&mut self, stage: Stage) {
        self.stage = stage;
        if let Claim::Borrowed(turn) = &self.claim {
            turn.set_busy(stage == Stage::Running);
        }
    }

    /// Stops the call's clock, which is read only if a setting depends on it.
    #[inline]
    fn answer(&mut self) {
        let inner = &*self.guard.inner;
        let took = |limit| inner.clock.since(self.admitted_at) >= limit;
        let slow = inner.circuit.settings().slow_after.is_some_and(took);
        if inner.observe_only
            && self.pass.is_some()
            && self.verdict == Verdict::Unknown
            && inner.timeout.is_some_and(took)
        {
            inner.counters.count(RejectCause::Timeout);
            self.judge(true);
        }
        self.set_stage(Stage::Answered { slow });
    }

    /// Sets the verdict that dropping the permit will give. A failure is never overruled.
    #[inline]
    pub(crate) fn judge(&mut self, failed: bool) {
        self.verdict = match self.verdict {
            Verdict::Unknown | Verdict::Succeeded if failed => Verdict::Failed,
            Verdict::Unknown => Verdict::Succeeded,
            settled => settled,
        };
    }

    #[inline]
    fn settle(&mut self) {
        if self.loan.as_ref().is_some_and(|loan| loan.has_failed()) {
            self.judge(true);
        }
        let verdict = mem::replace(&mut self.verdict, Verdict::Reported);
        let failed = verdict == Verdict::Failed;
        match &self.claim {
            _ if verdict == Verdict::Reported => {}
            Claim::Borrowed(turn) if failed => turn.fail(),
            Claim::Shared(loan) if failed => loan.fail(),
            Claim::Borrowed(_) | Claim::Shared(_) | Claim::Moved => {}
            Claim::Slot | Claim::Excused => {
                let inner = &*self.guard.inner;
                let slow = self.stage == Stage::Answered { slow: true };
                if failed {
                    inner.counters.failed.fetch_add(1, Relaxed);
                }
                if slow {
                    inner.counters.slow.fetch_add(1, Relaxed);
                }
                if let Some(pass) = self.pass.take() {
                    let known = slow || verdict != Verdict::Unknown;
                    let outcome = known.then_some(Outcome { failed, slow });
                    inner.circuit.settle(&pass, outcome, &inner.clock);
                }
            }
        }
    }

    /// Leaves the slot with the borrowers that remain, and the verdict too while one of them
    /// could still change it.
    fn bequeath(&mut self, loan: &Loan) {
        if self.verdict == Verdict::Failed || loan.has_failed() {
            self.report(true);
        }
        loan.keep(Self {
            guard: self.guard.clone(),
            claim: mem::replace(&mut self.claim, Claim::Moved),
            pass: self.pass.take(),
            loan: None,
            ..*self
        });
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        if self.stage == Stage::Running {
            self.answer();
        }
        if let Some(loan) = self.loan.take() {
            return self.bequeath(&loan);
        }
        // The verdict comes first, so that the waiter who gets the slot meets the breaker that
        // this call opened.
        self.settle();
        match self.claim {
            Claim::Slot => self.guard.inner.bulkhead.release(),
            Claim::Excused => _ = self.guard.inner.counters.excused.fetch_sub(1, Relaxed),
            Claim::Borrowed(_) | Claim::Shared(_) | Claim::Moved => {}
        }
    }
}

/// The future of [`Permit::run`].
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub(crate) struct Run<'a, F> {
    permit: &'a mut Permit,
    #[pin]
    future: F,
    #[pin]
    timer: Option<Sleep>,
}

impl<F: Future> Future for Run<'_, F> {
    type Output = Result<F::Output, Rejected>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        (this.permit).poll_run(cx, this.timer, |cx| this.future.poll(cx))
    }
}
