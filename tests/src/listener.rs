//! Subscribers that stand for other processes.

use futures_util::StreamExt;
use futures_util::future::join_all;
use redis::aio::PubSub;

use crate::{Redis, within};

/// A connection that hears the messages of the namespace `shop`.
pub struct Listener(PubSub);

impl Listener {
    /// Enough listeners for a fleet to count as large, each of which can read runs.
    pub async fn crowd(redis: &Redis) -> Vec<Self> {
        join_all((0..70).map(|_| Self::of(redis, &["shop:#events", "shop:#runs"]))).await
    }

    /// Subscribes as a process of the first release does.
    pub async fn first_release(redis: &Redis) -> Self {
        Self::of(redis, &["shop:#events"]).await
    }

    async fn of(redis: &Redis, channels: &[&str]) -> Self {
        let client = redis::Client::open(redis.url()).expect("a valid URL");
        let mut messages = client.get_async_pubsub().await.expect("a connection");
        messages.subscribe(channels).await.expect("a subscription");
        Self(messages)
    }

    /// The next message, after its format's number and its sender.
    pub async fn next(&mut self) -> String {
        let message = within("a message to arrive", self.0.on_message().next()).await;
        let text: String = (message.and_then(|it| it.get_payload().ok())).expect("a text");
        let parts = text.strip_prefix("1 ").and_then(|it| it.split_once(' '));
        parts.expect("a message of format 1").1.to_owned()
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
