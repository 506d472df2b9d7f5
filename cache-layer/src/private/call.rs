//! One call of a cached function.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::pin_project;

use super::recheck::Recheck;
use super::rules::Rules;
use super::shape::{Holds, Returns};
use super::storage::OwnCodec;
use super::tag::{Tag, TagList};
use crate::cache::{Comparisons, KeyReader, SharedError};
use crate::format::codec::{Codec, Equality};
use crate::guard::Permit;
use crate::key::{Key, View};
use crate::local::{TagName, Tags};
use crate::read::{
    Answers, Loader, Origin, ReadError, ReadOptions, Request, Verdict, read, read_detached,
};
use crate::{Cache, Guard, Policy, Rejected, Storable};

#[inline]
pub fn hit<Q: View, V: Local>(
    cache: &Cache<Q::Key, V>,
    key: &Q,
    version: Option<u32>,
    has_tags: impl FnOnce(HeldTags<'_>) -> bool,
) -> Option<Option<V>> {
    cache.hit(key, version, |tags| has_tags(HeldTags(tags)))
}

/// The tags of an entry that a call has found.
#[derive(Clone, Copy, Debug)]
pub struct HeldTags<'a>(pub(super) &'a Tags);

impl HeldTags<'_> {
    /// Whether the function that `marker` stands for declared them.
    #[inline]
    pub fn are_from<M>(self, _marker: &M) -> bool {
        self.0.are_from(typeid::of::<M>())
    }

    #[inline]
    pub fn contains<T: ?Sized>(self, tag: Tag<'_, T>) -> bool {
        tag.all(|text| self.0.contains(text))
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "not `Clone + Send + Sync`",
    note = "derive `Clone`, or return it in an `Arc`",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait Local: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> Local for V {}

/// A call was turned away by `validate`, and so has no status.
pub fn unanswered() {
    crate::cache::forget_status();
}

/// A call is answered by its `fallback`.
pub fn falling_back() {
    crate::cache::note_fallback();
}

pub struct Options<K, V> {
    pub(super) read: ReadOptions<V>,
    pub(super) comparisons: Comparisons<K, V>,
}

impl<K, V> Options<K, V> {
    pub fn shared(_: &Cache<K, V>, policy: &Policy) -> Self
    where
        V: Storable,
    {
        Self::new(policy, Some(Codec::new()))
    }

    pub fn encoded(_: &Cache<K, V>, policy: &Policy, OwnCodec(codec): OwnCodec<V>) -> Self {
        Self::new(policy, Some(codec))
    }

    pub fn local(_: &Cache<K, V>, policy: &Policy) -> Self {
        Self::new(policy, None)
    }

    fn new(policy: &Policy, codec: Option<Codec<V>>) -> Self {
        Self {
            read: ReadOptions::new(*policy, codec),
            comparisons: Comparisons::NONE,
        }
    }

    pub fn comparing(mut self, keys: Option<KeyReader<K>>, values: Option<Equality<V>>) -> Self {
        self.comparisons = Comparisons { values, keys };
        self
    }

    pub fn guard(mut self, guard: &Guard) -> Self {
        self.read.guard = Some(guard.clone());
        self
    }

    pub fn tags(mut self, tags: &TagList) -> Self {
        self.read.tags = TagName::all(&tags.0);
        self
    }

    pub fn version(mut self, version: Option<u32>) -> Self {
        self.read.version = version;
        self
    }

    pub fn dependencies(mut self, inherits: bool) -> Self {
        self.read.inherits = inherits;
        self
    }

    pub fn capacity(mut self, capacity: usize) -> Self {
        self.read.capacity = Some(capacity);
        self
    }

    pub fn max_bytes(mut self, max_bytes: usize) -> Self {
        self.read.max_bytes = Some(max_bytes);
        self
    }
}

/// How a call ended. The expansion builds what needs the user's expressions.
#[derive(Debug)]
pub enum Ending<R> {
    Done(R),
    /// Only with `absent`.
    Absent,
    /// An error that is the origin's fault, with no stale copy to stand in.
    Failed(R),
    /// Only with a guard.
    Refused(Rejected),
}

impl<R> Ending<R> {
    pub(super) fn of_error<V, E>(
        error: ReadError<E>,
        returns: Returns<R, V, E>,
        adopt: impl Fn(&SharedError) -> Option<E>,
    ) -> Self {
        let (error, is_fault) = match error {
            ReadError::Refused(rejected) => return Self::Refused(rejected),
            ReadError::Own { error, is_fault } => (error, is_fault),
            ReadError::Shared { error, is_fault } => (
                adopt(&error).expect("one function has one type of error"),
                is_fault,
            ),
        };
        let result = (returns.join)(Err(error));
        if is_fault {
            Self::Failed(result)
        } else {
            Self::Done(result)
        }
    }
}

pub struct Call<K, V>(Arc<Request<K, V>>);

impl<K: Key, V: Local> Call<K, V> {
    pub fn new<Q: View<Key = K>, R, E, T>(
        cache: &Cache<K, V>,
        key: &Q,
        options: Options<K, V>,
        returns: Returns<R, V, E>,
        holds: Holds<V, T>,
        rules: &Rules<'_, E, T>,
    ) -> Self {
        let read = ReadOptions {
            accepts_absence: rules.is_absent.is_some() || (holds.none)().is_some(),
            function: Some(rules.function),
            is_cacheable: !(returns.hides_result)(),
            ..options.read
        };
        Self(Request::new(cache, key.to_key(), 0, read).comparing(options.comparisons))
    }

    /// Both the body and the read path are boxed, so the function's own future stays small.
    pub fn run<R, E, T, F>(
        self,
        returns: Returns<R, V, E>,
        holds: Holds<V, T>,
        rules: Rules<'_, E, T>,
        recheck: Recheck,
        body: F,
    ) -> Pin<Box<impl Future<Output = Ending<R>>>>
    where
        F: Future<Output = R>,
    {
        let (function, body) = (
            Function {
                returns,
                holds,
                rules,
            },
            Box::pin(body),
        );
        let conclude = function.concluder();
        let loader = Loader::once(function, |_| body).rechecked(recheck.0);
        let reading = read([self.0].into(), loader);
        Box::pin(Concluded { reading, conclude })
    }

    pub fn run_detached<R, E, T, F>(
        self,
        returns: Returns<R, V, E>,
        holds: Holds<V, T>,
        rules: Rules<'static, E, T>,
        recheck: Recheck,
        body: F,
    ) -> Pin<Box<impl Future<Output = Ending<R>>>>
    where
        R: 'static,
        E: 'static,
        T: 'static,
        F: Future<Output = R> + Send + 'static,
    {
        let (function, body) = (
            Function {
                returns,
                holds,
                rules,
            },
            Box::pin(body),
        );
        let conclude = function.concluder();
        let loader = Loader::once(function, |_| body).rechecked(recheck.0);
        let reading = read_detached([self.0].into(), loader);
        Box::pin(Concluded { reading, conclude })
    }
}

/// Maps a read's output. An `async` block would hold the read twice, and `FutureExt::map` keeps room
/// for it on the stack, where every nested call adds to that.
#[pin_project]
struct Concluded<F, C> {
    #[pin]
    reading: F,
    conclude: C,
}

impl<F: Future, C: Fn(F::Output) -> T, T> Future for Concluded<F, C> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.project();
        this.reading.poll(cx).map(this.conclude)
    }
}

