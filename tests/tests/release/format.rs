//! Golden bytes of format 1, written from `docs/format.md` and not by the library.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_layer::{Cache, Key, Policy, Secret, Store, cached};
use cache_layer_tests::{Redis, eventually_async, within};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u64,
}

static PRODUCTS: Cache<u64, Option<Product>> = Cache::new("product");
static NESTED: Cache<u64, Option<Option<u8>>> = Cache::new("nested");

/// What a load gives, so that a test can tell it from what was planted.
#[derive(Debug, PartialEq)]
struct Missed;

#[cached(ttl = forever, cache = PRODUCTS)]
async fn product(id: u64) -> Result<Option<Product>, Missed> {
    Err(Missed)
}

#[cached(ttl = forever, cache = PRODUCTS, version = 3, tags = ["user:{id}"])]
async fn tagged(id: u64) -> Result<Option<Product>, Missed> {
    Err(Missed)
}

#[cached(ttl = forever, cache = NESTED)]
async fn nested(id: u64) -> Result<Option<Option<u8>>, Missed> {
    Err(Missed)
}

pub(crate) const STAMP: &[u8] = b"0123456789abcdef";
/// Loaded at the start of 2026, fresh and kept for ever, and never invalidated.
pub(crate) const TIMES: &[u8] = b"\xcf\x00\x06\x47\x48\x46\x20\x40\x00\xcf\x7f\xff\xff\xff\xff\xff\xff\xff\xcf\x7f\xff\xff\xff\xff\xff\xff\xff\x00";
const TEAPOT: &[u8] = b"\x82\xa4name\xa6teapot\xa5cents\xcd\x04\xe2";

fn teapot() -> Result<Option<Product>, Missed> {
    Ok(Some(Product {
        name: "teapot".to_owned(),
        cents: 1250,
    }))
}

pub(crate) async fn planted() -> (Redis, Store) {
    let redis = Redis::start().await;
    let forever = |id| format!("{id} 9223372036854775807 0").into_bytes();
    let entry = |lease: &[u8], kind_and_version: &[u8], versions: &[u8], value: &[u8]| {
        [
            b"CL1",
            lease,
            b"\n",
            STAMP,
            b"\x97",
            kind_and_version,
            TIMES,
            versions,
            value,
        ]
        .concat()
    };
    let keys = [
        ("shop:#epoch", b"5eed 1767225600000000".to_vec()),
        ("shop:#store", forever("a")),
        ("shop:#cache:product", forever("b")),
        ("shop:#cache:nested", forever("b")),
        ("shop:#tag:user%3A7", forever("c")),
        (
            "shop:product:88001",
            entry(b"", b"\x02\x00", b"\x92\x0a\x0b", TEAPOT),
        ),
        (
            "shop:product:1",
            entry(
                b" 00000000000000ff 1767225600000 00000000000000aa +",
                b"\x02\x00",
                b"\x92\x0a\x0b",
                TEAPOT,
            ),
        ),
        (
            "shop:product:2",
            entry(b"", b"\x01\x00", b"\x92\x0a\x0b", b""),
        ),
        ("shop:product:4", entry(b"", b"\x00\x00", b"\x90", b"")),
        (
            "shop:product:5",
            entry(b"", b"\x02\x00", b"\x92\x0a\x0d", TEAPOT),
        ),
        (
            "shop:product:7",
            entry(b"", b"\x02\x03", b"\x93\x0a\x0b\x0c", TEAPOT),
        ),
        (
            "shop:nested:1",
            entry(b"", b"\x03\x00", b"\x92\x0a\x0b", b""),
        ),
    ];
    for (key, value) in keys {
        redis.run(("SET", key, value)).await;
    }
    let store = Store::builder("shop")
        .redis(redis.url())
        .timeout(Duration::from_secs(20))
        .build()
        .unwrap();
    within("the store connects", store.ready()).await;
    (redis, store)
}

#[tokio::test]
async fn entries_and_versions_are_read() {
    let (_redis, store) = planted().await;
    let test = async {
        assert_eq!(product(88001).await, teapot());
        assert_eq!(product(1).await, teapot(), "under a lease");
        assert_eq!(product(2).await, Ok(None));
        assert_eq!(product(4).await, Err(Missed), "a tombstone");
        assert_eq!(product(5).await, Err(Missed), "from before a clearing");
        assert_eq!(tagged(7).await, teapot());
        assert_eq!(product(7).await, Err(Missed), "of another version");
        assert_eq!(nested(1).await, Ok(Some(None)));
    };
    store.scope(test).await;
}

#[tokio::test]
async fn an_entry_is_written_as_it_is_read() {
    let (redis, store) = planted().await;
    store
        .scope(PRODUCTS.set(&9, teapot().unwrap(), Policy::new(Policy::FOREVER)))
        .await
        .unwrap();
    let written: Vec<u8> = redis.query(("GET", "shop:product:9")).await;
    // The stamp and the time of the load differ each time.
    assert_eq!(
        (&written[..4], &written[20..24]),
        (&b"CL1\n"[..], &b"\x97\x02\x00\xcf"[..])
    );
    assert_eq!(
        written[32..],
        [&TIMES[9..], b"\x92\x0a\x0b", TEAPOT].concat()
    );
}

