//! The call to the origin, and every way in which it can end without a value.
//!
//! Each nested call has `load` and `call_origin` on the stack, so they leave the work to others.

use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{BoxFuture, Either};
use tracing::Instrument;

use super::audit::{self, Sample};
use super::commit::{commit_all, commit_locally};
use super::derivation::Derivation;
use super::exit::Exit;
use super::member::{Member, Role};
use super::{Answer, List, Loader, Origin, ReadError, Recheck, Request, Value, Verdict, Wanted};
use crate::cache::{Context, Failure, Fill, Inputs, Outcome, Provenance, Source};
use crate::clock::Time;
use crate::format::entry::Basis;
use crate::format::message::Release;
use crate::guard::{Demand, Need, Permit, Rejected};
use crate::key::Key;
use crate::local::{Entry, Generation};
use crate::protocol::flight::Setback;
use crate::protocol::freshness::Freshness;
use crate::redis::{Fault, Lease};
use crate::stats::origin::Ending;
use crate::stats::{Cause, Counter};

/// One key that a call must load. Dropping it frees the lease and then the leader's place, so that
/// one waiter takes over at once.
pub(super) struct Load<K: Key, V: Value> {
    pub(super) request: Arc<Request<K, V>>,
    pub(super) lease: LeaseState,
    /// An uncached load has one only if it can fall back on a flight's copy.
    pub(super) member: Option<Member<K, V>>,
    pub(super) began_at: Time,
    pub(super) generation: Generation,
    pub(super) cause: Cause,
    /// What an audit's load is compared with.
    pub(super) sample: Option<Box<Sample>>,
}

pub(super) enum LeaseState {
    /// With the time of the key's last invalidation, as far as Redis knows it. Boxed, since a load
    /// is moved many times.
    Held(Box<Lease>, Time),
    Unasked,
    Failed(Fault),
}

pub(super) type Loaded<V, E> = Result<List<Answer<V>>, ReadError<E>>;

type Committing<V> = BoxFuture<'static, List<Answer<V>>>;

/// Loads and commits all of `loads`, which is not empty. It fails unless every key gets a value,
/// if only a stale one.
#[expect(
    clippy::manual_async_fn,
    reason = "an `async fn` holds its arguments twice"
)]
pub(super) fn load<K, V, O, L, F>(
    mut loads: List<Load<K, V>>,
    Loader {
        origin,
        call,
        recheck,
        ..
    }: Loader<O, L>,
    need: Need,
) -> impl Future<Output = Loaded<V, O::Error>>
where
    K: Key,
    V: Value,
    O: Origin<V>,
    L: FnOnce(Wanted<V>) -> F,
    F: Future<Output = O::Output>,
{
    async move {
        if let Some(answers) = loads[0].old_copy_as_answer() {
            return Ok(answers);
        }
        let (context, mut permit) = (context_of(&loads, need), None);
        // The output may not be `Send`, so it is out of scope before the next `await`.
        let committing = {
            let output = pin!(call_origin(&loads, (need, &context), &mut permit, call)).await;
            match settle(
                &mut loads,
                (&origin, &recheck),
                (need, &context),
                output,
                &mut permit,
            ) {
                Continue(committing) => committing,
                Break(loaded) => return loaded,
            }
        };
        Ok(committing.await)
    }
}

/// Judges the origin's output, and either ends the loads or begins their commit.
fn settle<K: Key, V: Value, O: Origin<V>>(
    loads: &mut List<Load<K, V>>,
    (origin, recheck): (&O, &Option<Recheck>),
    (need, context): (Need, &Context),
    output: Result<O::Output, Rejected>,
    permit: &mut Option<Permit>,
) -> ControlFlow<Loaded<V, O::Error>, Committing<V>> {
    let (mut loads, permit) = (take(loads), permit.take());
    let is_audit = loads[0].sample.is_some();
    if (recheck.as_ref()).is_some_and(|it| !it.holds(&loads[0].request.named)) {
        loads.iter_mut().for_each(Load::disown);
    }
    let output = match output {
        Ok(output) => output,
        Err(_) if is_audit => return Break(Ok(List::new())),
        Err(rejected) => {
            drop(permit);
            return Break(refuse(loads, rejected));
        }
    };
    let read = context.own_inputs().map(Inputs::finish).unwrap_or_default();
    let verdict = origin.judge(&places(&loads), output, permit);
    if is_audit {
        if let Verdict::Keep(found) = verdict {
            audit::compare(loads, &found, &read);
        }
        return Break(Ok(List::new()));
    }
    if need != Need::Background && !matches!(verdict, Verdict::Keep(_)) {
        loads[0].request.pass_up_unstored(&read);
    }
    match verdict {
        Verdict::Keep(found) => {
            let derivation = Derivation::new(read, &loads, &found);
            match loads.iter().all(Load::is_local) {
                true => Break(Ok(commit_locally(loads, found, &derivation))),
                false => Continue(commit_all(loads, found, derivation)),
            }
        }
        Verdict::Error(error, failure) => {
            Break(fail(loads, (origin, need), error, &failure, &read))
        }
        Verdict::Private(error) => {
            loads.iter().for_each(Load::supersede);
            let is_fault = false;
            Break(Err(ReadError::Own { error, is_fault }))
        }
    }
}

