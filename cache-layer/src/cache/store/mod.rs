//! The store: a namespace, its caches, and its link to Redis.

mod audit;
mod background;
mod builder;
mod changes;
mod configuration;
mod cursor;
mod hold;
#[cfg(feature = "redis")]
mod login;
mod settling;
mod share;
mod sweeper;
mod switches;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

pub(crate) use self::audit::AuditSlot;
use self::background::Carrier;
pub(crate) use self::background::{BackgroundTask, TaskId};
use self::builder::Settings;
pub use self::builder::StoreBuilder;
pub use self::cursor::{Cursor, Progress, reset};
pub use self::hold::Hold;
use self::settling::Settling;
#[cfg(feature = "metrics")]
pub(crate) use self::sweeper::WeakStore;
use self::switches::Switches;
use super::context::Context;
use super::named::NamedCache;
use crate::clock::{Clock, Time};
use crate::env::Env;
use crate::filter::{FilterHandle, Recent};
use crate::format::message::Target;
use crate::key;
use crate::local::{Dependents, TagTable};
use crate::protocol::audit::Audits;
use crate::redis::Link;
use crate::{Error, ErrorKind};

/// The store of calls that are in no scope. Installing gives it a namespace and a link.
static GLOBAL: LazyLock<Store> = LazyLock::new(|| Store::new(Env::new(Clock::System)));

/// A namespace of caches, and the link to the Redis that shares them. Clones are cheap.
///
/// Without one, caches work in this process alone. [Installing](StoreBuilder::install) one, at any
/// time, shares them all; it does not wait for Redis, and no read ever fails because of Redis.
///
/// ```no_run
/// # #[cfg(feature = "redis")]
/// cache_layer::Store::builder("shop").redis("redis://127.0.0.1:6379").install()?;
/// # Ok::<(), cache_layer::Error>(())
/// ```
#[derive(Clone)]
pub struct Store(Arc<Inner>);

/// Aligned, so that counting references does not disturb the other cores' reading of it.
#[repr(align(128))]
struct Inner {
    env: Env,
    made_at: Time,
    setup: OnceLock<Setup>,
    caches: RwLock<BTreeMap<String, Arc<NamedCache>>>,
    switches: Mutex<Switches>,
    tags: TagTable,
    dependents: Dependents,
    settling: Settling,
    recent: Arc<Recent>,
    background: Arc<Semaphore>,
    audits: Mutex<Audits>,
}

struct Setup {
    namespace: String,
    settings: Settings,
    link: Option<Link>,
    carrier: Option<Arc<Carrier>>,
}

impl Store {
    /// Starts to configure a store. Every Redis key and channel that it uses begins with
    /// `namespace:`, which is 1 to 64 ASCII letters, digits, `-`, `_` or `.`.
    pub fn builder(namespace: impl Into<String>) -> StoreBuilder {
        StoreBuilder::new(namespace.into())
    }

    /// The store that a cached call made here would use.
    pub fn current() -> Self {
        Self::of(&Context::current())
    }

