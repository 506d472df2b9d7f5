//! Through Redis, where only a key's text tells entries apart.

use std::any::type_name;
use std::collections::BTreeMap;

use cache_layer::{Cache, Source, cached};
use cache_layer_tests::{Parent, Redis, Role};
use serde::Serialize;

use crate::support::{connect, sourced, two_stores};

macro_rules! named {
    ($name:literal) => {
        #[cache_layer::cached(ttl = 3600)]
        pub(super) async fn get() -> String {
            $name.into()
        }
    };
}

mod first {
    named!("first module");
}
mod second {
    named!("second module");
}

struct Left;
struct Right<T>(T);

impl Left {
    named!("left");
}
impl Right<u8> {
    named!("right u8");
}
impl Right<i8> {
    named!("right i8");
}

trait Named {
    #[cached(ttl = 3600)]
    async fn get() -> String {
        format!("default of {}", type_name::<Self>())
    }
}

impl Named for Left {}
impl Named for u8 {}

#[cached(ttl = 3600)]
async fn generic<T>() -> String {
    type_name::<T>().into()
}

#[cached(ttl = 3600)]
async fn pair(left: &str, right: Option<&str>) -> String {
    format!("{left:?} {right:?}")
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
enum Query {
    Text(String),
    Fields(BTreeMap<String, Vec<u8>>),
}

#[cached(ttl = 3600)]
async fn search(query: &Query) -> String {
    format!("{query:?}")
}

/// Calls that all give different answers, each with whether it came from Redis.
async fn every_call() -> Vec<(String, bool)> {
    let long = |end: &str| Query::Text("x".repeat(5000) + end);
    let mut answers = vec![
        sourced(first::get()).await,
        sourced(second::get()).await,
        sourced(Left::get()).await,
        sourced(Right::<u8>::get()).await,
        sourced(Right::<i8>::get()).await,
        sourced(<Left as Named>::get()).await,
        sourced(<u8 as Named>::get()).await,
        sourced(generic::<u8>()).await,
        sourced(generic::<Vec<u8>>()).await,
        sourced(search(&long("a"))).await,
        sourced(search(&long("b"))).await,
        sourced(search(&Query::Fields([("a".into(), vec![1])].into()))).await,
        {
            #[cached(ttl = 3600)]
            async fn twin() -> String {
                "first block".into()
            }
            sourced(twin()).await
        },
        {
            #[cached(ttl = 3600)]
            async fn twin() -> String {
                "second block".into()
            }
            sourced(twin()).await
        },
    ];
    for left in ["", "a", "a:b", "a,?b", "a%2C"] {
        for right in [None, Some(""), Some("~"), Some("b"), Some("b:c")] {
            answers.push(sourced(pair(left, right)).await);
        }
    }
    answers
        .into_iter()
        .map(|(answer, source)| (answer, source == Some(Source::Redis)))
        .collect()
}

#[tokio::test]
async fn equal_calls_share_an_entry_between_processes_and_no_others_do() {
    async fn worker(parent: Parent) {
        let store = connect(parent.recv::<String>().await).await;
        parent.send(store.scope(every_call()).await);
    }
    let role = Role::new(worker).await;

    let redis = Redis::start().await;
    let loaded = connect(redis.url()).await.scope(every_call()).await;
    assert!(
        loaded.iter().all(|(_, is_from_redis)| !is_from_redis),
        "{loaded:?}"
    );
    assert_eq!(redis.keys("test:fn/*").await.len(), loaded.len());

    let found: Vec<(String, bool)> = role.spawn().await.ask(redis.url()).await;
    let expected: Vec<_> = loaded
        .into_iter()
        .map(|(answer, _)| (answer, true))
        .collect();
    assert_eq!(found, expected);
}

#[tokio::test]
async fn borrowed_and_owned_forms_and_integer_widths_name_one_entry() {
    static NARROW: Cache<(u8, Vec<String>), u8> = Cache::new("form");
    static WIDE: Cache<(i64, Vec<String>), u8> = Cache::new("form");
    #[cached(ttl = 3600, cache = NARROW)]
    async fn borrowed(_id: &u8, _words: &[&str]) -> u8 {
        1
    }
    #[cached(ttl = 3600, cache = WIDE)]
    async fn owned(_id: i64, _words: Vec<String>) -> u8 {
        2
    }

    let (redis, first, second) = two_stores().await;
    first.scope(borrowed(&7, &["a b"])).await;
    assert_eq!(second.scope(owned(7, vec!["a b".into()])).await, 1);
    assert_eq!(redis.keys("test:form:*").await, ["test:form:(7,(a%20b))"]);
}
