//! A program that uses the whole public API but the layers. It passes by compiling.

#![allow(dead_code, reason = "nothing here needs to run")]

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cache_layer::observe::{
    self, CacheSnapshot, Counts, Diagnosis, Finding, GuardSnapshot, Held, HotKey, Inspection,
    Lease, LinkSnapshot, LinkState, LoadedKey, Refusals, Trouble,
};
use cache_layer::{
    BlocklistFull, Breaker, BreakerState, Cache, Clients, ClientsBuilder, Error, ErrorKind, Filter,
    FilterStatus, Guard, GuardBuilder, Invalidation, Key, Policy, Rate, RejectCause, Rejected,
    Secret, Snapshot, Source, Status, Storable, Store, StoreBuilder, Switch, Tls, WarmUp,
    WarmUpHandle, WarmUpProgress, WarmUpState, bypass, cached, refresh, with_status,
};
use futures_util::stream;

const TIME: Duration = Duration::from_secs(1);
const RATES: [Rate; 2] = [Rate::per_second(9), Rate::per_minute(9).burst(1)];
const FILTER: Filter = Filter::new(1_000_usize, 0.01);
const POLICY: Policy = Policy::new(Policy::FOREVER)
    .jitter(TIME)
    .null_ttl(TIME)
    .lock(false)
    .stale_while_revalidate(TIME)
    .stale_if_error(TIME)
    .refresh_ahead(TIME)
    .soft_timeout(TIME);
const BREAKER: Breaker = Breaker::new()
    .failure_ratio(0.5_f64)
    .slow_calls(TIME, 0.5_f64)
    .window(9_u32)
    .min_calls(9_u32)
    .open_for(TIME)
    .probes(9_u32)
    .recovery(TIME);

static PRODUCTS: Cache<u64, Option<String>> = Cache::new("product");
static SESSIONS: Cache<(Secret, String), u64> = Cache::new("session");
static IMAGES: Cache<String, Vec<u8>> = Cache::new("image")
    .capacity(9_usize)
    .max_bytes(9_usize, |name: &String, _: &Vec<u8>| name.len())
    .version(9_u32)
    .settling_time(TIME);
static DB: LazyLock<Guard> = LazyLock::new(|| Guard::builder("db").build().unwrap());

/// Gives the future back, if it is `Send`.
pub(crate) fn send<F: Future + Send>(future: F) -> F {
    future
}

/// Gives the future back, if it can be spawned.
pub(crate) fn spawnable<F: Future + Send + 'static>(future: F) -> F {
    future
}

#[derive(thiserror::Error, Debug)]
enum ShopError {
    #[error("no such thing as {0}")]
    NotFound(u64),
    #[error(transparent)]
    Database(#[from] io::Error),
    #[error(transparent)]
    Busy(#[from] Rejected),
}

impl ShopError {
    fn is_database(&self) -> bool {
        matches!(self, Self::Database(_))
    }
}

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true)]
async fn exchange_rate(pair: &str) -> anyhow::Result<Option<f64>> {
    Ok(pair.parse().ok())
}

#[cached(ttl = "1h", stale_if_error = "1d", cache = PRODUCTS, guard = DB, failure = ShopError::is_database, skip(db))]
async fn product(db: &[String], id: u64) -> Result<Option<String>, ShopError> {
    Ok(db.get(id as usize).cloned())
}

#[cached(ttl = TIME, stale_while_revalidate = forever, refresh_ahead = "1m30s", soft_timeout = "250ms")]
async fn in_the_background(text: &str) -> usize {
    text.len()
}

#[cached(policy = POLICY, background = false, key = log.len(), version = 2, capacity = 9)]
async fn in_the_caller(log: &mut String) -> usize {
    log.push('.');
    log.len()
}

#[cached(ttl = |seconds| *seconds, absent = ShopError::NotFound(id), validate = id > 0, tags = ["user:{id}"])]
async fn until_it_says(id: u64) -> Result<u64, ShopError> {
    Ok(id)
}

#[cached(ttl = forever, cache = SESSIONS, secret(token), guard = DB, failure = any, fallback = Ok(0))]
async fn session(token: &str, site: &str) -> Result<u64, String> {
    Ok((token.len() + site.len()) as u64)
}

#[cached(ttl = 1, cache = PRODUCTS, batch = ids)]
async fn products(ids: &[u64]) -> io::Result<HashMap<u64, String>> {
    Ok(ids.iter().map(|id| (*id, id.to_string())).collect())
}

