//! Several invalidations as one, and tying them to a commit.

mod item;
mod json;

use std::borrow::Borrow;

use serde::Serialize;
use tracing::Instrument;

use self::item::{Item, Subject};
use super::context::Context;
use super::{Cache, Store};
use crate::format::key::shortened;
use crate::format::message::Target;
use crate::key::{self, Key, Path};
use crate::protocol::invalidations::Change;
use crate::{Error, ErrorKind};

/// What the text of a key can hold besides letters and digits.
const KEY_MARKS: &str = "-_.@%'^!~?(),=+#";

/// Keys, tags and caches to invalidate together, now or after a commit.
///
/// ```
/// # use cache_layer::{Cache, Invalidation};
/// # static PRODUCTS: Cache<u64, String> = Cache::new("product");
/// # struct Transaction;
/// # impl Transaction { async fn commit(self) -> std::io::Result<()> { Ok(()) } }
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// # let transaction = Transaction;
/// let stale = Invalidation::new().keys(&PRODUCTS, &[1, 2, 3]).tag("category:7");
/// let (committed, invalidated) = stale.after(transaction.commit()).await;
/// committed?;
/// # invalidated?; Ok(()) }
/// ```
///
/// # As data
///
/// It serialises as a list, which a process can apply without having declared the caches. A key
/// is its serde form, so `"2024"` and `2024` differ. One that has been deserialised or collected
/// uses the store that is in scope when it is applied.
///
/// ```
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let changes: cache_layer::Invalidation = serde_json::from_str(
///     r#"[{"cache": "article", "key": "hello"}, {"tag": "user:7"}, {"cache": "feed"}]"#,
/// )?;
/// changes.apply().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is invalidated before `apply` or `after`"]
pub struct Invalidation {
    /// `None` stands for the one in scope when it is applied.
    store: Option<Store>,
    items: Vec<Item>,
    /// The first mistake. It is reported after the rest has been applied.
    error: Option<Error>,
}

impl Invalidation {
    /// Nothing yet, in the store that is in scope or else the installed one.
    pub fn new() -> Self {
        Self {
            store: Some(Store::current()),
            ..Self::unbound()
        }
    }

    fn unbound() -> Self {
        Self {
            store: None,
            items: Vec::new(),
            error: None,
        }
    }

    /// Adds one key, as [`Cache::invalidate`] would drop it.
    pub fn key<K, V, Q>(self, cache: &Cache<K, V>, key: &Q) -> Self
    where
        K: Key + Borrow<Q>,
        V: Clone + Send + Sync + 'static,
        Q: Serialize + ?Sized,
    {
        self.keys(cache, [key])
    }

    /// Adds many keys of one cache.
    pub fn keys<'a, K, V, Q>(
        mut self,
        cache: &Cache<K, V>,
        keys: impl IntoIterator<Item = &'a Q>,
    ) -> Self
    where
        K: Key + Borrow<Q>,
        V: Clone + Send + Sync + 'static,
        Q: Serialize + ?Sized + 'a,
    {
        let checked = cache.check(&self.store());
        self.error = self.error.or(checked.err());
        (keys.into_iter()).fold(self, |all, key| all.with(cache.change_of(key)))
    }

    /// Adds every entry that has this tag, in any cache.
    pub fn tag(self, tag: impl AsRef<str>) -> Self {
        self.with(Ok(Subject::Exact(Target::Tag(key::tag(tag.as_ref())))))
    }

    /// Adds every entry of a cache.
    pub fn cache<K: Key, V: Clone + Send + Sync + 'static>(mut self, cache: &Cache<K, V>) -> Self {
        let checked = cache.check(&self.store());
        self.error = self.error.or(checked.err());
        self.with(Ok(Subject::Exact(Target::Cache(cache.text().to_owned()))))
    }

    /// Adds a key as a [snapshot](Store::snapshot) shows it, such as `product:88001`. This reaches
    /// the caches of layers, and of functions that declare none.
    pub fn key_text(self, key: &str) -> Self {
        self.with(parse(&format!("key {key}")).map(Subject::Exact))
    }

    /// Adds every entry of a cache as a snapshot names it, such as `product` or `http/pages`.
    pub fn cache_text(self, name: &str) -> Self {
        self.with(parse(&format!("cache {name}")).map(Subject::Exact))
    }

    fn with(mut self, item: Result<impl Into<Item>, Error>) -> Self {
        match item {
            Ok(item) => self.items.push(item.into()),
            Err(error) => self.error = self.error.or(Some(error)),
        }
        self
    }

    fn store(&self) -> Store {
        self.store.clone().unwrap_or_else(Store::current)
    }

    /// The store, and what is to change in it.
    pub(super) fn take_changes(&mut self) -> (Store, Vec<Change>) {
        let (store, mut changes) = (self.store(), Vec::with_capacity(self.items.len()));
        for item in std::mem::take(&mut self.items) {
            item.resolve(&store, &mut changes);
        }
        (store, changes)
    }

    /// What is to change in `store`, and the first mistake.
    pub(super) fn resolve_in(mut self, store: &Store) -> (Vec<Change>, Option<Error>) {
        self.store = Some(store.clone());
        (self.take_changes().1, self.error)
    }

    /// Invalidates now.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate`], or if a text that it was given is malformed.
    pub async fn apply(mut self) -> Result<(), Error> {
        let (store, changes) = self.take_changes();
        let delivered = store.deliver(changes).await;
        self.error.map_or(delivered, Err)
    }

    /// Runs `commit` and then invalidates, on a task of their own, so that a caller that is
    /// cancelled cannot leave the one done without the other.
    ///
    /// It invalidates whatever `commit` gives, since a commit that reports an error may still have
    /// happened. The second result is that of [`Invalidation::apply`]. A [`bypass`](crate::bypass)
    /// or a [scope](Store::scope) around this call reaches into `commit`.
    ///
    /// # Panics
    ///
    /// If `commit` does, or if there is no tokio runtime to run it.
    pub async fn after<F>(mut self, commit: F) -> (F::Output, Result<(), Error>)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.store = Some(self.store());
        let pending = InvalidateOnDrop(self);
        let task = async move { (commit.await, pending.defuse().apply().await) };
        match tokio::spawn(Context::current().enter(task).in_current_span()).await {
            Ok(both) => both,
            Err(error) => std::panic::resume_unwind(
                error
                    .try_into_panic()
                    .unwrap_or_else(|error| Box::new(error)),
            ),
        }
    }
}

