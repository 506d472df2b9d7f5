//! The JSON of an invalidation and the outbox's tables, which other programs and migrations hold.

use std::time::Duration;

use cache_layer::{Cache, Invalidation, Policy, Store};
use cache_layer_postgres::Server;
use cache_layer_tests::eventually_async;
use cache_sqlx::{Backend, Outbox};
use serde_json::json;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Executor, PgPool, Pool, Sqlite};

use crate::format::planted;

static ORDERS: Cache<(u64, String), u8> = Cache::new("order");
static PAGES: Cache<Option<u64>, u8> = Cache::new("page");
static STOCK: Cache<u64, u8> = Cache::new("stock").settling_time(Duration::from_secs(120));
static ROWS: Cache<u64, u8> = Cache::new("row");

const FOREVER: Policy = Policy::new(Policy::FOREVER);

#[test]
fn an_invalidation_is_written_as_this_json() {
    static HUGE: Cache<u128, u8> = Cache::new("huge");
    let changes = Invalidation::new()
        .key(&ORDERS, &(7, "a b".to_owned()))
        .key(&STOCK, &7)
        .tag("user:7")
        .cache(&PAGES);
    let expected = json!([
        { "cache": "order", "key": [7, "a b"] },
        { "cache": "stock", "key": 7, "settling": "2m" },
        { "tag": "user:7" },
        { "cache": "page" },
    ]);
    assert_eq!(serde_json::to_value(changes).unwrap(), expected);
    let huge = serde_json::to_value(Invalidation::new().key(&HUGE, &(1 << 64))).unwrap();
    assert_eq!(huge[0]["exact"], "key huge:18446744073709551616");
}

#[tokio::test]
async fn this_json_is_read() {
    let (order, page) = ((7, "a b".to_owned()), Some(7));
    for (json, expected) in [
        (r#"[{"cache": "order", "key": [7, "a b"]}]"#, [false, true]),
        (r#"[{"cache": "order", "key": ["7", "a b"]}]"#, [true, true]),
        (r#"{"cache": "page", "key": 7}"#, [true, false]),
        (r#"[[{"cache": "page"}], null]"#, [true, false]),
        (r#"[{"exact": "key order:(7,a%20b)"}]"#, [false, true]),
        (r#"[{"exact": "store", "settling": "2m"}]"#, [false, false]),
        (r#"[{"tag": null}]"#, [true, true]),
        ("null", [true, true]),
    ] {
        let store = Store::builder("shop").build().unwrap();
        let kept = store.scope(async {
            let load = || async { Ok::<_, ()>(1) };
            ORDERS.get_or_load(&order, FOREVER, load).await.unwrap();
            PAGES.get_or_load(&page, FOREVER, load).await.unwrap();
            let changes: Invalidation = serde_json::from_str(json).unwrap();
            changes.apply().await.unwrap();
            [ORDERS.get(&order).await, PAGES.get(&page).await].map(|it| it.is_some())
        });
        assert_eq!(kept.await, expected, "{json}");
    }
}

/// What a migration holds of `Outbox::schema`, but for the token, which is random.
fn tables(id: &str, time: &str, now: &str) -> String {
    format!(
        "CREATE TABLE cache_outbox (
             id {id}, changes TEXT, created_at {time} NOT NULL DEFAULT ({now}), seq BIGINT,
             UNIQUE (seq, id));
         CREATE TABLE cache_outbox_unreadable (
             id BIGINT PRIMARY KEY, changes TEXT, created_at {time} NOT NULL, error TEXT NOT NULL);
         CREATE TABLE cache_outbox_state (
             one INTEGER PRIMARY KEY CHECK (one = 1), token TEXT NOT NULL,
             removed BIGINT NOT NULL, removed_at {time} NOT NULL,
             horizon BIGINT NOT NULL, horizon_at {time} NOT NULL);
         INSERT INTO cache_outbox_state VALUES (1, 'feed', 0, {now}, 0, {now});"
    )
}

/// One row that was delivered, one that was numbered, and two new ones, of which one is unreadable.
const ROWS_LEFT: &str = r#"
    INSERT INTO cache_outbox (changes, seq) VALUES
        ('[{"cache": "row", "key": 1}]', 1), ('[{"cache": "row", "key": 2}]', 2);
    INSERT INTO cache_outbox (changes) VALUES ('[{"row": 3}]'), ('[{"cache": "row", "key": 4}]');"#;

async fn is_taken_over<DB: Backend>(pool: Pool<DB>, tables: String, cursor: &str)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let run = |sql: String| pool.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
    run(tables + ROWS_LEFT).await.map(drop).unwrap();
    let (redis, store) = planted().await;
    redis.run(("SET", cursor, "1")).await;
    for id in 1..=5 {
        store.scope(ROWS.set(&id, 0, FOREVER)).await.unwrap();
    }

    let outbox = Outbox::new(pool.clone());
    outbox.create_table().await.unwrap();
    let changes = store.scope(async { Invalidation::new().key(&ROWS, &5) });
    outbox.push(&pool, &changes.await).await.unwrap();
    tokio::spawn(outbox.relay(&store));
    eventually_async("all is delivered", || async {
        redis.query::<u64>(("GET", cursor)).await == 5
    })
    .await;

    for (id, is_kept) in (1..).zip([true, false, true, false, false]) {
        assert_eq!(store.scope(ROWS.get(&id)).await.is_some(), is_kept, "{id}");
    }
    for query in [
        r#"cache_outbox WHERE seq = 5 AND changes = '[{"cache":"row","key":5}]'"#,
        r#"cache_outbox_unreadable WHERE id = 3 AND changes = '[{"row": 3}]' AND error <> ''"#,
    ] {
        let rows = run(format!("SELECT 1 FROM {query}")).await.unwrap();
        assert_eq!(rows.len(), 1, "{query}");
    }
}

#[tokio::test]
async fn a_relay_goes_on_from_these_tables_in_postgresql() {
    let server = Server::start(0, &["fsync=off"]).unwrap();
    let pool = PgPool::connect(&server.url("postgres")).await.unwrap();
    let id = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY";
    let tables = tables(id, "TIMESTAMPTZ", "clock_timestamp()");
    is_taken_over(pool, tables, "shop:#cursor:feed.postgres:0").await;
}

#[tokio::test]
async fn a_relay_goes_on_from_these_tables_in_sqlite() {
    let options = PoolOptions::<Sqlite>::new().max_connections(1);
    let pool = options.connect("sqlite::memory:").await.unwrap();
    let id = "INTEGER PRIMARY KEY AUTOINCREMENT";
    let tables = tables(id, "REAL", "julianday('now')");
    // The name of a database is its file's, and this one has none.
    is_taken_over(pool, tables, "shop:#cursor:feed.:0").await;
}
