//! Golden keys of the HTTP layer's options, and bytes of its marks, written from `docs/format.md`.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, Request, Response};
use cache_layer::layer::cache::Http;
use cache_layer::{CacheLayer, Store};
use tower::{Layer, ServiceExt, service_fn};

use crate::format::{STAMP, TIMES, planted};

/// With the options `authorized`, `etags` and `vary`.
const MARKED: &str = "698d266e6f03663515a99769f0ae944dc42cc09ef277553d53ab95e00ca92c85";
const MARKS: &[u8] = b"\xa5marks\x83\xa9made_etag\xc3\xaanormalized\xc3\xa9anonymous\xc3";

/// The field `variant` for `Accept-Language: fr,en;q=0.5`.
const VARIANT: &[u8] = b"\xa7variant\xdc\x00\x20\x1b\xcc\xce\x52\x7b\xcc\xe5\xcc\xb4\x45\x71\x7c\x60\x17\x66\x3b\x78\xcc\x84\x1d\x76\x14\x64\x72\xcc\x85\xcc\x8a\xcc\xc2\x11\x06\x40\x6c\xcc\xa7\xcc\xba\xcc\xa2\x01\x5a";

/// A 203 that varies with the language.
const RESPONSE: [&[u8]; 7] = [
    b"\x87\xa6status\xcc\xcb",
    b"\xa7headers\x91\x92\xa4vary\xc4\x0fAccept-Language",
    b"\xa4body\xc4\x00\xa8trailers\xc0",
    b"\xa9freshness\x84\xa3age\x82\xa4secs\x00\xa5nanos\x00",
    b"\xa8lifetime\xc0\xb6stale_while_revalidate\xc0\xaestale_if_error\xc0",
    VARIANT,
    MARKS,
];

fn key(hash: &str) -> String {
    format!("shop:http/pages:(%2Fa,sha256-{hash})")
}

fn pages(store: &Store) -> CacheLayer<Http> {
    (CacheLayer::http("pages").store(store.clone())).ttl(Duration::from_secs(60))
}

fn marking(store: &Store) -> CacheLayer<Http> {
    (pages(store).share_authorized(true).make_etags(true)).normalize_vary(true)
}

/// The origin answers 200, and varies with the language if one is asked for.
async fn status(layer: &CacheLayer<Http>, headers: &[(&str, &str)]) -> u16 {
    let origin = service_fn(async |request: Request<Body>| {
        let mut response = Response::builder();
        if request.headers().contains_key("accept-language") {
            response = response.header("vary", "Accept-Language");
        }
        Ok::<_, Infallible>(response.body(Body::empty()).unwrap())
    });
    let request = Request::get("/a").header("host", "shop.test");
    let request = (headers.iter()).fold(request, |request, it| request.header(it.0, it.1));
    let response = layer
        .layer(origin)
        .oneshot(request.body(Body::empty()).unwrap());
    response.await.unwrap().status().as_u16()
}

#[tokio::test]
async fn each_option_has_this_key() {
    let (redis, store) = planted().await;
    let (pages, name) = (|| pages(&store), HeaderName::from_static);
    let targeted = [name("a-cache-control"), name("b-cache-control")];
    for (layer, hash) in [
        (
            pages().any_status(true),
            "2b4db7a172fe39a3c6a6805195ba201edd0a9fa29b7bb8f396e23ab0cbd94031",
        ),
        (
            pages().share_authorized(true),
            "8beb76395cdd65c4849ad2bee7f404de4ef90b1919834b38c9f54d4fa7c6a58a",
        ),
        (
            pages().lenient_dates(true),
            "7a8d5f7b62488f470c57eebc480995388c5a1d6508cae4557459751f1c4e8c91",
        ),
        (
            pages().make_etags(true),
            "8713ac12e77de453777f0ab40a98e2ac25876e200201a879506ed8d2c78eca51",
        ),
        (
            pages().heuristic_freshness(true),
            "3a38a9082ed83bc7a9c42a01300c8e450b12fc74328999916287736b0f6d4e55",
        ),
        (
            pages().ignore_header(name("x-api-key")),
            "18ac9b801e8208b718f8399c4dd4b2998b72001c394e8eaf6706dadebb84a68d",
        ),
        (
            pages().must_understand(true),
            "7eb171f6b2c8539bd98f31739911cfcef38de6670232652c4396b2ee1662ee26",
        ),
        (
            pages().targeted_headers(targeted),
            "1f94c52a6d1f731d01baf06f7fcfef9490bc8c4db96c852b89f54afb99393104",
        ),
        (
            pages().trust_targeted_headers(true),
            "bce0c147a72d9395e216ddf01e3f61f274447286a05bd3d84678c193e5d5c149",
        ),
        (
            pages().normalize_vary(true),
            "25b063c4a0c3990702f6bfdc3d3723656145ef13ac5d7effb5cd9b18f67e3d8d",
        ),
        (
            pages().proxy(),
            "4c22ec89620df60392892cfa1cbec7437abbe6ccf7f095d48f07eeb5ff77aae2",
        ),
        (
            pages().sort_query(true).drop_cookie("_ga"),
            "69291a409eb49ec979c84c9af8e7626ea4ed3b5ca92369808b54b2582aa57dff",
        ),
    ] {
        assert!(!redis.query::<bool>(("EXISTS", key(hash))).await, "{hash}");
        status(&layer, &[]).await;
        assert!(redis.query::<bool>(("EXISTS", key(hash))).await, "{hash}");
    }
}

#[tokio::test]
async fn marks_are_read() {
    let (redis, store) = planted().await;
    let header = [b"CL1\n", STAMP, b"\x97\x02\x00", TIMES, b"\x93\x0a\x0b\x0c"];
    let entry = [header.concat(), RESPONSE.concat()].concat();
    redis.run(("SET", key(MARKED), entry)).await;
    for (name, id) in [("cache:http/pages", "b"), ("tag:url%3A%2Fa", "c")] {
        let version = format!("{id} 9223372036854775807 0");
        redis.run(("SET", format!("shop:#{name}"), version)).await;
    }

    let (layer, language) = (marking(&store), ("accept-language", "FR, en ; q=0.5"));
    assert_eq!(status(&layer, &[language]).await, 203);
    let authorized = [language, ("authorization", "Bearer 7")];
    assert_eq!(status(&layer, &authorized).await, 200);
}

#[tokio::test]
async fn marks_are_written() {
    let (redis, store) = planted().await;
    status(&marking(&store), &[("accept-language", "FR, en ; q=0.5")]).await;
    let written: Vec<u8> = redis.query(("GET", key(MARKED))).await;
    let end = [VARIANT, MARKS, b"\nurl%3A%2Fa"].concat();
    assert!(written.ends_with(&end), "{}", written.escape_ascii());
}
