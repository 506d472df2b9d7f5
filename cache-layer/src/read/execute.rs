//! Drives keys down the read path, with one call to the origin for those that need it.
//!
//! Batches cannot deadlock, because none waits for another's load while it owes a load of its own.

use std::convert::Infallible;
use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use slab::Slab;

use super::load::{Load, Loaded, load, load_with_soft_timeout};
use super::member::{Member, Role};
use super::{Answer, Answers, List, Loader, Origin, ReadError, Request, Value, Wanted, boxed};
use crate::cache::Status;
use crate::clock::Time;
use crate::guard::{Need, Priority, with_priority};
use crate::key::Key;
use crate::protocol::flight::Wait;
use crate::stats::Counter;

/// How many of a batch's keys are on their way to Redis, or waited for, at once.
pub(super) const WINDOW: usize = 1024;

/// Where a key goes next.
pub(super) enum Step<K: Key, V: Value> {
    LookUp,
    Wait(Member<K, V>),
    Lead(Member<K, V>),
}

/// Where a key's steps end.
pub(super) enum Resolution<K: Key, V: Value> {
    /// If the answer is due, it comes with the leader of its reload.
    Answer(Answer<V>, Option<Member<K, V>>),
    Load(Load<K, V>),
    Error(ReadError<Infallible>),
    /// It would have to wait for another's load, and may not.
    Blocked,
    /// A reload has turned out to be needless.
    Reloaded,
}

impl<K: Key, V: Value> Resolution<K, V> {
    pub(super) fn confirmed(mut self, is_confirmed: bool) -> Self {
        if let Self::Answer(answer, _) = &mut self {
            answer.is_confirmed = is_confirmed;
        }
        self
    }
}

pub(super) type Next<K, V> = ControlFlow<Resolution<K, V>, Step<K, V>>;

/// A key that has no answer yet, or whose reload has not been made.
pub(super) struct Open<K: Key, V: Value> {
    request: Arc<Request<K, V>>,
    role: Role,
    step: Step<K, V>,
}

impl<K: Key, V: Value> Open<K, V> {
    pub(super) fn new(request: Arc<Request<K, V>>, role: Role) -> Self {
        let step = Step::LookUp;
        Self {
            request,
            role,
            step,
        }
    }

    fn reload(leader: Member<K, V>) -> Self {
        Self {
            request: leader.request.clone(),
            role: Role::Revalidate,
            step: Step::Lead(leader),
        }
    }

    /// local tier → filter → flight → Redis → lease
    pub(super) async fn resolve(self, may_wait: bool) -> Resolution<K, V> {
        let Self {
            request,
            role,
            mut step,
        } = self;
        let mut wait = match role {
            Role::Revalidate => Wait::new(may_wait, true, Time::NEVER),
            _ => Wait::new(may_wait, request.merges(), request.soft_deadline()),
        };
        loop {
            let next = match step {
                Step::LookUp if role == Role::Revalidate => request.look_up_for_reload(),
                Step::LookUp => request.look_up(),
                Step::Wait(_) if !may_wait => Break(Resolution::Blocked),
                Step::Wait(waiter) => Box::pin(waiter.wait(&mut wait)).await,
                Step::Lead(leader) => leader.read_remote(&mut wait).await,
            };
            match next {
                Continue(next) => step = next,
                Break(resolution) => return resolution,
            }
        }
    }
}

/// Answers `requests` with loads that may borrow from the caller. A copy that is due is reloaded
/// by one caller, while the others are given the copy.
pub(crate) fn read<K, V, O, L, F>(
    requests: List<Arc<Request<K, V>>>,
    loader: Loader<O, L>,
) -> impl Future<Output = Result<Answers<V>, ReadError<O::Error>>>
where
    K: Key,
    V: Value,
    O: Origin<V>,
    L: FnOnce(Wanted<V>) -> F,
    F: Future<Output = O::Output>,
{
    Batch::of_calls(requests).execute(Some(loader), None, load)
}

/// Answers `requests` with loads that own their inputs, and so can go on in the background.
pub(crate) fn read_detached<K, V, O, L, F>(
    requests: List<Arc<Request<K, V>>>,
    loader: Loader<O, L>,
) -> impl Future<Output = Result<Answers<V>, ReadError<O::Error>>>
where
    K: Key,
    V: Value,
    O: Origin<V> + Send + 'static,
    L: FnOnce(Wanted<V>) -> F + Send + 'static,
    F: Future<Output = O::Output> + Send + 'static,
{
    let detach: Detach<K, V, O, L> = |batch, loader| {
        let reload = batch.execute(Some(loader), None, load).map(drop);
        Box::pin(with_priority(Priority::Background, reload))
    };
    Batch::of_calls(requests).execute(Some(loader), Some(detach), load_with_soft_timeout)
}

