//! The server's state, and the commands that concern a connection.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::database::{Database, upper};
use super::resp::Reply;
use super::scripts::Scripts;
use crate::net::Socket;

/// Microseconds since 1970 when a simulation begins.
const START: i64 = 1_800_000_000_000_000;

/// The server's time for a script, and for each word of any command.
const SCRIPT_COST: Duration = Duration::from_micros(10);
const WORD_COST: Duration = Duration::from_nanos(500);

pub(super) struct Client {
    pub(super) socket: Socket,
    pub(super) output: BytesMut,
    pub(super) channels: BTreeSet<Bytes>,
    pub(super) waker: Option<Waker>,
}

impl Client {
    pub(super) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

pub(super) struct Server {
    database: Arc<Mutex<Database>>,
    pub(super) scripts: Scripts,
    pub(super) clients: HashMap<u64, Client>,
    pub(super) accepted: u64,
    pub(super) commands: HashMap<String, u64>,
    /// When waiters were told that a load left nothing, and of which entry.
    pub(super) fruitless: Vec<(Instant, String)>,
    pub(super) replication_id: u64,
    started: Instant,
    /// In microseconds.
    pub(super) clock_offset: i64,
    /// When the commands so far would have been done.
    pub(super) busy_until: Instant,
}

impl Server {
    pub(super) fn new() -> Self {
        let database = Arc::<Mutex<Database>>::default();
        Self {
            scripts: Scripts::new(database.clone()).expect("a working prelude"),
            database,
            clients: HashMap::default(),
            accepted: 0,
            commands: HashMap::default(),
            fruitless: Vec::new(),
            replication_id: 1,
            started: Instant::now(),
            clock_offset: 0,
            busy_until: Instant::now(),
        }
    }

    /// The database, with its clock set.
    pub(super) fn database(&self) -> MutexGuard<'_, Database> {
        let mut database = self.database.lock();
        database.now = START + self.clock_offset + self.started.elapsed().as_micros() as i64;
        database
    }

    pub(super) fn disconnect(&mut self, id: u64) {
        if let Some(mut client) = self.clients.remove(&id) {
            client.wake();
            for channel in client.channels {
                self.database()
                    .listeners
                    .entry(channel)
                    .or_default()
                    .remove(&id);
            }
        }
    }

    /// Runs a client's command, and queues the reply.
    pub(super) fn serve(&mut self, id: u64, command: &[Bytes]) {
        let (name, args) = (upper(&command[0]), &command[1..]);
        self.busy_until = self.busy_until.max(Instant::now())
            + WORD_COST * command.len() as u32
            + SCRIPT_COST * u32::from(name.starts_with("EVAL"));

        let is_subscriber = !self.clients[&id].channels.is_empty();
        let replies = match name.as_str() {
            "SUBSCRIBE" => args.iter().map(|to| self.subscribe(id, to)).collect(),
            "PING" if is_subscriber => {
                let echo = Reply::Bulk(args.first().cloned().unwrap_or_default());
                vec![Reply::Array(vec![Reply::text("pong"), echo])]
            }
            _ if is_subscriber => vec![Reply::Error("ERR not allowed for a subscriber".to_owned())],
            _ => vec![self.execute(&name, args)],
        };
        let client = self.clients.get_mut(&id).expect("a connected client");
        for reply in replies {
            reply.encode(&mut client.output);
        }
        *self.commands.entry(name).or_default() += 1;
    }

    pub(super) fn execute(&mut self, name: &str, args: &[Bytes]) -> Reply {
        // Sets the clock, which stands still during a script.
        drop(self.database());
        let subcommand = || args.first().map(|word| upper(word)).unwrap_or_default();
        let reply = match (name, args) {
            ("PING", []) => Reply::Status("PONG".to_owned()),
            ("PING", [echo]) => Reply::Bulk(echo.clone()),
            ("AUTH", [user, _]) if user == "default" => Reply::ok(),
            ("CLIENT", _) if matches!(&*subcommand(), "SETNAME" | "SETINFO") => Reply::ok(),
            ("INFO", _) => Reply::text(format!(
                "# Replication\r\nrole:master\r\nmaster_replid:{:040x}\r\n",
                self.replication_id
            )),
            ("SCRIPT", [_, source]) if subcommand() == "LOAD" => {
                Reply::Bulk(self.scripts.load(source))
            }
            ("SCRIPT", [_]) if subcommand() == "FLUSH" => {
                self.scripts.flush();
                Reply::ok()
            }
            ("EVAL", [source, words @ ..]) => {
                let digest = self.scripts.load(source);
                self.scripts.run(&digest, words)
            }
            ("EVALSHA", [digest, words @ ..]) => self.scripts.run(digest, words),
            _ => self.database.lock().execute(name, args),
        };
        let published = mem::take(&mut self.database.lock().published);
        for (channel, message) in published {
            if let Some((_, path)) = String::from_utf8_lossy(&message).split_once(" fruitless ") {
                self.fruitless.push((Instant::now(), path.to_owned()));
            }
            self.publish(&channel, message);
        }
        reply
    }

    fn subscribe(&mut self, id: u64, channel: &Bytes) -> Reply {
        let client = self.clients.get_mut(&id).expect("a connected client");
        client.socket.mark_subscriber();
        if client.channels.insert(channel.clone()) {
            let listeners = &mut self.database.lock().listeners;
            listeners.entry(channel.clone()).or_default().insert(id);
        }
        Reply::Array(vec![
            Reply::text("subscribe"),
            Reply::Bulk(channel.clone()),
            Reply::count(client.channels.len()),
        ])
    }

    fn publish(&mut self, channel: &Bytes, message: Bytes) {
        let mut frame = BytesMut::new();
        let words = ["message".into(), channel.clone(), message];
        Reply::Array(words.map(Reply::Bulk).into()).encode(&mut frame);
        let database = self.database.lock();
        for id in database.listeners.get(channel).into_iter().flatten() {
            let client = self.clients.get_mut(id).expect("a connected client");
            if !client.socket.link().loses_messages() {
                client.output.extend_from_slice(&frame);
                client.wake();
            }
        }
    }
}
