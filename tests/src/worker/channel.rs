//! Lines of JSON over a socket.

use std::any::type_name;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use crate::DEADLINE;

/// With this many messages unread and the socket full, the sender blocks.
const INBOX_CAPACITY: usize = 65_536;

#[derive(Debug)]
pub(super) struct Channel {
    socket: parking_lot::Mutex<UnixStream>,
    inbox: tokio::sync::Mutex<mpsc::Receiver<Vec<u8>>>,
}

impl Channel {
    pub(super) fn new(socket: UnixStream) -> Self {
        socket
            .set_write_timeout(Some(DEADLINE))
            .expect("set the socket's timeout");
        let mut reader = BufReader::new(socket.try_clone().expect("clone the socket"));
        let (sender, inbox) = mpsc::channel(INBOX_CAPACITY);
        thread::spawn(move || {
            loop {
                let mut line = Vec::new();
                // A peer that is killed while it sends leaves a line with no end.
                let whole = reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n");
                if !whole || sender.blocking_send(line).is_err() {
                    return;
                }
            }
        });
        Self {
            socket: socket.into(),
            inbox: inbox.into(),
        }
    }

    pub(super) fn send(&self, message: impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(&message).expect("a message that JSON can hold");
        line.push(b'\n');
        self.socket.lock().write_all(&line)
    }

    /// `None` once the peer is gone and all its messages are read. Safe to cancel.
    pub(super) async fn recv<T: DeserializeOwned>(&self) -> Option<T> {
        let line = self.inbox.lock().await.recv().await?;
        Some(serde_json::from_slice(&line).unwrap_or_else(|error| {
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            panic!("expected {}, got {line}: {error}", type_name::<T>())
        }))
    }
}