/// [`load`], or one like it.
type LoadFn<K, V, O, L, G> = fn(List<Load<K, V>>, Loader<O, L>, Need) -> G;

/// Makes of some reloads or audits a future that can run in the background.
type Detach<K, V, O, L> = fn(Batch<K, V>, Loader<O, L>) -> BoxFuture<'static, ()>;

struct Batch<K: Key, V: Value> {
    /// One of the requests, unless no caller waits.
    caller: Option<Arc<Request<K, V>>>,
    keys: usize,
    open: List<Open<K, V>>,
    loads: List<Load<K, V>>,
    reloads: List<Member<K, V>>,
    answers: List<Answer<V>>,
    /// Keys whose copies are to be audited.
    sampled: Vec<Arc<Request<K, V>>>,
}

impl<K: Key, V: Value> Batch<K, V> {
    fn of_calls(requests: List<Arc<Request<K, V>>>) -> Self {
        let caller = requests.first().cloned();
        let open = requests.into_iter().map(|it| Open::new(it, Role::Fill));
        Self::new(open.collect(), caller)
    }

    fn of_reloads(leaders: List<Member<K, V>>) -> Self {
        Self::new(leaders.into_iter().map(Open::reload).collect(), None)
    }

    fn new(open: List<Open<K, V>>, caller: Option<Arc<Request<K, V>>>) -> Self {
        Self {
            caller,
            keys: open.len(),
            open,
            loads: List::new(),
            reloads: List::new(),
            answers: List::new(),
            sampled: Vec::new(),
        }
    }

