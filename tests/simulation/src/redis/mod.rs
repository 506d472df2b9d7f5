//! A model of one Redis server, which runs the library's real scripts.
//!
//! `tests/conformance.rs` compares its replies with those of a real server.

mod database;
mod resp;
mod scripts;
mod server;

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep};

use self::database::Entry;
use self::resp::Reply;
use self::server::{Client, Server};
use crate::executor::{Group, Repair};
use crate::net::{Link, Socket};

/// What is read from one connection before the others have their turn.
const READ_SIZE: usize = 16 << 10;

/// The simulated Redis.
#[derive(Clone)]
pub struct Redis {
    server: Arc<Mutex<Server>>,
    tasks: Group,
}

/// The keys at one moment, as a replica would have them.
#[derive(Clone, Default)]
pub struct Snapshot(HashMap<Bytes, Entry>);

/// The kinds of connection that `CLIENT KILL TYPE` tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientKind {
    /// One that sends commands.
    Normal,
    /// One that has subscribed.
    PubSub,
}

impl Redis {
    pub(crate) fn start(tasks: Group) -> Self {
        let server = Arc::new(Mutex::new(Server::new()));
        Self { server, tasks }
    }

    /// Opens a connection over `link`.
    pub async fn connect(&self, link: &Link) -> io::Result<Socket> {
        let (near, socket) = link.connect().await?;
        let mut server = self.server.lock();
        server.accepted += 1;
        let id = server.accepted;
        let client = Client {
            socket,
            output: BytesMut::new(),
            channels: BTreeSet::new(),
            waker: None,
        };
        server.clients.insert(id, client);
        self.tasks.spawn(self.clone().serve(id));
        Ok(near)
    }

    async fn serve(self, id: u64) {
        let mut input = BytesMut::new();
        while poll_fn(|cx| self.poll_io(id, &mut input, cx)).await.is_ok() {
            let backlog = {
                let mut server = self.server.lock();
                while let Some(command) = resp::take_command(&mut input) {
                    server.serve(id, &command);
                }
                server.busy_until - Instant::now()
            };
            // Less than a tick of work takes no time.
            if backlog.as_millis() > 0 {
                sleep(Duration::from_millis(backlog.as_millis() as u64)).await;
            }
        }
        self.server.lock().disconnect(id);
    }

    /// Writes what the socket takes, and is ready when something has been read. As in Redis, a
    /// client that does not read its replies does not hold up its commands.
    fn poll_io(&self, id: u64, input: &mut BytesMut, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut server = self.server.lock();
        let client = server.clients.get_mut(&id);
        let client = client.ok_or(io::ErrorKind::ConnectionAborted)?;
        client.waker = Some(cx.waker().clone());
        let mut socket = Pin::new(&mut client.socket);
        while !client.output.is_empty()
            && let Poll::Ready(len) = socket.as_mut().poll_write(cx, &client.output)?
        {
            client.output.advance(len);
        }

        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(socket.poll_read(cx, &mut buffer))?;
        input.extend_from_slice(buffer.filled());
        Poll::Ready(match buffer.filled() {
            [] => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        })
    }

    /// Runs a command at once, without counting it. Panics if it fails.
    pub fn run(&self, name: &str, args: &[&[u8]]) {
        let args: Vec<_> = args.iter().copied().map(Bytes::copy_from_slice).collect();
        if let Reply::Error(error) = self.server.lock().execute(name, &args) {
            panic!("{name} failed: {error}");
        }
    }

    /// The string at `key`.
    pub fn get(&self, key: &str) -> Option<Bytes> {
        (self.server.lock().database().string(key.as_bytes())).expect("a string")
    }

    /// The keys that begin with `prefix`, in order.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let server = self.server.lock();
        let mut database = server.database();
        database.remove_expired();
        let keys = BTreeSet::from_iter(database.keys.keys()).into_iter();
        keys.map(|key| String::from_utf8_lossy(key).into_owned())
            .filter(|key| key.starts_with(prefix))
            .collect()
    }

    /// How often clients have sent each command, by its name in capitals.
    pub fn commands(&self) -> BTreeMap<String, u64> {
        BTreeMap::from_iter(self.server.lock().commands.clone())
    }

    /// When waiters were told that a load left nothing to share, and of which `CACHE:KEY`.
    pub(crate) fn fruitless(&self) -> Vec<(tokio::time::Instant, String)> {
        self.server.lock().fruitless.clone()
    }

    /// Removes a key and tells nobody.
    pub fn evict(&self, key: &str) {
        self.run("DEL", &[key.as_bytes()]);
    }

    /// Closes every connection of one kind.
    pub fn kill_clients(&self, kind: ClientKind) {
        let mut server = self.server.lock();
        let victims: BTreeSet<_> = (server.clients.iter())
            .filter(|(_, client)| client.channels.is_empty() == (kind == ClientKind::Normal))
            .map(|(id, _)| *id)
            .collect();
        victims.into_iter().for_each(|id| server.disconnect(id));
    }

    /// Stops the server until the result is dropped. Connections are still accepted.
    pub fn freeze(&self) -> Repair {
        self.tasks.freeze()
    }

    /// Has scripts do without `TIME`, as some services do.
    pub fn refuse_time_in_scripts(&self) {
        self.server.lock().database().refuses_time_in_scripts = true;
    }

    /// Counts this many more subscribers of a channel, so that a few processes act as they would
    /// in a large fleet.
    pub fn add_bystanders(&self, channel: &'static str, count: usize) {
        let server = self.server.lock();
        server.database().bystanders.insert(channel.into(), count);
    }

    /// Moves the server's clock.
    pub fn shift_clock(&self, millis: i64) {
        self.server.lock().clock_offset += millis * 1000;
    }

    /// Copies the keys, for [`Redis::fail_over`].
    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.server.lock().database().keys.clone())
    }

    /// Puts another server behind the address, with these keys, no scripts and a new replication
    /// id. With an empty snapshot, that is a restart without persistence.
    pub fn fail_over(&self, snapshot: Snapshot) {
        self.kill_clients(ClientKind::Normal);
        self.kill_clients(ClientKind::PubSub);
        let mut server = self.server.lock();
        server.database().keys = snapshot.0;
        server.scripts.flush();
        server.replication_id += 1;
    }
}

opaque_debug!(Redis, Snapshot);
