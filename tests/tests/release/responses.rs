//! Golden keys and bytes of the responses that layers store, written from `docs/format.md`.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use cache_layer::CacheLayer;
use tower::{Layer, ServiceExt, service_fn};

use crate::format::{STAMP, TIMES, planted};

const PAGE: &str = "shop:http/pages:(%2Fa,sha256-68a477454a0b344fa32e85d913ceb26424ac6c3cd0dbd0144f3cf23ca1f02afa)";
const ENGLISH: &str = "shop:http/pages:(%2Fa,sha256-dd40c41dc9027774cc53b02605a2fdd8acf285f20721a4b371ed405488c08ac3)";
const PAGE_TAG: &str = "shop:#tag:url%3A%2Fa%3Fsha256-6f0a96784f39f20f17a0d510a3b2883500a0bd75c2d3996a1642d32559d32da7";
const PARTITIONED: &str = "shop:http/pages:(%2Fa,sha256-132ed5e3ac96d4166f69807d3bd030a4f8d730462826be99de6061b87aa94783)";
const REPLY: &str = "shop:grpc/replies:(%2Fshop.Catalog%2FGetProduct,sha256-dd31abeada907a5a3c47e20296aac007c14d9723c8daef9e423d89a8803f69d5)";

/// A 203 in French that was 40 seconds old on arrival, with a trailer.
const FRENCH: [&[u8]; 8] = [
    b"\x86\xa6status\xcc\xcb",
    b"\xa7headers\x91\x92\xa4vary\xc4\x0fAccept-Language",
    b"\xa4body\xc4\x07bonjour",
    b"\xa8trailers\x91\x92\xa5x-sum\xc4\x017",
    b"\xa9freshness\x84\xa3age\x82\xa4secs\x28\xa5nanos\x00",
    b"\xa8lifetime\xc0\xb6stale_while_revalidate\xc0\xaestale_if_error\x82\xa4secs\x3c\xa5nanos\x00",
    b"\xa7variant",
    b"\xdc\x00\x20\x76\x13\x74\xcc\xd8\xcc\x9d\xcc\xd4\xcc\x8a\x0b\xcc\xe9\xcc\xdd\x68\xcc\xae\xcc\x83\x53\x67\xcc\xea\x5d\x61\xcc\xd0\xcc\x89\xcc\xa7\xcc\xe2\xcc\x95\x77\x3a\xcc\xdc\xcc\xf6\xcc\xaa\xcc\xf3\x58\x1e\xcc\xd5",
];

async fn origin<B>(_: Request<B>) -> Result<Response<Body>, Infallible> {
    let response = Response::builder().header("grpc-status", "0");
    Ok(response.body(Body::from("\0\0\0\0\0")).unwrap())
}

#[tokio::test]
async fn a_response_is_read_and_its_variants_have_these_keys() {
    let (redis, store) = planted().await;
    let entry = [
        b"CL1\n",
        STAMP,
        b"\x97\x02\x00",
        TIMES,
        b"\x93\x0a\x0b\x0c",
        &FRENCH.concat(),
    ];
    redis.run(("SET", PAGE, entry.concat())).await;
    redis
        .run(("SET", "shop:#cache:http/pages", "b 9223372036854775807 0"))
        .await;
    redis
        .run(("SET", PAGE_TAG, "c 9223372036854775807 0"))
        .await;

    let layer = CacheLayer::http("pages")
        .store(store)
        .ttl(Duration::from_secs(60));
    let get = async |language| {
        let request = Request::get("/a?q=a%20b").header("host", "shop.test");
        let request = request
            .header("accept-language", language)
            .body(Body::empty());
        layer
            .layer(service_fn(origin))
            .oneshot(request.unwrap())
            .await
            .unwrap()
    };
    let french = get("fr").await;
    assert_eq!(french.status(), 203);
    assert_eq!(
        to_bytes(Body::new(french.into_body()), 100).await.unwrap(),
        "bonjour"
    );
    assert_eq!(get("en").await.status(), 200);
    assert!(redis.query::<bool>(("EXISTS", ENGLISH)).await);
}

#[tokio::test]
async fn forwarded_partitioned_and_grpc_requests_have_these_keys() {
    let (redis, store) = planted().await;
    let minute = Duration::from_secs(60);
    let pages = CacheLayer::http("pages")
        .store(store.clone())
        .ttl(minute)
        .partition(|_| Some(7));
    let request = Request::get("https://shop.test/a")
        .header("x-forwarded-host", "a.test")
        .header("forwarded", "for=192.0.2.1; proto=https")
        .body(Body::empty());
    pages
        .layer(service_fn(origin))
        .oneshot(request.unwrap())
        .await
        .unwrap();

    let method = "/shop.Catalog/GetProduct";
    let replies = CacheLayer::grpc("replies")
        .store(store)
        .ttl(minute)
        .method(method);
    let message = tonic::body::Body::new(Body::from("\0\0\0\0\x02\x08\x07"));
    let request = Request::post(method)
        .header("content-type", "application/grpc")
        .body(message);
    replies
        .layer(service_fn(origin))
        .oneshot(request.unwrap())
        .await
        .unwrap();

    assert_eq!(redis.keys("shop:http/*").await, [PARTITIONED]);
    assert_eq!(redis.keys("shop:grpc/*").await, [REPLY]);
}