#[cached(ttl = 1, batch = ids, crate = cache_layer)]
async fn ordered(ids: Vec<u64>) -> BTreeMap<u64, u64> {
    ids.into_iter().map(|id| (id, id)).collect()
}

struct Repository {
    guards: Cache<u64, Arc<Guard>>,
    guard: Guard,
    ttl: Duration,
}

impl Repository {
    #[cached(ttl = self.ttl, cache = self.guards, guard = self.guard, failure = any, local = true, skip(self))]
    async fn without_serde(&self, id: u64) -> anyhow::Result<Arc<Guard>> {
        Ok(Arc::new(Guard::builder(id.to_string()).build()?))
    }
}

async fn attribute(repository: &Repository) -> anyhow::Result<()> {
    let _: Option<f64> = spawnable(exchange_rate("EURUSD")).await?;
    let _: Option<String> = send(product(&[], 1)).await?;
    let _: usize = spawnable(in_the_background("")).await;
    let _: usize = send(in_the_caller(&mut String::new())).await;
    let _: u64 = spawnable(until_it_says(1)).await?;
    let _: Result<u64, String> = spawnable(session("", "")).await;
    let _: HashMap<u64, String> = spawnable(products(&[1])).await?;
    let _: BTreeMap<u64, u64> = spawnable(ordered(vec![1])).await;
    let _: Arc<Guard> = send(repository.without_serde(1)).await?;
    Ok(())
}

async fn context() {
    let () = spawnable(refresh(async {})).await;
    let () = spawnable(bypass(async {})).await;
    let ((), status): (_, Option<Status>) = spawnable(with_status(async {})).await;
    let Status { source, age, .. } = status.unwrap();
    let _: Duration = age;
    use Source::{Filter, Load, Local, Merged, Redis, Stale};
    let _ = [source, Local, Redis, Load, Merged, Stale, Filter];

    // None of them needs a future that is `Send` or `'static`.
    let local = std::rc::Rc::new(());
    let future = Store::current().scope(async { drop(local.clone()) });
    with_status(refresh(bypass(future))).await;
}

async fn store(url: String) -> Result<(), Error> {
    let tls = Tls::new()
        .ca(Vec::new())
        .client_certificate("chain", &b"key"[..])
        .server_name("redis");
    let builder: StoreBuilder = Store::builder("shop")
        .redis("url")
        .redis(&url)
        .redis(url.clone())
        .redis_sentinel("main", ["url"])
        .redis_sentinel(&url, url.split(','))
        .redis_cluster(vec![url.clone()])
        .redis_cluster(std::slice::from_ref(&url))
        .credentials("user", url.clone())
        .tls(tls)
        .local_ttl(TIME)
        .timeout(TIME)
        .lease(TIME)
        .max_load_time(TIME)
        .max_value_size(9_usize);
    let _: Store = builder.install()?;
    let _: Store = Store::current();
    let store: Store = Store::builder(url.clone()).build()?;

    let () = spawnable(store.scope(async {})).await;
    let () = send(store.ready()).await;
    let () = store.health()?;
    let () = send(store.invalidate_tag("user:7")).await?;
    let () = send(store.invalidate_tag(url)).await?;
    let () = send(store.clear()).await?;
    let () = store.share_rate_limit(&DB, 9_u32)?;
    let () = store.switch(Switch::On);
    let () = store.switch_cache("product", Switch::LocalOnly)?;
    let _: Snapshot = store.snapshot();
    let _: Inspection = send(store.inspect("product:7")).await?;
    send(store.shutdown()).await
}

async fn cache() -> Result<(), Error> {
    let load = || async { io::Result::Ok(Vec::new()) };
    let _: io::Result<Vec<u8>> = spawnable(IMAGES.get_or_load("logo", POLICY, load)).await;
    let () = spawnable(IMAGES.set("logo", Vec::new(), POLICY)).await?;
    let () = spawnable(IMAGES.invalidate("logo")).await?;
    let () = spawnable(PRODUCTS.invalidate(&7)).await?;
    let () = send(SESSIONS.invalidate(&(Secret::new("token"), String::new()))).await?;
    let () = spawnable(IMAGES.clear()).await?;
    let _: Inspection = spawnable(IMAGES.inspect("logo")).await?;
    let () = IMAGES.switch(Switch::Off);

    let all = || {
        Invalidation::new()
            .key(&IMAGES, "logo")
            .keys(&PRODUCTS, &[1, 2])
            .tag("user:7")
            .cache(&SESSIONS)
    };
    let () = spawnable(all().apply()).await?;
    let (_, invalidated): (u8, _) = spawnable(all().after(async { 0 })).await;
    invalidated
}

