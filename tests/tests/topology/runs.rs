//! Invalidations that leave together, in a fleet that is large.

use std::ops::Range;

use cache_layer::{Error, Invalidation, Store};
use cache_layer_tests::{Listener, Redis, eventually_async};

use crate::support::{ITEMS, LEAST_ACL, Origin, invalidate, pair, ready, shop};

async fn invalidate_all(store: &Store, ids: Range<u64>) -> Result<(), Error> {
    let all = async {
        Invalidation::new()
            .keys(&ITEMS, &Vec::from_iter(ids))
            .apply()
            .await
    };
    store.scope(all).await
}

fn lines(ids: Range<u64>) -> Vec<String> {
    ids.map(|id| format!("key item:{id}")).collect()
}

async fn hears_each(listener: &mut Listener, ids: Range<u64>) {
    for line in lines(ids) {
        assert_eq!(listener.next().await, line);
    }
}

#[tokio::test]
async fn a_run_is_one_message_except_while_a_process_of_the_first_release_listens() {
    let redis = Redis::builder().user("shop", "pw", LEAST_ACL).start().await;
    let [writer, reader] = &pair(shop().redis(redis.url_as("shop", "pw"))).await;
    let (origin, mut crowd) = (Origin::default(), Listener::crowd(&redis).await);
    let run = |ids| format!("run\n{}", lines(ids).join("\n"));
    for id in 10..20 {
        origin.read(reader, id).await;
    }
    let version = origin.commit();

    // The first tells the writer how many listen.
    invalidate(writer, 0).await.unwrap();
    invalidate_all(writer, 10..20).await.unwrap();
    hears_each(&mut crowd[0], 0..1).await;
    assert_eq!(crowd[0].next().await, run(10..20));
    for id in 10..20 {
        origin.becomes(reader, id, version).await;
    }
    assert_eq!(reader.snapshot().link.invalidations.received, 11);

    let mut old = Listener::first_release(&redis).await;
    invalidate_all(writer, 20..30).await.unwrap();
    hears_each(&mut old, 20..30).await;
    hears_each(&mut crowd[0], 20..30).await;

    drop(old);
    let count = || redis.query::<(String, usize)>(("PUBSUB", "NUMSUB", "shop:#events"));
    let left = crowd.len() + 2;
    eventually_async("it to be gone", || async { count().await.1 == left }).await;
    invalidate_all(writer, 30..40).await.unwrap();
    assert_eq!(crowd[0].next().await, run(30..40));
}

#[tokio::test]
async fn a_writer_that_may_not_count_the_subscribers_publishes_each_alone() {
    let rules = LEAST_ACL.replace("+pubsub|numsub ", "");
    let redis = Redis::builder().user("shop", "pw", &rules).start().await;
    let writer = ready(shop().redis(redis.url_as("shop", "pw"))).await;
    let mut crowd = Listener::crowd(&redis).await;
    invalidate(&writer, 0).await.unwrap();
    invalidate_all(&writer, 1..10).await.unwrap();
    hears_each(&mut crowd[0], 0..10).await;
}

#[tokio::test]
async fn a_key_that_is_denied_does_not_hold_up_those_that_go_with_it() {
    let rules = LEAST_ACL.replace("~shop:*", "~shop:#* ~shop:item:[12]");
    let redis = Redis::builder().user("shop", "pw", &rules).start().await;
    let writer = ready(shop().redis(redis.url_as("shop", "pw"))).await;
    let mut listener = Listener::first_release(&redis).await;
    invalidate_all(&writer, 0..3).await.unwrap_err();
    hears_each(&mut listener, 1..3).await;
}

#[tokio::test]
async fn a_user_that_has_only_the_first_releases_channels_hears_each_alone() {
    let rules = LEAST_ACL.replace("&shop:*", "&shop:#events &shop:#inbox:*");
    let redis = Redis::builder().user("shop", "pw", &rules).start().await;
    let [writer, reader] = &pair(shop().redis(redis.url_as("shop", "pw"))).await;
    let (origin, mut crowd) = (Origin::default(), Listener::crowd(&redis).await);
    origin.read(reader, 1).await;
    let version = origin.commit();

    invalidate(writer, 0).await.unwrap();
    invalidate_all(writer, 1..10).await.unwrap();
    origin.becomes(reader, 1, version).await;
    hears_each(&mut crowd[0], 0..10).await;
}
