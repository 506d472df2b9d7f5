//! Whose responses a request may share.

use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use crate::Secret;

/// How the words in a credential's name begin or end.
const TELLING: [&[u8]; 14] = [
    b"auth",
    b"cert",
    b"cookie",
    b"credential",
    b"jwt",
    b"key",
    b"oidc",
    b"password",
    b"principal",
    b"secret",
    b"session",
    b"signature",
    b"token",
    b"user",
];

type Partition = dyn Fn(&Parts) -> Option<Secret> + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub(super) declared: Vec<HeaderName>,
    pub(super) partition: Option<Arc<Partition>>,
}

pub(super) enum Audience {
    Everyone,
    Partition(Secret),
}

impl Credentials {
    /// `None` if the request shares nothing.
    pub(super) fn audience(&self, request: &Parts) -> Option<Audience> {
        if let Some(partition) = &self.partition {
            return partition(request).map(Audience::Partition);
        }
        let is_personal = request.headers.iter().any(|(name, value)| {
            value.is_sensitive() || is_credential(name) || self.declared.contains(name)
        });
        (!is_personal).then_some(Audience::Everyone)
    }
}

/// Every vendor has its own header, so this goes by the words in the name. A false alarm only
/// costs a hit.
fn is_credential(name: &HeaderName) -> bool {
    let name = name.as_str();
    // Browsers send these, whoever is asking.
    if name.starts_with("sec-fetch-") || name.ends_with("user-agent") {
        return false;
    }
    let mut words = name.as_bytes().split(|byte| matches!(byte, b'-' | b'_'));
    words.any(|word| (TELLING.iter()).any(|stem| word.starts_with(stem) || word.ends_with(stem)))
}
