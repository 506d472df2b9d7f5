//! What processes tell each other. This is stored format.
//!
//! A message is one line of text: the format's number, the sender, a verb and its object, as in
//! `1 9f0c… key product:88001`.

use std::fmt;

use crate::key::Path;

const FORMAT: &str = "1";

/// What an invalidation drops. Names and tags are in their escaped form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Key(Path),
    Tag(String),
    Cache(String),
    Store,
}

/// How a lease ended, for those who waited on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    /// There is a value to read, or a lease to take.
    Free,
    /// The load left nothing to share, and the next would likely do the same: do not queue.
    Fruitless,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    Invalidated(Target),
    Released(Path, Release),
}

impl Message {
    pub(super) fn encode(&self, sender: &str) -> String {
        format!("{FORMAT} {sender} {self}")
    }

    /// The sender and the message, unless it is malformed or of another format.
    pub(super) fn decode(bytes: &[u8]) -> Option<(&str, Self)> {
        let words: Vec<_> = str::from_utf8(bytes)
            .ok()?
            .split_ascii_whitespace()
            .take(5)
            .collect();
        let [FORMAT, sender, rest @ ..] = words.as_slice() else {
            return None;
        };
        let message = match *rest {
            ["key", path] => Self::Invalidated(Target::Key(Path::parse(path)?)),
            ["tag", tag] => Self::Invalidated(Target::Tag(tag.to_owned())),
            ["cache", cache] => Self::Invalidated(Target::Cache(cache.to_owned())),
            ["store"] => Self::Invalidated(Target::Store),
            ["free", path] => Self::Released(Path::parse(path)?, Release::Free),
            ["fruitless", path] => Self::Released(Path::parse(path)?, Release::Fruitless),
            _ => return None,
        };
        Some((sender, message))
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalidated(Target::Key(path)) => write!(f, "key {}", path.as_str()),
            Self::Invalidated(Target::Tag(tag)) => write!(f, "tag {tag}"),
            Self::Invalidated(Target::Cache(cache)) => write!(f, "cache {cache}"),
            Self::Invalidated(Target::Store) => f.write_str("store"),
            Self::Released(path, Release::Free) => write!(f, "free {}", path.as_str()),
            Self::Released(path, Release::Fruitless) => write!(f, "fruitless {}", path.as_str()),
        }
    }
}
