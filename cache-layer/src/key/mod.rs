//! Keys: what may be one, and the text that names it in every process.

mod secret;
#[cfg(test)]
mod tests;
mod view;

use std::hash::Hash;

use serde::Serialize;
use sha2::{Digest, Sha256};

pub use self::secret::Secret;
pub(crate) use self::view::{Each, View};
pub(crate) use crate::format::key::{escape, text};

/// A type that can name a cache entry. Every type that meets the bounds is one.
///
/// A process compares keys with `Eq`, and processes compare them by what `Serialize` writes, so
/// the two must agree: do not `#[serde(skip)]` a field that `Eq` looks at. `Hash` is what rules
/// out `HashSet` and `HashMap`, whose order differs between processes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a cache key",
    label = "not `Serialize + Hash + Eq + Clone + Send + Sync`",
    note = "derive those traits, or say what identifies the call with `key = ...`"
)]
pub trait Key: Serialize + Hash + Eq + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + Hash + Eq + Clone + Send + Sync + 'static> Key for T {}

/// The first half of the SHA-256 of an entry's path, by which a message finds a typed key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct KeyId(pub(crate) [u64; 2]);

impl KeyId {
    pub(crate) fn of(text: &str) -> Self {
        let digest = Sha256::digest(text);
        let (words, _) = digest.as_chunks();
        Self([u64::from_be_bytes(words[0]), u64::from_be_bytes(words[1])])
    }
}

/// An entry's place in its namespace: `product:88001`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Path(String);

impl Path {
    /// `cache` is already escaped, so the first colon ends it.
    pub(crate) fn new<K: Serialize + ?Sized>(cache: &str, key: &K) -> Result<Self, crate::Error> {
        let mut path = String::with_capacity(cache.len() + 24);
        path.push_str(cache);
        path.push(':');
        crate::format::key::append(&mut path, key)?;
        Ok(Self(path))
    }

    pub(crate) fn of_text(cache: &str, key: &str) -> Self {
        Self([cache, ":", key].concat())
    }

    /// For a key that has no text. Nothing is ever stored there.
    pub(crate) fn nowhere() -> Self {
        Self(String::new())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.contains(':').then(|| Self(text.to_owned()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn cache(&self) -> &str {
        self.0.split_once(':').map_or("", |(cache, _)| cache)
    }

    pub(crate) fn key(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, key)| key)
    }

    pub(crate) fn id(&self) -> KeyId {
        KeyId::of(&self.0)
    }
}

/// The text of a tag, which is that of a string key.
pub(crate) fn tag(tag: &str) -> String {
    // Only a `Serialize` of the user's own can fail.
    text(tag).unwrap_or_default()
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