/// [`load`], but a caller that has stale copies leaves with them at its soft deadline.
pub(super) fn load_with_soft_timeout<K, V, O, L, F>(
    loads: List<Load<K, V>>,
    mut loader: Loader<O, L>,
    need: Need,
) -> impl Future<Output = Loaded<V, O::Error>>
where
    K: Key,
    V: Value,
    O: Origin<V> + Send + 'static,
    L: FnOnce(Wanted<V>) -> F + Send + 'static,
    F: Future<Output = O::Output> + Send + 'static,
{
    if loads[0].request.soft_deadline() == Time::NEVER || need != Need::Freshness {
        return Either::Left(load(loads, loader, need));
    }
    let starting = Box::pin(async move {
        let exit = Exit::prepare(&loads, loader.recheck.as_mut()).await;
        (exit, Box::pin(load(loads, loader, need)))
    });
    Either::Right(async move {
        let (exit, loading) = starting.await;
        pin!(exit.run(loading)).await
    })
}

/// guard → origin
async fn call_origin<K: Key, V: Value, F: Future>(
    loads: &[Load<K, V>],
    (need, context): (Need, &Context),
    permit: &mut Option<Permit>,
    call: impl FnOnce(Wanted<V>) -> F,
) -> Result<F::Output, Rejected> {
    pin!(admit(loads, need, permit)).await?;
    let account = Account::open(loads);
    let call = pin!(in_context(loads, context, &account, call));
    let output = match permit {
        Some(permit) => pin!(permit.run(call)).await,
        None => Ok(call.await),
    };
    account.has_returned.store(true, Relaxed);
    output
}

async fn admit<K: Key, V: Value>(
    loads: &[Load<K, V>],
    need: Need,
    permit: &mut Option<Permit>,
) -> Result<(), Rejected> {
    let request = &loads[0].request;
    if let Some(guard) = &request.options.guard {
        request.named.note_guard(guard);
        let members = loads.iter().filter_map(|load| load.member.as_ref());
        let donors: List<_> = members.map(|member| &member.flight.donors).collect();
        let cache = request.named.id;
        let need = loads[0].sample.as_ref().map_or(need, |_| Need::Audit);
        let admitted = (guard.admit_load(Demand { need, cache }, donors.into_iter())).await?;
        permit.insert(admitted).note_load();
    }
    Ok(())
}

/// What the cached calls inside the load are told, and where they leave what they read.
fn context_of<K: Key, V: Value>(loads: &[Load<K, V>], need: Need) -> Context {
    let (first, request) = (&loads[0], &loads[0].request);
    let previous = (first.previous()).and_then(|it| it.tags.dependencies().cloned());
    let is_background = need == Need::Background || request.is_for_background();
    let mut inputs = Inputs::new(
        &request.store,
        (request.options.inherits, is_background),
        first.began_at,
        previous,
    );
    if let Some(sample) = &first.sample {
        inputs = inputs.for_audit(sample.share_of_inputs());
    }
    (loads.iter().filter_map(|load| load.request.held())).for_each(|it| inputs.watch_held(&it));
    (request.context).for_load(loads.iter().map(|load| load.request.id), inputs)
}

/// The call to the origin, in the load's own context and span.
fn in_context<K: Key, V: Value, F: Future>(
    loads: &[Load<K, V>],
    context: &Context,
    account: &Account<'_, K, V>,
    call: impl FnOnce(Wanted<V>) -> F,
) -> impl Future<Output = F::Output> {
    let wanted = Wanted {
        keys: places(loads),
        // The origin cannot vouch for a copy that was built on a stale one, or on a fallback.
        previous: loads[0].previous().filter(|it| it.basis != Basis::Stale),
    };
    (context.clone().enter(async { pin!(call(wanted)).await })).instrument(account.span())
}

