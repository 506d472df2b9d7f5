use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

/// The SHA-256 of a value, standing in for it in a key.
///
/// `#[cached(secret(token))]` makes these for you. Name the type in a declared
/// [`Cache`](crate::Cache), and make one to invalidate its entry. The hash is not salted, so it
/// hides a random token but not a guessable password.
///
/// ```
/// # use cache_layer::{Cache, Secret};
/// static SESSIONS: Cache<Secret, Option<u64>> = Cache::new("session");
///
/// # async fn sign_out(token: &str) -> Result<(), cache_layer::Error> {
/// SESSIONS.invalidate(&Secret::new(token)).await
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Secret([u8; 32]);

impl Secret {
    /// Hashes `value`. One that fails to serialise gets a random hash, and so shares no entry.
    pub fn new<T: Serialize + ?Sized>(value: &T) -> Self {
        match super::text(value) {
            Ok(text) => Self(Sha256::digest(text).into()),
            Err(_) => Self(std::array::from_fn(|_| fastrand::u8(..))),
        }
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("sha256-{}", super::hex(&self.0)))
    }
}
