//! The command that invalidates: what it leaves in which keys, and what it publishes.

use std::time::Duration;

use super::command::{Command, Script, millis_until};
use super::session::{Lane, Session};
use super::{Client, Fault};
use crate::format::entry::{Envelope, Record};
use crate::format::message::{Message, Target, encode_run};
use crate::format::version::MAX_SETTLING;
use crate::protocol::invalidations::Change;

pub(super) static INVALIDATE: Script = Script::new(concat!(
    include_str!("lua/clock.lua"),
    include_str!("lua/invalidate.lua")
));

/// One call of the script. In a cluster it must have only one key.
pub(super) struct Invalidate<'a> {
    client: &'a Client,
    tombstones: Vec<Tombstone>,
    announced: Vec<&'a Target>,
    is_run: bool,
}

/// What an invalidation leaves in a key. With no bytes, it deletes the key.
struct Tombstone {
    key: String,
    bytes: Vec<u8>,
    lasts: Duration,
}

impl<'a> Invalidate<'a> {
    pub(super) fn new(client: &'a Client) -> Self {
        Self {
            client,
            tombstones: Vec::new(),
            announced: Vec::new(),
            is_run: false,
        }
    }

    /// Removes the entry, if the change is of one key.
    pub(super) fn entry(mut self, change: &Change) -> Self {
        let Target::Key(path) = &change.target else {
            return self;
        };
        let (client, now, settling) = (self.client, self.client.now(), change.settling);
        let bytes = (!settling.is_zero()).then(|| {
            let record = Record::tombstone(now, now + settling);
            Envelope::unleased(&record.encode(client.env().random(), client.offset()))
        });
        self.tombstones.push(Tombstone {
            key: client.names.entry(path),
            bytes: bytes.unwrap_or_default(),
            lasts: settling,
        });
        self
    }

    /// Ends the target's version.
    pub(super) fn version(mut self, target: &Target) -> Self {
        self.tombstones.push(Tombstone {
            key: self.client.names.version(target),
            // The script writes it, with the server's own time.
            bytes: b"version".to_vec(),
            lasts: MAX_SETTLING,
        });
        self
    }

    /// Ends the target's version, and tells every process.
    pub(super) fn announce(mut self, target: &'a Target) -> Self {
        self.announced.push(target);
        self.version(target)
    }

    /// Whether to publish several as one message, provided that every subscriber can read it.
    pub(super) fn in_one_run(self, is_run: bool) -> Self {
        Self { is_run, ..self }
    }

    pub(super) fn command(self) -> Command {
        let Client { names, process, .. } = self.client;
        let keys: Vec<_> = self.tombstones.iter().map(|it| it.key.as_str()).collect();
        let run = (self.is_run && self.announced.len() > 1)
            .then(|| encode_run(process, self.announced.iter().copied()));
        let command = (INVALIDATE.on_all(&keys).bytes(names.events()))
            .bytes(names.runs())
            .bytes(run.unwrap_or_default());
        let now = self.client.now();
        let command = self.tombstones.into_iter().fold(command, |command, it| {
            (command.bytes(it.bytes)).arg(millis_until(now + it.lasts, now))
        });
        let messages = self.announced.into_iter();
        let messages = messages.map(|it| Message::Invalidated(it.clone()).encode(process));
        messages.fold(command, Command::bytes)
    }

    /// Gives the number of subscribers that the server told.
    pub(super) async fn send(self, session: &Session, lane: Lane) -> Result<usize, Fault> {
        let reply = session.run(lane, &INVALIDATE, self.command()).await?;
        Ok((reply.number().and_then(|it| it.try_into().ok())).unwrap_or(0))
    }
}
