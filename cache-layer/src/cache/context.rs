//! What a future tells the cached calls inside it.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Inputs, Observer, Status, Store};
use crate::key::KeyId;

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    #[default]
    Cached,
    Refresh,
    Bypass,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    /// `None` stands for the process's own store.
    pub(crate) store: Option<Store>,
    pub(crate) mode: Mode,
    report: Option<Arc<Mutex<Option<Status>>>>,
    observer: Option<Observer>,
    loading: Option<Arc<Loading>>,
}

/// A load that encloses a call.
#[derive(Debug)]
struct Loading {
    /// Waiting for one of these would never end.
    /// Sorted.
    keys: SmallVec<[KeyId; 1]>,
    inputs: Inputs,
    outer: Option<Arc<Loading>>,
}

impl Context {
    pub(crate) fn current() -> Self {
        CONTEXT.try_with(Self::clone).unwrap_or_default()
    }

    /// Whether a hit in the process's own store is all that a call needs.
    ///
    /// Not inlined, because only within this crate is the task-local reached with no indirect call.
    #[inline(never)]
    pub(crate) fn is_plain() -> bool {
        let is_plain = |context: &Self| context.allows_quick_hits() && context.store.is_none();
        CONTEXT.try_with(is_plain).unwrap_or(true)
    }

    /// The store in which to look for a hit, unless the call must take the full read path.
    pub(crate) fn store_for_hits() -> Option<Store> {
        CONTEXT
            .try_with(|context| context.allows_quick_hits().then(|| Store::of(context)))
            .unwrap_or_else(|_| Some(Store::global().clone()))
    }

    fn allows_quick_hits(&self) -> bool {
        self.mode == Mode::Cached && self.report.is_none() && self.inputs().is_none()
    }

    /// Those of the innermost load, if it inherits from the calls inside it.
    pub(crate) fn inputs(&self) -> Option<&Inputs> {
        self.own_inputs().filter(|inputs| inputs.are_collected)
    }

    pub(crate) fn own_inputs(&self) -> Option<&Inputs> {
        self.loading.as_ref().map(|loading| &loading.inputs)
    }

    /// For a write, which is no input of the load that makes it.
    pub(crate) fn outside_loads(self) -> Self {
        let loading = None;
        Self { loading, ..self }
    }

    pub(crate) fn is_loading(&self, id: KeyId) -> bool {
        std::iter::successors(self.loading.as_deref(), |loading| loading.outer.as_deref())
            .any(|loading| loading.keys.binary_search(&id).is_ok())
    }

    /// The context of a load of `keys`. Of the caller's mode, only a bypass reaches inside.
    pub(crate) fn for_load(&self, keys: impl IntoIterator<Item = KeyId>, inputs: Inputs) -> Self {
        let mut keys = SmallVec::from_iter(keys);
        keys.sort_unstable();
        let loading = Loading {
            keys,
            inputs,
            outer: self.loading.clone(),
        };
        Self {
            store: self.store.clone(),
            mode: if self.mode == Mode::Bypass {
                Mode::Bypass
            } else {
                Mode::Cached
            },
            report: None,
            observer: self.observer.clone(),
            loading: Some(Arc::new(loading)),
        }
    }

    pub(crate) fn report(&self, status: Option<Status>) {
        if let Some(report) = &self.report {
            *report.lock() = status;
            if let Some(observer) = &self.observer {
                observer.answered(status);
            }
        }
    }

    pub(crate) fn report_refusal(&self, rejected: &crate::Rejected) {
        if let Some(observer) = &self.observer {
            observer.refused(rejected);
        }
    }

    /// Has `observer` told how the outermost calls end, and of every refusal.
    pub(crate) fn set_observer(&mut self, observer: Observer) {
        self.report.get_or_insert_default();
        self.observer = Some(observer);
    }

    pub(crate) fn enter<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }

    /// Runs `future` in the context that is current when it is first polled, with one change.
    pub(crate) async fn amend<F: Future>(future: F, change: impl FnOnce(&mut Self)) -> F::Output {
        let mut context = Self::current();
        change(&mut context);
        context.enter(future).await
    }
}

/// The latest cached call has no status.
pub(crate) fn forget_status() {
    Context::current().report(None);
}

/// Lets a task that is spawned take part in what spawns it.
///
/// By itself a task starts afresh: it uses the installed store, and what it reads is no dependency
/// of the load that spawned it. Wrapped in this, it has the spawner's [store](Store::scope),
/// [`bypass`] or [`refresh`], and load. What it reads once that load has ended does not count.
///
/// ```
/// # use cache_layer::{cached, in_current_context};
/// # #[cached(ttl = 60)] async fn price(id: u64) -> u64 { id }
/// #[cached(ttl = 60)]
/// async fn total(a: u64, b: u64) -> u64 {
///     let first = tokio::spawn(in_current_context(price(a)));
///     price(b).await + first.await.unwrap()
/// }
/// # #[tokio::main] async fn main() { assert_eq!(total(1, 2).await, 3) }
/// ```
pub fn in_current_context<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Context::current().enter(future)
}

/// Makes the outermost cached calls in `future` load and store, whatever is cached.
///
/// Readers get the old value until the new one is there, and other processes then drop theirs.
/// Loads that began earlier store nothing. If the load fails, the old value stays.
///
/// ```
/// # #[cache_layer::cached(ttl = forever)]
/// # async fn settings() -> u32 { 1 }
/// # #[tokio::main] async fn main() {
/// let current = cache_layer::refresh(settings()).await;
/// # assert_eq!(current, 1) }
/// ```
pub fn refresh<F: Future>(future: F) -> impl Future<Output = F::Output> {
    // Inside a bypass the load may see uncommitted rows, so the bypass wins.
    Context::amend(future, |context| {
        context.mode = context.mode.max(Mode::Refresh)
    })
}

/// Makes every cached call in `future`, nested ones too, run uncached but still guarded.
///
/// This is how to read inside a transaction: nothing is looked up, and nothing is stored. It does
/// not reach into tasks that `future` spawns.
pub fn bypass<F: Future>(future: F) -> impl Future<Output = F::Output> {
    Context::amend(future, |context| context.mode = Mode::Bypass)
}

/// Runs `future`, and tells how the last of its outermost cached calls was answered.
///
/// There is no status if that call gave an error or its `fallback`, or failed `validate`, or if
/// there was none.
///
/// ```
/// # use cache_layer::{Source, cached, with_status};
/// #[cached(ttl = 60)]
/// async fn square(n: u64) -> u64 { n * n }
///
/// # #[tokio::main] async fn main() {
/// square(3).await;
/// let (nine, status) = with_status(square(3)).await;
/// assert_eq!((nine, status.map(|status| status.source)), (9, Some(Source::Local)));
/// # }
/// ```
pub async fn with_status<F: Future>(future: F) -> (F::Output, Option<Status>) {
    let report = Arc::default();
    let output = Context::amend(future, |context| context.report = Some(Arc::clone(&report))).await;
    (output, *report.lock())
}