fn places<K: Key, V: Value>(loads: &[Load<K, V>]) -> List<usize> {
    loads.iter().map(|load| load.request.place).collect()
}

fn fail<K: Key, V: Value, O: Origin<V>>(
    loads: List<Load<K, V>>,
    (origin, need): (&O, Need),
    error: O::Error,
    failure: &Failure,
    read: &Provenance,
) -> Loaded<V, O::Error> {
    let first = loads[0].request.clone();
    let stale: List<_> = loads
        .into_iter()
        .map(|load| load.fail(failure, read))
        .collect();
    let is_fault = failure.is_fault;
    if is_fault && !origin.refuses_client(&error) {
        let is_covered = need == Need::Background || stale.iter().all(Option::is_some);
        first.note_fault(origin, &error, is_covered);
    }
    (stale.into_iter().collect::<Option<_>>()).ok_or(ReadError::Own { error, is_fault })
}

fn refuse<K: Key, V: Value, E>(loads: List<Load<K, V>>, rejected: Rejected) -> Loaded<V, E> {
    let stale: List<_> = loads
        .into_iter()
        .map(|load| load.refuse(&rejected))
        .collect();
    (stale.into_iter().collect::<Option<_>>()).ok_or(ReadError::Refused(rejected))
}

impl<K: Key, V: Value> Load<K, V> {
    pub(super) fn uncached(request: &Arc<Request<K, V>>) -> Self {
        Self {
            request: request.clone(),
            lease: LeaseState::Unasked,
            member: None,
            began_at: request.now(),
            generation: request.typed.tier.generation(),
            cause: Cause::Asked,
            sample: None,
        }
    }

    pub(super) fn new(member: Member<K, V>, lease: LeaseState) -> Self {
        let mut load = Self::uncached(&member.request);
        match (member.role, &lease) {
            (Role::Uncached, _) => {}
            // A replacement keeps its lease when its flight is closed.
            (Role::Fill | Role::Revalidate, LeaseState::Held(lease, _)) => {
                member.flight.on_load(Some(lease.handle()), load.began_at);
            }
            _ => member.flight.on_load(None, load.began_at),
        }
        (load.cause, load.lease, load.member) = (cause(&member, &lease), lease, Some(member));
        load
    }

    /// What was loaded is not this key's. It answers nobody else, and a waiter takes over.
    fn disown(&mut self) {
        *self = Self::uncached(&self.request);
    }

    pub(super) fn role(&self) -> Role {
        self.member.as_ref().map_or(Role::Uncached, |it| it.role)
    }

    /// The member, if this load's caller would take a stale copy.
    fn lenient(&self) -> Option<&Member<K, V>> {
        self.member.as_ref().filter(|it| it.role != Role::Replace)
    }

    pub(super) fn has_stale(&self) -> bool {
        (self.lenient()).is_some_and(|member| member.copy(Freshness::Fallback).is_some())
    }

    fn previous(&self) -> Option<Arc<Entry<V>>> {
        self.lenient()?.flight.stale()
    }

    fn old_copy_as_answer(&self) -> Option<List<Answer<V>>> {
        let (rules, old) = (self.request.options.rules.as_ref()?, self.previous()?);
        rules.takes_old(old.value.as_ref()?).then(|| {
            // It only shows the way to another entry, so nothing is built on its being stale.
            let mut answer = self.request.answer(old, Source::Stale);
            answer.input = None;
            [answer].into()
        })
    }

    /// The load failed. Gives the stale copy, if that may stand in.
    fn fail(self, failure: &Failure, read: &Provenance) -> Option<Answer<V>> {
        self.request.count(Counter::LoadFailed);
        self.request.loads().failed(self.request.id);
        let is_excused =
            failure.is_fault || self.role() == Role::Revalidate || self.request.is_for_background();
        let member = self.lenient().filter(|_| is_excused);
        let stale = member.and_then(|member| member.stale(Counter::StaleOnError));
        if failure.shared.is_some() {
            self.end(Outcome::Failed(
                failure.clone(),
                read.clone(),
                self.began_at,
            ));
        } else if let Some(leader) = self.release() {
            leader.flight.on_failure(match failure.is_fault {
                true => Setback::Fault,
                false => Setback::Error,
            });
        }
        stale
    }