    /// Makes the cached calls in `future`, and their background reloads, use this store.
    ///
    /// A store for each test keeps parallel tests apart, and one that is
    /// [built](StoreBuilder::build) without Redis follows tokio's paused clock. The default store
    /// does not, installed or not. The scope does not reach into tasks that `future` spawns.
    ///
    /// ```
    /// # use cache_layer::{Store, cached};
    /// # #[cached(ttl = 60)] async fn square(n: u64) -> u64 { n * n }
    /// # #[tokio::main] async fn main() -> Result<(), cache_layer::Error> {
    /// let store = Store::builder("test").build()?;
    /// assert_eq!(store.scope(square(3)).await, 9);
    /// # Ok(()) }
    /// ```
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let store = (!self.is_global()).then(|| self.clone());
        Context::amend(future, |context| context.store = store)
    }

    /// Drops every entry that has this tag, in every cache and process, in constant time.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate`](crate::Cache::invalidate).
    pub async fn invalidate_tag(&self, tag: impl AsRef<str>) -> Result<(), Error> {
        let change = Target::Tag(key::tag(tag.as_ref())).into();
        self.deliver(vec![change]).await
    }

    /// Drops every entry of this namespace in every process, in constant time.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate`](crate::Cache::invalidate).
    pub async fn clear(&self) -> Result<(), Error> {
        self.deliver(vec![Target::Store.into()]).await
    }

    /// Waits until Redis is in use, for as long as that takes. With no Redis it returns at once.
    pub async fn ready(&self) {
        if let Some(link) = self.link() {
            link.client.ready().await;
        }
    }

    /// Whether Redis is in use right now, for a readiness check. A store without Redis is healthy.
    ///
    /// # Errors
    ///
    /// With the cause, and the remedy where there is one.
    pub fn health(&self) -> Result<(), Error> {
        match self.link().map(|link| link.client.health()) {
            Some(None) => Err(Error::new(
                ErrorKind::Unavailable,
                "the first connection to Redis is being made",
            )),
            Some(Some(health)) => Ok(health?),
            None => Ok(()),
        }
    }

    /// Call this before the process exits. It lets background loads end, frees the leases of other
    /// loads, so that no process waits for them, and delivers the invalidations that are queued.
    ///
    /// It waits up to 2 seconds for background loads, and then up to 3 for a connection if it has
    /// something to deliver.
    ///
    /// # Errors
    ///
    /// If some could not be delivered: [`Error::undelivered`] says how many. Unless a later try
    /// succeeds, other processes can serve those entries until they expire.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.await_background().await;
        match self.link() {
            Some(link) => link.shutdown().await,
            None => Ok(()),
        }
    }

    fn new(env: Env) -> Self {
        let inner = Arc::new(Inner {
            made_at: env.now(),
            env,
            setup: OnceLock::new(),
            caches: RwLock::default(),
            switches: Mutex::default(),
            tags: TagTable::default(),
            dependents: Dependents::default(),
            settling: Settling::default(),
            recent: Arc::default(),
            background: background::slots(),
            audits: Mutex::default(),
        });
        crate::start_observing();
        sweeper::watch(&inner);
        Self(inner)
    }

    pub(crate) fn global() -> &'static Self {
        &GLOBAL
    }

    pub(crate) fn is_global(&self) -> bool {
        self.is(&GLOBAL)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn of(context: &Context) -> Self {
        context.store.as_ref().unwrap_or(&GLOBAL).clone()
    }

    pub(crate) fn clock(&self) -> Clock {
        self.0.env.clock()
    }

    pub(crate) fn made_at(&self) -> Time {
        self.0.made_at
    }

    pub(crate) fn env(&self) -> &Env {
        &self.0.env
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.0
            .setup
            .get()
            .map_or(&Settings::DEFAULT, |setup| &setup.settings)
    }

    pub(crate) fn namespace(&self) -> &str {
        self.0.setup.get().map_or("", |setup| &setup.namespace)
    }

    /// The caches that have been used, in the order of their names.
    pub(crate) fn caches(&self) -> Vec<Arc<NamedCache>> {
        self.0.caches()
    }

    /// The cache of this name, if it has been used.
    pub(crate) fn find(&self, name: &str) -> Option<Arc<NamedCache>> {
        self.0.named(name)
    }

    pub(crate) fn link(&self) -> Option<&Link> {
        self.0.setup.get()?.link.as_ref()
    }

    pub(crate) fn filter<'a>(&'a self, named: &'a NamedCache) -> FilterHandle<'a> {
        FilterHandle {
            local: &named.filter,
            link: self.link(),
            recent: &self.0.recent,
            clock: self.clock(),
        }
    }

    pub(crate) fn tags(&self) -> &TagTable {
        &self.0.tags
    }

    pub(crate) fn dependents(&self) -> &Dependents {
        &self.0.dependents
    }

    pub(crate) fn named(&self, name: &str) -> Arc<NamedCache> {
        self.0.named(name).unwrap_or_else(|| {
            let switches = self.0.switches.lock();
            self.0
                .caches
                .write()
                .entry(name.to_owned())
                .or_insert_with(|| Arc::new(NamedCache::new(name, self.clock(), switches.of(name))))
                .clone()
        })
    }
}

impl Inner {
    fn named(&self, name: &str) -> Option<Arc<NamedCache>> {
        self.caches.read().get(name).cloned()
    }

    fn caches(&self) -> Vec<Arc<NamedCache>> {
        self.caches.read().values().cloned().collect()
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            link.close();
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.0.setup.get().map(|setup| &setup.namespace);
        f.debug_struct("Store")
            .field("namespace", &namespace)
            .field("link", &self.link().map(|link| &link.client))
            .finish()
    }
}
