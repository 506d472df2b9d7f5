//! Commands and replies, apart from the client that carries them.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use smallvec::SmallVec;

use crate::clock::Time;

/// Most arguments are short, and so need no allocation.
pub(crate) type Arg = SmallVec<[u8; 64]>;

/// A command whose arguments are all data: nothing is ever spliced into a script or a line.
#[derive(Clone, Debug)]
pub(crate) struct Command {
    pub(super) name: &'static str,
    pub(super) args: Vec<Arg>,
    /// Sends a command that names no key to the node that holds this one.
    pub(super) near: Option<String>,
}

impl Command {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            args: Vec::new(),
            near: None,
        }
    }

    /// Begins the arguments with `keys`.
    pub(super) fn keys(self, keys: Vec<Arg>) -> Self {
        Self { args: keys, ..self }
    }

    pub(super) fn arg(mut self, text: impl Display) -> Self {
        let mut arg = Arg::new();
        // Neither the buffer nor any of the library's `Display`s fails.
        write!(arg, "{text}").unwrap_or_default();
        self.args.push(arg);
        self
    }

    pub(super) fn bytes(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.args.push(Arg::from_vec(bytes.into()));
        self
    }

    /// The bytes in its arguments.
    pub(super) fn len(&self) -> usize {
        self.args.iter().map(Arg::len).sum()
    }

    pub(super) fn near(mut self, key: &str) -> Self {
        self.near = Some(key.to_owned());
        self
    }

    /// The key that decides which node of a cluster runs this.
    #[cfg(feature = "cluster")]
    pub(super) fn key(&self) -> &[u8] {
        let place = if self.name.starts_with("EVAL") { 2 } else { 0 };
        match &self.near {
            Some(key) => key.as_bytes(),
            None => self.args.get(place).map_or(&[], Arg::as_slice),
        }
    }
}

/// The argument of `PX`, rounded up. The scripts read zero as "for ever".
pub(super) fn millis_until(end: Time, now: Time) -> u128 {
    match end {
        Time::NEVER => 0,
        _ => end.since(now).as_millis() + 1,
    }
}

/// A Lua script. Each is idempotent, since one whose reply was lost may be sent again.
#[derive(Debug)]
pub(super) struct Script {
    pub(super) source: &'static str,
    digest: OnceLock<String>,
}

impl Script {
    pub(super) const fn new(source: &'static str) -> Self {
        Self {
            source,
            digest: OnceLock::new(),
        }
    }

    pub(super) fn digest(&self) -> &str {
        self.digest.get_or_init(|| super::wire::digest(self.source))
    }

    /// An `EVALSHA` of this script, to which the caller adds `ARGV`.
    pub(super) fn on(&self, key: &str) -> Command {
        self.on_all(&[key])
    }

    /// In a cluster, there must be only one key.
    pub(super) fn on_all(&self, keys: &[&str]) -> Command {
        let command = Command::new("EVALSHA").arg(self.digest()).arg(keys.len());
        keys.iter().fold(command, Command::arg)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Reply {
    #[default]
    Nil,
    Int(i64),
    Bytes(Vec<u8>),
    List(Vec<Reply>),
}

impl Reply {
    pub(super) fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        match self {
            Self::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// Servers differ in whether they send a number as text.
    pub(super) fn number(&self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(*number),
            _ => self.text()?.parse().ok(),
        }
    }

    /// In a list of names and values, the text of one value.
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.items().chunks_exact(2);
        fields.find(|field| field[0].text() == Some(name))?[1].text()
    }

    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }
}