async fn generic<K: Key, V: Storable>(cache: &Cache<K, V>, key: K, value: V) -> Result<V, Error> {
    send(cache.invalidate(&key)).await?;
    send(cache.set(&key, value.clone(), POLICY)).await?;
    send(cache.get_or_load(&key, POLICY, || async { Ok(value) })).await
}

async fn filter() -> Result<(), Error> {
    let keys = || stream::iter([io::Result::Ok(1)]);
    let () = spawnable(PRODUCTS.build_filter(FILTER, keys())).await?;
    let () = spawnable(PRODUCTS.build_filter(FILTER, stream::iter([anyhow::Ok(1)]))).await?;
    let () = spawnable(PRODUCTS.remove_filter()).await?;
    let _: Result<Infallible, Error> =
        spawnable(PRODUCTS.maintain_filter(FILTER, TIME, keys)).await;
    let status: FilterStatus = PRODUCTS.filter_status().unwrap();
    let _: (usize, u32, Duration) = (status.bytes, status.hashes, status.age);
    let _: [f64; 2] = [status.fill, status.false_positive_rate];
    Ok(())
}

async fn warm_up() -> Result<(), Error> {
    let warm_up = WarmUp::new()
        .max_concurrent(9_usize)
        .rate_limit(RATES[0])
        .time_limit(TIME);
    let mut handle: WarmUpHandle = warm_up.handle();
    let keys = stream::iter([io::Result::Ok(1)]);
    let _: WarmUpProgress = spawnable(warm_up.run(0..9, until_it_says)).await?;
    let _: WarmUpProgress = spawnable(WarmUp::new().run_stream(keys, until_it_says)).await?;
    let _: Option<WarmUpProgress> = send(handle.changed()).await;
    let _: WarmUpProgress = send(handle.finished()).await;
    let () = handle.cancel();

    let now: WarmUpProgress = handle.progress();
    let _: [u64; 5] = [now.warmed, now.loaded, now.failed, now.refusals, now.done()];
    let _: (Option<u64>, Duration, bool) = (now.total, now.elapsed, now.is_finished());
    use WarmUpState::{Cancelled, Completed, Failed, Running, TimedOut};
    let _ = [now.state, Running, Completed, Cancelled, TimedOut, Failed];
    Ok(())
}

async fn guard() -> Result<(), Error> {
    let builder: GuardBuilder = Guard::builder(String::from("db"))
        .rate_limit(RATES[0])
        .max_concurrent(9_usize)
        .max_queued(9_usize)
        .max_wait(TIME)
        .timeout(TIME)
        .breaker(BREAKER)
        .observe_only(true);
    let guard: Guard = builder.build()?;
    let _: &str = guard.name();
    let _: [(); 3] = [guard.force_open(), guard.force_closed(), guard.reset()];
    let _: GuardSnapshot = guard.snapshot();
    use BreakerState::{Closed, ForcedClosed, ForcedOpen, HalfOpen, Open, Recovering};
    let _ = [guard.state(), Closed, Open, HalfOpen, Recovering];
    let _ = [guard.state(), ForcedOpen, ForcedClosed];

    let call = guard.call(async { io::Result::Ok(()) }, Result::is_err);
    let rejected: Rejected = send(call).await.unwrap_err();
    let _: (&str, Option<Duration>) = (rejected.guard(), rejected.retry_after());
    use RejectCause::{Blocked, Breaker, Bulkhead, ClientLimit, RateLimit, Timeout};
    let _ = [rejected.cause(), RateLimit, Bulkhead, Breaker, Timeout];
    let _ = [rejected.cause(), ClientLimit, Blocked];
    let _: io::Error = rejected.into();
    Ok(())
}

fn clients() -> Result<(), Error> {
    let builder: ClientsBuilder<String> = Clients::builder()
        .rate_limit(RATES[0])
        .block_on_misses(RATES[1], TIME)
        .capacity(9_usize);
    let clients: Clients<String> = builder.build()?;
    let _: Result<(), BlocklistFull> = clients.block("ada", TIME);
    let _: [(); 2] = [clients.unblock("ada"), clients.record_miss("ada")];
    let _: (bool, usize) = (clients.is_blocked("ada"), clients.tracked());
    Ok(())
}

fn error(error: &Error) {
    use ErrorKind::{Key, Settings, Source, Unavailable};
    let _ = [error.kind(), Settings, Unavailable, Key, Source];
}

