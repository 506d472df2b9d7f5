//! A worker's view of its test.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::Channel;

/// A worker's line to the test that started it. Clones share the line.
#[derive(Clone, Debug)]
pub struct Parent {
    channel: Arc<Channel>,
}

impl Parent {
    pub(super) fn connect() -> Self {
        let socket = io::stdin().as_fd().try_clone_to_owned();
        let parent = Self {
            channel: Arc::new(Channel::new(socket.expect("take over stdin").into())),
        };
        parent.send(());
        parent
    }

    /// Sends the test a message.
    pub fn send(&self, message: impl Serialize) {
        self.channel.send(message).expect("send to the test");
    }

    /// Waits for the test's next message, for as long as the test lives.
    pub async fn recv<T: DeserializeOwned>(&self) -> T {
        self.channel.recv().await.expect("the test is gone")
    }
}
