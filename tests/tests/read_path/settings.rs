//! Mistakes in settings, and the limit on a value's size.

use std::time::Duration;

use cache_layer::{Cache, ErrorKind, Guard, Store, StoreBuilder, cached};
use cache_layer_tests::{Gate, Redis};

use crate::origin::{Origin, connected, patient, row};

fn error_of(builder: StoreBuilder) -> String {
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert!(
        !format!("{error} {error:?}").contains("hunter2"),
        "{error:?}"
    );
    error.to_string()
}

#[test]
fn a_bad_url_is_named_without_its_password() {
    for url in [
        "",
        "localhost:6379",
        "http://u:hunter2@localhost",
        "redis://u:hunter2@localhost:port",
        "redis://u:hunter2@localhost/db",
        "redis://u:hunter2@localhost?protocol=9",
        "u:hunter2@localhost",
    ] {
        let builder = Store::builder("test").redis(url);
        assert!(!format!("{builder:?}").contains("hunter2"));
        assert!(error_of(builder).contains("URL"), "{url}");
    }
}

#[test]
fn a_bad_namespace_is_named() {
    for namespace in [
        "",
        "a b",
        "a:b",
        "{a}",
        "é",
        &"x".repeat(65),
        "redis://u:hunter2@localhost",
    ] {
        assert!(
            error_of(Store::builder(namespace)).contains("namespace"),
            "{namespace}"
        );
    }
}

#[test]
fn a_limit_out_of_range_is_named() {
    let builder = || Store::builder("test");
    assert!(error_of(builder().timeout(Duration::ZERO)).contains("`timeout`"));
    assert!(error_of(builder().lease(Duration::MAX)).contains("`lease`"));
    assert!(error_of(builder().max_load_time(Duration::ZERO)).contains("`max_load_time`"));
    assert!(error_of(builder().max_value_size(0)).contains("`max_value_size`"));
    let guard = Guard::builder("db").max_concurrent(0).build().unwrap_err();
    assert!(guard.to_string().contains("max_concurrent"));
}

#[tokio::test]
async fn the_longest_settings_and_an_untrimmed_url_work() {
    let redis = Redis::start().await;
    let store = connected(
        patient(&format!(" {}\n", redis.url()))
            .local_ttl(Duration::MAX)
            .max_load_time(Duration::MAX),
    )
    .await;
    let origin = Origin::open();
    let read = || store.scope(row(&origin, 1));
    assert_eq!(tokio::join!(read(), read()), (Ok(Some(1)), Ok(Some(1))));
    assert_eq!(origin.loads(), 1);
}

#[tokio::test]
async fn one_name_for_two_types_is_an_error_and_never_a_wrong_value() {
    static CLASH: Cache<u64, u32> = Cache::new("row");

    #[cached(ttl = 60, cache = CLASH)]
    async fn clash(id: u64) -> u32 {
        99
    }

    let redis = Redis::start().await;
    let test = async {
        assert_eq!(row(&Origin::open(), 1).await, Ok(Some(1)));
        assert_eq!(clash(1).await, 99);
        let error = CLASH.invalidate(&1).await.unwrap_err().to_string();
        assert!(
            error.contains("`row`") && error.contains("two types"),
            "{error}"
        );
    };
    connected(patient(&redis.url())).await.scope(test).await;
}

#[cached(ttl = 60, skip(gate))]
async fn text(gate: &Gate, size: usize) -> String {
    gate.run(async { "x".repeat(size) }).await
}

#[tokio::test]
async fn a_value_over_the_limit_is_returned_but_not_stored() {
    let redis = Redis::start().await;
    let store = connected(patient(&redis.url())).await;
    for (size, loads) in [((8 << 20) + 1, 2), ((8 << 20) - 8, 1)] {
        let gate = Gate::new();
        for _ in 0..2 {
            assert_eq!(store.scope(text(&gate, size)).await.len(), size);
        }
        assert_eq!(
            (gate.count(), redis.keys("test:fn/*").await.len()),
            (loads, 2 - loads)
        );
    }
}