#[tokio::test]
async fn invalidations_are_heard() {
    for message in [
        "1 - key product:7",
        "1 - tag user%3A7",
        "1 - cache product",
        "1 - store",
    ] {
        let (redis, store) = planted().await;
        assert_eq!(store.scope(tagged(7)).await, teapot());
        redis.run(("DEL", "shop:product:7")).await;
        assert_eq!(store.scope(tagged(7)).await, teapot());
        redis.run(("PUBLISH", "shop:#events", message)).await;
        eventually_async(message, || async {
            store.scope(tagged(7)).await == Err(Missed)
        })
        .await;
    }
}

/// Hears what the store publishes, without the sender's name.
async fn listen(redis: &Redis) -> impl AsyncFnMut() -> String + use<> {
    let mut messages = redis::Client::open(redis.url())
        .unwrap()
        .get_async_pubsub()
        .await
        .unwrap();
    messages.subscribe("shop:#events").await.unwrap();
    async move || {
        let message = within("a message arrives", messages.on_message().next()).await;
        let text: String = message.unwrap().get_payload().unwrap();
        text.strip_prefix("1 ")
            .unwrap()
            .split_once(' ')
            .unwrap()
            .1
            .to_owned()
    }
}

#[tokio::test]
async fn invalidations_are_told() {
    let (redis, store) = planted().await;
    let mut heard = listen(&redis).await;
    store.scope(PRODUCTS.invalidate(&7)).await.unwrap();
    store.invalidate_tag("user:7").await.unwrap();
    store.scope(PRODUCTS.clear()).await.unwrap();
    store.clear().await.unwrap();
    for message in ["key product:7", "tag user%3A7", "cache product", "store"] {
        assert_eq!(heard().await, message);
    }
    for key in ["shop:#tag:user%3A7", "shop:#cache:product", "shop:#store"] {
        assert!(
            redis
                .query::<String>(("GET", key))
                .await
                .starts_with("0 0 ")
        );
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
enum Shape {
    Dot,
    Circle(u8),
    Box { width: u8, height: u8 },
}

#[tokio::test]
async fn keys_have_these_texts() {
    async fn invalidate<K: Key>(store: &Store, name: &'static str, key: K) {
        store
            .scope(Cache::<K, ()>::new(name).invalidate(&key))
            .await
            .unwrap();
    }

    let (redis, store) = planted().await;
    let mut heard = listen(&redis).await;
    macro_rules! expect {
        ($($name:literal, $key:expr => $text:expr;)+) => {$(
            invalidate(&store, $name, $key).await;
            assert_eq!(heard().await, format!("key {}", $text));
        )+};
    }
    expect! {
        "a", 88001_u32 => "a:88001";
        "b", (-3_i8, true, 'c', ()) => "b:(-3,true,c,!)";
        "c", "EURUSD" => "c:EURUSD";
        "d:{é}", "a b:{c}@d.e_f-g" => "d%3A%7B%C3%A9%7D:a%20b%3A%7Bc%7D@d.e_f-g";
        "e", vec!["", "42", "-1", "true"] => "e:('','42','-1','true')";
        "f", [None, Some(1)] => "f:(~,?1)";
        "g", [Shape::Dot, Shape::Circle(1), Shape::Box { width: 2, height: 3 }] => "g:(+Dot,+Circle(1),+Box(height=3,width=2))";
        "h", BTreeMap::from([(2, "b"), (10, "a")]) => "h:(10=a,2=b)";
        "i", "x".repeat(201) => format!("i:{}#84a0678c90937f5dcf9994d5866668da6b995109c8ad845410559b48a4ecafed", "x".repeat(128));
        "j", Secret::new("token") => "j:sha256-3c469e9d6c5875d37a43f353d4f88e61fcf812c66eee3457465a40b0da4153e0";
    }
}

#[tokio::test]
async fn a_filter_is_read_and_added_to() {
    let (redis, store) = planted().await;
    let header = b"CF1 c 00000000000000f1 0000000256 04 1767225600000 000000000000\n";
    // The keys 1, 2 and 88001.
    let bitmap = b"\x00\x00\x00\x80\x00\x00\x08\x00\x00\x00\x20\x20\x00\x24\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00\x20\x10\x00\x00\x54";
    redis
        .run((
            "SET",
            "shop:#filter:product",
            [&header[..], &[0; 2048 * 16], bitmap].concat(),
        ))
        .await;

    eventually_async("the filter denies", || async {
        store.scope(product(3)).await == Ok(None)
    })
    .await;
    assert_eq!(store.scope(product(88001)).await, teapot());
    assert_eq!(store.scope(product(1)).await, teapot());

    redis
        .run((
            "PUBLISH",
            "shop:#events",
            "1 - filter product add 1e242fb34b527fa66506cb8a",
        ))
        .await;
    eventually_async("the key passes", || async {
        store.scope(product(3)).await == Err(Missed)
    })
    .await;
}