    /// resolve → guard → origin → commit, until no key is open
    ///
    /// Nested calls each have this on the stack, so all but the load itself is in other functions.
    #[expect(
        clippy::manual_async_fn,
        reason = "an `async fn` holds its arguments twice"
    )]
    fn execute<O, L, E, G>(
        mut self,
        mut loaders: Option<Loader<O, L>>,
        detach: Option<Detach<K, V, O, L>>,
        load: LoadFn<K, V, O, L, G>,
    ) -> impl Future<Output = Result<Answers<V>, ReadError<E>>>
    where
        G: Future<Output = Loaded<V, E>>,
    {
        async move {
            // A single key has no load of its own to put first, so it may wait from the start.
            let mut may_wait = self.open.len() == 1;
            loop {
                let resolved = pin!(self.resolve(may_wait)).await;
                if let Err(error) = resolved {
                    return self.fail(error.widen());
                }
                // A wait has ended in a load. Other keys may have come free for the same one.
                if may_wait && !self.open.is_empty() {
                    may_wait = false;
                    continue;
                }
                if !self.reloads.is_empty() {
                    boxed(|| self.reload(&mut loaders, detach)).await;
                }
                // A load's state is large, and a call that finds its answer should not hold it.
                if let Some(loading) = self.start_load(&mut loaders, load) {
                    match loading.await {
                        Ok(answers) => self.answers.extend(answers),
                        Err(error) => return self.fail(error),
                    }
                }
                if self.open.is_empty() {
                    break;
                }
                may_wait = true;
            }
            if !self.sampled.is_empty() {
                boxed(|| self.audit(loaders, detach, load)).await;
            }
            self.finish()
        }
    }

    /// Takes the open keys as far as they go. If it may wait, it stops at the first that needs a
    /// load.
    async fn resolve(&mut self, may_wait: bool) -> Result<(), ReadError<Infallible>> {
        if self.open.len() > 1 {
            return Box::pin(self.resolve_together(may_wait)).await;
        }
        let Some(open) = self.open.pop() else {
            return Ok(());
        };
        let again = Open::new(open.request.clone(), open.role);
        self.note(open.resolve(may_wait).await, again)
    }

    async fn resolve_together(&mut self, may_wait: bool) -> Result<(), ReadError<Infallible>> {
        let mut rest = take(&mut self.open).into_iter();
        let (mut started, mut running) = (Slab::new(), FuturesUnordered::new());
        while !may_wait || (self.loads.is_empty() && self.reloads.is_empty()) {
            while running.len() < WINDOW
                && let Some(open) = rest.next()
            {
                let slot = started.insert(Open::new(open.request.clone(), open.role));
                running.push(async move { (slot, open.resolve(may_wait).await) });
            }
            let Some((slot, resolution)) = running.next().await else {
                break;
            };
            self.note(resolution, started.remove(slot))?;
        }
        self.open.extend(started.drain().chain(rest));
        Ok(())
    }

    /// `again` is the key as it is opened again if it was blocked.
    fn note(
        &mut self,
        resolution: Resolution<K, V>,
        again: Open<K, V>,
    ) -> Result<(), ReadError<Infallible>> {
        match resolution {
            Resolution::Answer(answer, reload) => {
                if reload.is_none() && again.request.is_sampled(&answer) {
                    self.sampled.push(again.request);
                }
                self.answers.push(answer);
                self.reloads.extend(reload);
            }
            Resolution::Load(load) => self.loads.push(load),
            Resolution::Error(error) => return Err(error),
            Resolution::Blocked => self.open.push(again),
            Resolution::Reloaded => {}
        }
        Ok(())
    }

    /// Takes the reloads to the background, or else makes them this caller's loads.
    async fn reload<O, L>(
        &mut self,
        loaders: &mut Option<Loader<O, L>>,
        detach: Option<Detach<K, V, O, L>>,
    ) {
        let leaders = take(&mut self.reloads);
        if let Some(detach) = detach {
            let request = &leaders[0].request;
            let Some(slot) = request.store.background_slot() else {
                return;
            };
            let keys = leaders.iter().map(|it| it.request.place).collect();
            let recheck = loaders.as_mut().and_then(|it| it.recheck.as_mut());
            if let Some(task) = request.background_task(recheck, keys).await {
                if let Some(loader) = Loader::next(loaders) {
                    task.run(slot, detach(Self::of_reloads(leaders), loader));
                }
                return;
            }
        }
        // The caller has answers for those that another process is making, and does not wait.
        let mut reloads = Self::of_reloads(leaders);
        drop(reloads.resolve(false).await);
        self.loads.extend(reloads.loads);
    }

    /// Loads the sampled keys in the background, or if the loader borrows, for a short while here.
    async fn audit<O, L, G: Future>(
        &mut self,
        loader: Option<Loader<O, L>>,
        detach: Option<Detach<K, V, O, L>>,
        load: LoadFn<K, V, O, L, G>,
    ) {
        let Some(mut loader) = loader else { return };
        self.sampled.sort_unstable_by_key(|request| request.place);
        let mut audits = Self::new(List::new(), None);
        audits.loads = (self.sampled.iter().filter_map(Request::begin_audit)).collect();
        let Some(request) = audits.loads.first().map(|load| load.request.clone()) else {
            return;
        };
        let Some(detach) = detach else {
            let loading = Box::pin(load(audits.loads, loader, Need::Background)).map(drop);
            return request.audit_inline(loading).await;
        };
        let keys = audits.loads.iter().map(|it| it.request.place).collect();
        if let Some(slot) = request.store.background_slot()
            && let Some(task) = request.background_task(loader.recheck.as_mut(), keys).await
        {
            task.run(slot, detach(audits, loader));
        }
    }

    fn start_load<O, L, G>(
        &mut self,
        loaders: &mut Option<Loader<O, L>>,
        load: LoadFn<K, V, O, L, G>,
    ) -> Option<Pin<Box<G>>> {
        if self.loads.is_empty() {
            return None;
        }
        let loader = Loader::next(loaders)?;
        let mut loads = take(&mut self.loads);
        loads.sort_unstable_by_key(|load| load.request.place);
        let need = match self.caller {
            None => Need::Background,
            Some(_) if loads.iter().all(Load::has_stale) => Need::Freshness,
            Some(_) => Need::Answer,
        };
        Some(Box::pin(load(loads, loader, need)))
    }

    fn fail<E>(&self, error: ReadError<E>) -> Result<Answers<V>, ReadError<E>> {
        if let Some(caller) = &self.caller {
            caller.context.report(None);
            if error.is_failure() {
                (self.answers.len()..self.keys).for_each(|_| caller.count(Counter::Failed));
            }
            (caller.context.inputs()).inspect(|inputs| inputs.note_change(Time::NEVER));
        }
        Err(error)
    }

    fn finish<E>(&mut self) -> Result<Answers<V>, E> {
        if let Some(caller) = &self.caller {
            caller.pass_up(&self.answers);
            // A key's reload takes the place of its copy.
            let (mut seen, is_one) = (HashSet::default(), self.answers.len() == 1);
            let latest = (self.answers.iter().rev()).filter(|it| is_one || seen.insert(it.key));
            let statuses = latest.map(|answer| answer.status);
            caller.context.report(statuses.reduce(Status::furthest));
        }
        Ok(Answers(take(&mut self.answers)))
    }
}