struct Function<'a, R, V, E, T> {
    returns: Returns<R, V, E>,
    holds: Holds<V, T>,
    rules: Rules<'a, E, T>,
}

impl<R, V, E, T> Function<'_, R, V, E, T> {
    fn concluder(
        &self,
    ) -> impl Fn(Result<Answers<V>, ReadError<E>>) -> Ending<R> + use<R, V, E, T> {
        let (returns, holds, adopt, has_absent) = (
            self.returns,
            self.holds,
            self.rules.adopter(),
            self.rules.is_absent.is_some(),
        );
        move |read| match read.map(|answers| answers.only().value) {
            Ok(found) => {
                let value = if has_absent {
                    found
                } else {
                    holds.or_none(found)
                };
                value.map_or(Ending::Absent, |value| Ending::Done(returns.ok(value)))
            }
            Err(error) => Ending::of_error(error, returns, &adopt),
        }
    }
}

impl<R, V, E, T> Origin<V> for Function<'_, R, V, E, T> {
    type Output = R;
    type Error = E;

    fn judge(&self, _: &[usize], output: R, permit: Option<Permit>) -> Verdict<V, E> {
        let verdict = match (self.returns.split)(output) {
            Ok(value) => {
                let present = (self.holds.get)(&value);
                let ttl = self.rules.ttl_of(present);
                // With `absent`, the absence stands for that error, so `None` is kept as it is.
                let is_value = present.is_some() || self.rules.is_absent.is_some();
                Verdict::keep(is_value.then_some(value), ttl)
            }
            Err(error)
                if self
                    .rules
                    .is_absent
                    .as_ref()
                    .is_some_and(|is_absent| is_absent(&error)) =>
            {
                Verdict::keep(None, self.rules.ttl_of(None))
            }
            Err(error) => {
                let failure = self.rules.judge(&error);
                Verdict::Error(error, failure)
            }
        };
        if let Some(permit) = permit {
            permit.finish(verdict.is_fault());
        }
        verdict
    }

    fn describe(&self, error: &E) -> String {
        (self.rules.describe)(error)
    }

    fn has_fallback(&self) -> bool {
        self.rules.has_fallback
    }
}

impl<K, V> fmt::Debug for Options<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}

impl<K, V> fmt::Debug for Call<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}
