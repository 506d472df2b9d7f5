//! The second release's functions, options and traits, as a program spells them. Its guards are in
//! `api_guard.rs`.

use std::collections::{BTreeMap, HashMap};
use std::error::Error as StdError;
use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderName, Request};
use cache_layer::observe::{
    Counts, Diagnosis, Finding, InvalidationCounts, ProcessSnapshot, RedisRefusal, Trouble,
};
use cache_layer::relay::{Cursor, Hold, Progress, reset};
use cache_layer::{
    Admin, Breaker, Cache, CacheLayer, ClientsBuilder, Credentials, Encoded, Encoding, Error,
    Guard, GuardBuilder, GuardLayer, Invalidation, Priority, Rate, Storable, Store, StoreBuilder,
    Switch, Tls, add_tag, cached, in_current_context,
};
use cache_sqlx::{Backend, Outbox};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sqlx::{PgPool, Postgres, Sqlite, SqlitePool};
use tower::ServiceExt;

macro_rules! implements {
    ($([$($bounds:tt)+] $($type:ty),+;)+) => {$(
        const _: () = {
            const fn check<T: Send + Sync + Unpin + Debug + 'static + $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

implements! {
    [Sized] Cursor, Hold;
    [Clone] Admin, Credentials, Outbox<Postgres>, Outbox<Sqlite>;
    [Backend] Postgres, Sqlite;
    [Copy + Eq] Progress, InvalidationCounts;
    [Clone + Eq] RedisRefusal;
    [Clone + PartialEq + Default] ProcessSnapshot, InvalidationCounts;
    [Copy + Eq + Default + Storable + From<u8> + std::ops::DerefMut<Target = u8>] Encoded<u8, Byte>;
    [Clone + Extend<Invalidation> + FromIterator<Invalidation>] Invalidation;
    [Serialize + DeserializeOwned] Invalidation, ProcessSnapshot, InvalidationCounts, RedisRefusal;
    [DeserializeOwned] StoreBuilder, GuardBuilder, ClientsBuilder<u64>, Breaker, Rate;
}

struct Byte;

impl Encoding<u8> for Byte {
    fn encode(value: &u8) -> Result<Vec<u8>, Box<dyn StdError + Send + Sync>> {
        Ok(vec![*value])
    }

    fn decode(bytes: &[u8]) -> Result<u8, Box<dyn StdError + Send + Sync>> {
        Ok(u8::from_be_bytes(bytes.try_into()?))
    }
}

static ROWS: Cache<u8, u8> = Cache::new("row")
    .audited(false)
    .compare_values()
    .compare_keys();
static PAGES: Cache<u8, u8> = Cache::new("page");

#[cached(ttl = "PT10M", cache = ROWS, max_bytes = 1 << 20, encoding = Byte, dependencies = false)]
async fn row(id: u8) -> u8 {
    add_tag(format_args!("row:{id}"));
    id
}

#[cached(ttl = "1 Hour", cache = PAGES, tags = [id, Some(id), [id, 0], format!("page:{id}")])]
async fn page(id: u8) -> u8 {
    tokio::spawn(in_current_context(row(id))).await.unwrap()
}

#[cached(ttl = "30S", batch = ids, encoding = Byte)]
async fn rows(ids: &[u8]) -> HashMap<u8, u8> {
    ids.iter().map(|id| (*id, *id)).collect()
}

fn is_send<F: Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn entries_compose_and_are_invalidated_by_text() {
    let builder = Store::builder("shop")
        .audit(0.01)
        .audit_grace(Duration::from_secs(5))
        .compress_above(4096)
        .max_bytes(1 << 20)
        .carry_context(|load| load);
    let store = builder.build().unwrap();
    let test = async {
        assert_eq!(rows(&[1]).await, HashMap::from([(1, 1)]));
        for changes in [
            Invalidation::new().tag("row:7"),
            Invalidation::new().key_text("row:7"),
            Invalidation::new().cache_text("row"),
        ] {
            page(7).await;
            assert_eq!(is_send(PAGES.get(&7)).await, Some(7));
            changes.apply().await.unwrap();
            assert_eq!(PAGES.get(&7).await, None);
        }
    };
    store.scope(test).await;

    const SEVEN: Encoded<u8, Byte> = Encoded::new(7);
    assert_eq!(SEVEN.into_inner(), 7);
}

#[tokio::test]
async fn a_store_shows_and_steers_its_fleet() {
    let store = Store::builder("shop").build().unwrap();
    store.scope(row(1)).await;
    let switched: Result<(), Error> = is_send(store.switch_everywhere(Switch::Off)).await;
    assert_eq!(
        switched.err().and_then(|it| it.undelivered()),
        None::<usize>
    );

    let fleet: Vec<ProcessSnapshot> = is_send(store.fleet()).await.unwrap();
    let own = fleet[0].clone();
    assert!(own.is_this_process && own.switch == Switch::Off);
    let _: (String, String, u32, Vec<String>) = (own.id, own.host, own.pid, own.troubles);
    let _: ([Duration; 2], Option<f64>) = ([own.report_age, own.uptime], own.hit_ratio);
    let counts: Counts = own.recent;
    let _: [u64; 3] = [
        counts.failed_calls,
        counts.audited,
        counts.missed_invalidations,
    ];

    let snapshot = store.snapshot();
    let _: [Option<f64>; 2] = [snapshot.caches[0].audit_ratio, counts.audit_ratio()];
    let _: BTreeMap<String, u64> = snapshot.link.errors;
    let counts: InvalidationCounts = snapshot.link.invalidations;
    let _: (u64, u64, usize) = (counts.sent, counts.received, counts.queued);
    let refusal: Option<RedisRefusal> = snapshot.link.last_refusal;
    let _: Option<(String, String, Duration)> = refusal.map(|it| (it.kind, it.message, it.age));
    let _: (Diagnosis, fn(Finding) -> Option<String>) = (store.diagnose(), |found| found.guard);
}

#[test]
fn troubles_have_these_names() {
    let troubles = json!({
        "origin_failing": Trouble::OriginFailing,
        "origin_overloaded": Trouble::OriginOverloaded,
        "redis_refusing": Trouble::RedisRefusing,
        "messages_missing": Trouble::MessagesMissing,
        "unshared_values": Trouble::UnsharedValues,
        "missed_invalidation": Trouble::MissedInvalidation,
    });
    for (name, written) in troubles.as_object().unwrap() {
        assert_eq!(written, name);
    }
}

#[test]
fn settings_have_these_names() {
    let store = json!({
        "namespace": "shop", "redis": "rediss://localhost", "local_ttl": "1m", "timeout": 0.25,
        "credentials": { "user": "shop", "password": "secret" },
        "tls": { "server_name": "redis.test" },
        "lease": "3s", "max_load_time": 60, "max_value_size": "8 MiB", "compress_above": 4096,
        "max_bytes": "1 GB", "audit": "1%", "audit_grace": "10s",
    });
    let sentinel = json!({ "master_name": "main", "urls": ["redis://localhost"] });
    for settings in [
        store,
        json!({ "namespace": "shop", "redis_sentinel": sentinel }),
        json!({ "namespace": "shop", "redis_cluster": "redis://localhost:1,redis://localhost:2" }),
    ] {
        let _: StoreBuilder = read(settings);
    }
    for field in ["ca_file", "pin_file", "certificate_file", "key_file"] {
        let settings = json!({ "namespace": "shop", "tls": { field: "" } });
        let error = serde_json::from_value::<StoreBuilder>(settings).unwrap_err();
        assert!(!error.to_string().contains("unknown field"), "{error}");
    }
    let _: ClientsBuilder<u64> = read(json!({
        "rate_limit": "20/s", "capacity": 1000,
        "block_on_misses": { "allowed": { "per_minute": 100 }, "duration": "10m" },
    }));
    let rates = json!([{ "per_second": 1, "burst": 2 }, { "per_hour": 3 }, { "per_day": 4 }]);
    let expected = [
        Rate::per_second(1).burst(2),
        Rate::per_hour(3),
        Rate::per_day(4),
    ];
    assert_eq!(read::<[Rate; 3]>(rates), expected);

    let guard: GuardBuilder = read(json!({
        "name": "db", "adaptive": false, "max_concurrent": 20, "max_queued": 100, "max_wait": "1s",
        "timeout": "2s", "rate_limit": "90 per minute", "observe_only": "no",
        "breaker": {
            "failure_ratio": 0.5, "slow_calls": { "threshold": "800ms", "ratio": 0.8 },
            "window": 100, "min_calls": 20, "forget_after": 60, "open_for": 10, "probes": 3,
            "recovery": 5,
        },
    }));
    let guard = guard.build().unwrap();
    let changed: Result<(), Error> = guard.reconfigure(guard.settings().max_concurrent(10));
    assert!(changed.is_ok() && guard.snapshot().limit == 10.0);
}

fn read<T: DeserializeOwned>(settings: serde_json::Value) -> T {
    serde_json::from_value(settings).unwrap()
}

#[tokio::test]
async fn the_admin_has_these_routes_and_actions() {
    let store = Store::builder("shop").build().unwrap();
    let guard = Guard::builder("db").build().unwrap();
    #[cached(ttl = 60, cache = PAGES, guard = guard, failure = any, skip(guard))]
    async fn guarded(guard: &Guard, id: u8) -> io::Result<u8> {
        Ok(id)
    }
    store.scope(guarded(&guard, 7)).await.unwrap();

    let admin = Admin::new(store).controls(|_: &Parts| true);
    let app: Router = Router::new().nest("/cache", admin.router());
    let reads = ["", "/snapshot", "/fleet", "/key?key=page:7"]
        .map(|path| Request::get(format!("/cache{path}")).body(Body::empty()));
    let controls = [
        json!({ "action": "invalidate_key", "key": "page:7" }),
        json!({ "action": "invalidate_tag", "tag": "user:7" }),
        json!({ "action": "clear_cache", "cache": "page" }),
        json!({ "action": "clear_store" }),
        json!({ "action": "switch_store", "to": "local_only", "everywhere": true }),
        json!({ "action": "switch_cache", "cache": "page", "to": "off" }),
        json!({ "action": "breaker", "guard": "db", "to": "forced_open" }),
        json!({ "action": "breaker", "guard": "db", "to": "forced_closed" }),
        json!({ "action": "breaker", "guard": "db", "to": "closed" }),
    ]
    .map(|control| {
        let request = Request::post("/cache/control").header("content-type", "application/json");
        request.body(Body::from(control.to_string()))
    });
    for (place, request) in reads.into_iter().chain(controls).enumerate() {
        let response = app.clone().oneshot(request.unwrap()).await.unwrap();
        assert_eq!(response.status(), 200, "request {place}");
    }
}

// The rest passes by compiling.

fn _priorities_are_these_three(priority: Priority) {
    let (Priority::Background | Priority::Normal | Priority::Critical) = priority;
}

fn _layers(guard: Guard, header: HeaderName) {
    let is_live = |request: &Parts| request.uri.path() == "/live";
    let _ = GuardLayer::http(guard.clone()).skip(is_live);
    let _ = GuardLayer::grpc(guard).skip(is_live);
    let plain = CacheLayer::new(PAGES.clone(), |key: &u8| Some(*key));
    let _ = plain.dependencies(false).audited(false);
    let _ = CacheLayer::grpc("replies")
        .skip(is_live)
        .omit_header("x-quota-*")
        .keep_header(String::from("x-request-id"))
        .dependencies(false)
        .audited(false);
    let _ = CacheLayer::http("pages")
        .skip(is_live)
        .omit_header("x-quota-*")
        .keep_header("x-request-id")
        .proxy()
        .any_status(false)
        .share_authorized(false)
        .heuristic_freshness(false)
        .must_understand(false)
        .lenient_dates(false)
        .normalize_vary(false)
        .obey_request_directives(false)
        .trust_targeted_headers(false)
        .targeted_headers([header.clone()])
        .make_etags(true)
        .drop_parameter("utm_*")
        .sort_query(true)
        .drop_cookie("_ga*")
        .ignore_header(header)
        .ignore_sessions(true);
}

fn _logins(config: rustls::ClientConfig) -> StoreBuilder {
    let _ = Tls::new().rustls(config.clone()).rustls(Arc::new(config));
    let tls = Tls::new()
        .pin("PEM")
        .client_certificate_provider(|| async { io::Result::Ok((vec![0], "PEM")) });
    let builder = Store::builder("shop").tls(tls);
    builder.credentials_provider(|| async {
        let credentials = Credentials::new("shop", String::from("token"));
        let credentials = credentials.expires_in(Duration::from_secs(900));
        anyhow::Ok(credentials.expires_at(SystemTime::now()))
    })
}

fn _a_relay(
    store: &Store,
    changes: Invalidation,
) -> impl Future<Output = Result<(), Error>> + Send {
    let _: (Duration, ()) = (Cursor::TURN, Hold::new(&changes).apply());
    async move {
        let mut cursor: Cursor = Cursor::new(store, "log").unwrap();
        let found: Progress = cursor.check(true).await?;
        let _: (Option<u64>, Duration) = (found.position, found.unrecorded_for);
        let _: [bool; 2] = [found.has_turn, found.is_complete];
        let _: [bool; 2] = [found.has_resubscribed, found.hears_messages];
        cursor.apply(changes).await?;
        cursor.advance(7_u64).await?;
        reset(store).await
    }
}

fn _an_outbox(pool: PgPool, sqlite: SqlitePool) -> impl Future<Output = sqlx::Result<()>> + Send {
    let _: Outbox<Sqlite> = Outbox::new(sqlite);
    async move {
        let outbox = Outbox::new(pool.clone())
            .table("shop.outbox")?
            .poll_interval(Duration::from_millis(50))
            .retention(Duration::from_secs(60));
        let _: (String, ()) = (outbox.schema(), outbox.create_table().await?);
        let _relay: tokio::task::JoinHandle<()> = tokio::spawn(outbox.relay(&Store::current()));
        let (mut transaction, changes) = (pool.begin().await?, Invalidation::new());
        outbox.push(&mut *transaction, &changes).await?;
        outbox.push(&pool, &changes).await
    }
}

const _: () = {
    let _: fn(&sqlx::Error) -> bool = cache_sqlx::failure;
    let _: fn(&Arc<sqlx::Error>) -> bool = cache_sqlx::failure;
    let _: fn(&anyhow::Error) -> bool = cache_sqlx::failure;
    let _: fn(&Box<dyn StdError>) -> bool = cache_sqlx::failure;
    let _: fn(&Box<dyn StdError + Send + Sync>) -> bool = cache_sqlx::failure;
};