impl Default for Invalidation {
    fn default() -> Self {
        Self::new()
    }
}

impl Extend<Self> for Invalidation {
    /// Adds the keys, tags and caches of others, whatever store those were made in.
    fn extend<I: IntoIterator<Item = Self>>(&mut self, others: I) {
        for other in others {
            self.items.extend(other.items);
            self.error = self.error.take().or(other.error);
        }
    }
}

impl FromIterator<Self> for Invalidation {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::unbound();
        all.extend(parts);
        all
    }
}

/// A target that a person or another program has written as a message would.
fn parse(text: &str) -> Result<Target, Error> {
    let is_name = |name: &str, marks: &str| {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || marks.contains(it);
        !name.is_empty() && name.chars().all(is_allowed)
    };
    let is_cache = |name: &str| is_name(name, "-_.@%'/");
    let words: Vec<_> = text.split_whitespace().collect();
    match Target::parse(&words.join(" ")) {
        Some(Target::Key(path)) if is_cache(path.cache()) && is_name(path.key(), KEY_MARKS) => Ok(
            Target::Key(Path::of_text(path.cache(), &shortened(path.key()))),
        ),
        Some(Target::Tag(tag)) if is_name(&tag, "-_.@%'#") => Ok(Target::Tag(shortened(&tag))),
        Some(Target::Cache(cache)) if is_cache(&cache) => Ok(Target::Cache(cache)),
        Some(Target::Store) => Ok(Target::Store),
        _ => Err(Error::new(
            ErrorKind::Key,
            match words.first().copied() {
                Some("key") => {
                    "a key is written as `CACHE:KEY`, percent-encoded, with no namespace"
                }
                Some("tag" | "cache") => "a name is written percent-encoded, with no namespace",
                _ => "expected `key CACHE:KEY`, `tag TAG`, `cache CACHE` or `store`",
            },
        )),
    }
}

/// Invalidates if dropped: a write that panics or is cancelled may still have happened.
pub(crate) struct InvalidateOnDrop(pub(crate) Invalidation);

impl InvalidateOnDrop {
    /// Leaves it to the caller whether to invalidate.
    pub(crate) fn defuse(mut self) -> Invalidation {
        std::mem::replace(&mut self.0, Invalidation::unbound())
    }
}

impl Drop for InvalidateOnDrop {
    fn drop(&mut self) {
        if !self.0.items.is_empty() {
            let (store, changes) = self.0.take_changes();
            store.apply(changes);
        }
    }
}
