//! The connection on which messages arrive.

use futures_util::StreamExt;
use redis::aio::{PubSubSink, PubSubStream};

use crate::remote::Fault;

pub(crate) struct Pinger(PubSubSink);

pub(crate) struct Inbox(PubSubStream);

pub(super) async fn subscribe(
    client: &redis::Client,
    channels: &[String],
) -> Result<(Pinger, Inbox), Fault> {
    let (mut sink, stream) = client.get_async_pubsub().await?.split();
    for channel in channels {
        sink.subscribe(channel).await?;
    }
    Ok((Pinger(sink), Inbox(stream)))
}

impl Pinger {
    pub(crate) async fn ping(&mut self) -> Result<(), Fault> {
        super::convert::reply(self.0.ping().await).map(drop)
    }
}

impl Inbox {
    pub(crate) async fn next(&mut self) -> Option<Vec<u8>> {
        self.0
            .next()
            .await
            .map(|message| message.get_payload_bytes().to_vec())
    }
}