    /// The guard refused the load. Gives the stale copy, if there is one.
    fn refuse(self, rejected: &Rejected) -> Option<Answer<V>> {
        self.request.context.report_refusal(rejected);
        self.request.count(Counter::Refused);
        let stale = (self.lenient()).and_then(|member| member.stale(Counter::StaleOnRefusal));
        if let Some(guard) = &self.request.options.guard {
            self.end(Outcome::Refused(rejected.clone(), guard.clone()));
        }
        stale
    }

    /// The origin's answer is no longer one to keep, so the old copy must not stand in for it.
    fn supersede(&self) {
        self.invalidate_copy(|_| true);
        self.end(Outcome::Private);
    }

    /// Invalidates the key if it has such a copy, which a load beside this one may have stored.
    pub(super) fn invalidate_copy(&self, is_such: impl Fn(&Entry<V>) -> bool) {
        let (request, Some(member)) = (&self.request, &self.member) else {
            return;
        };
        if member.flight.stale().as_deref().is_some_and(&is_such)
            || (request.typed.tier.get(&request.key).as_ref()).is_some_and(is_such)
        {
            request.store.apply(vec![request.invalidation()]);
        }
    }

    fn end(&self, outcome: Outcome<V>) {
        if let Some(leader) = self.release() {
            (self.request.typed).finish(self.request.id, &leader.flight, outcome, Fill::Leave);
        }
    }

    /// Frees the lease with nothing to share, and gives the member if it loaded for its flight.
    fn release(&self) -> Option<&Member<K, V>> {
        if let LeaseState::Held(lease, _) = &self.lease {
            lease.handle().release(Release::Fruitless);
        }
        self.member.as_ref().filter(|it| it.role != Role::Uncached)
    }
}

/// Why a member has come to a load.
fn cause<K: Key, V: Value>(member: &Member<K, V>, lease: &LeaseState) -> Cause {
    let (request, role) = (&member.request, member.role);
    match (member.flight.stale(), lease) {
        _ if role == Role::Replace || !request.merges() => Cause::Asked,
        (Some(copy), _)
            if role == Role::Revalidate || request.now() >= copy.lifetime.fresh_until =>
        {
            let jitter = request.options.policy.jitter.0;
            let is_jittered = jitter >= copy.lifetime.ttl().saturating_sub(jitter) / 10;
            Cause::Expired { is_jittered }
        }
        (_, LeaseState::Failed(_)) => Cause::RedisGone,
        (Some(copy), LeaseState::Held(..)) if copy.epoch.is_some() => Cause::Lost,
        (Some(_), _) => Cause::Unconfirmed,
        (None, _) => Cause::Missing,
    }
}

/// One call to the origin. It is counted when dropped, so also if it is cut short.
struct Account<'a, K: Key, V: Value> {
    loads: &'a [Load<K, V>],
    began_at: Time,
    has_returned: AtomicBool,
}

impl<'a, K: Key, V: Value> Account<'a, K, V> {
    fn open(loads: &'a [Load<K, V>]) -> Self {
        let request = &loads[0].request;
        let began_at = request.now();
        request.typed.counters.count_at(Counter::Load, began_at);
        request.named.counters.origin.began(began_at);
        Self {
            loads,
            began_at,
            has_returned: AtomicBool::new(false),
        }
    }

    /// A child of the current span, which in the background is still the caller's.
    fn span(&self) -> tracing::Span {
        let first = &self.loads[0];
        tracing::info_span!(
            "load",
            cache = first.request.named.name,
            key = first.request.path.as_str(),
            keys = self.loads.len(),
            cause = first.cause.name(),
        )
    }
}

impl<K: Key, V: Value> Drop for Account<'_, K, V> {
    fn drop(&mut self) {
        let now = self.loads[0].request.now();
        for Load {
            request,
            member,
            cause,
            ..
        } in self.loads.iter().filter(|load| load.cause != Cause::Audit)
        {
            let waiters = member.as_ref().map_or(0, Member::others);
            (request.loads()).loaded(request.id, &request.path, *cause, waiters, now);
        }
        let request = &self.loads[0].request;
        let ending = match *self.has_returned.get_mut() {
            true => Ending::Returned,
            false if std::thread::panicking() => Ending::Panicked,
            // The time that an audit is given says nothing of what callers would wait for.
            false if self.loads[0].cause == Cause::Audit => Ending::Returned,
            false => Ending::Abandoned,
        };
        let took = now.since(self.began_at);
        request.named.counters.origin.ended(now, took, ending);
        #[cfg(feature = "metrics")]
        request.named.counters.load_times.record(
            request.store.namespace(),
            &request.named.name,
            request.options.guard.as_ref().map(crate::Guard::name),
            took,
        );
    }
}