fn snapshot(all: observe::Snapshot) {
    let () = observe::publish_metrics();
    let _: Option<&CacheSnapshot> = all.cache("product");
    let _: (String, observe::Switch) = (all.namespace, all.switch);
    let _: (Vec<CacheSnapshot>, Vec<GuardSnapshot>) = (all.caches, all.guards);
    let (link, diagnosis): (LinkSnapshot, Diagnosis) = (all.link, all.diagnosis);

    let _: (Option<String>, bool) = (link.error, link.hears_messages);
    let _: u64 = link.ignored_messages;
    use LinkState::{Connecting, Down, Unconfigured, Up};
    let _ = [link.state, Unconfigured, Connecting, Up, Down];

    let _: [bool; 2] = [diagnosis.is_healthy(), diagnosis.has(Trouble::Stampede)];
    let _: Vec<Finding> = diagnosis.findings;
}

fn finding(finding: Finding) {
    use Trouble::{Avalanche, Penetration, RedisGone, Stampede};
    let _ = [finding.trouble, Stampede, Penetration, Avalanche, RedisGone];
    let _: (Option<String>, String, String) = (finding.cache, finding.evidence, finding.cure);
}

fn cache_snapshot(cache: CacheSnapshot, hot: HotKey, loaded: LoadedKey) {
    let _: (String, Switch) = (cache.name, cache.switch);
    let _: [usize; 2] = [cache.entries, cache.bytes];
    let _: [Option<f64>; 2] = [cache.hit_ratio, cache.local_hit_ratio];
    let _: [Counts; 2] = [cache.recent, cache.total];
    let _: (Vec<HotKey>, Vec<LoadedKey>) = (cache.hottest, cache.most_loaded);
    let _: (String, u64) = (hot.key, hot.calls);
    let _: (String, u64, u64) = (loaded.key, loaded.loads, loaded.waiters);
}

fn counts(of: Counts) {
    let _: [Option<f64>; 2] = [of.hit_ratio(), of.local_hit_ratio()];
    let _: [u64; 4] = [of.calls, of.local_hits, of.redis_hits, of.merged];
    let _: [u64; 2] = [of.stale_while_revalidate, of.stale_on_error];
    let _: [u64; 2] = [of.stale_on_refusal, of.stale_on_timeout];
    let _: [u64; 4] = [of.absent, of.filtered, of.refused, of.loads];
    let _: [u64; 3] = [of.failed_loads, of.undecodable, of.unstorable];
}

fn guard_snapshot(guard: GuardSnapshot) {
    let _: (String, BreakerState, Option<f64>) = (guard.name, guard.state, guard.rate_share);
    let _: [usize; 2] = [guard.in_flight, guard.queued];
    let _: [u64; 3] = [guard.admitted, guard.failed, guard.slow];
    let [by, _]: [Refusals; 2] = [guard.refused, guard.would_refuse];
    let _: [u64; 4] = [by.rate_limit, by.bulkhead, by.breaker, by.timeout];
    let _: [u64; 3] = [by.client_limit, by.blocked, by.total()];
}

fn inspection(key: Inspection, held: Held, lease: Lease) {
    let _: (String, bool, Option<String>) = (key.redis_key, key.is_in_flight, key.redis_error);
    let _: (Option<Held>, Option<Held>, Option<Lease>) = (key.local, key.redis, key.lease);
    let _: (bool, u32, Duration) = (held.is_absent, held.version, held.age);
    let _: [Option<Duration>; 2] = [held.fresh_for, held.kept_for];
    let _: (String, Duration) = (lease.token, lease.left);
}

#[test]
fn configuration_files_are_still_read() {
    let policy = r#"{
        "ttl": "forever", "jitter": 1, "null_ttl": "1s", "lock": false,
        "stale_while_revalidate": "1", "stale_if_error": 1.0,
        "refresh_ahead": "1000ms", "soft_timeout": 1
    }"#;
    assert_eq!(serde_json::from_str::<Policy>(policy).unwrap(), POLICY);
    let filter = r#"{ "expected_keys": 1000, "false_positive_rate": 0.01 }"#;
    assert_eq!(serde_json::from_str::<Filter>(filter).unwrap(), FILTER);
    let switches: [Switch; 3] = serde_json::from_str(r#"["on", "local_only", "off"]"#).unwrap();
    assert_eq!(switches, [Switch::On, Switch::LocalOnly, Switch::Off]);
}
