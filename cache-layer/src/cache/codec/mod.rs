//! Values to and from MessagePack.

mod options;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::remote::Content;

/// Deeper bytes are a miss, so that nothing Redis sends can overflow the stack.
const DEEPEST: usize = 128;

const NIL: &[u8] = &[0xc0];

/// A value that can be kept in Redis. Every type that meets the bounds is one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in Redis",
    label = "not `Serialize + Deserialize + Clone + Send + Sync`",
    note = "derive those traits, or add `local = true` to keep values in this process, which needs no serde",
    note = "to cache the response of an axum handler or a tonic method, use `CacheLayer`"
)]
pub trait Storable: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Storable for T {}

/// Carries a value's serde bounds to the read path, which has none so that it can serve `local`.
pub(crate) struct Codec<V> {
    pub(crate) encode: fn(&V) -> Result<Content, rmp_serde::encode::Error>,
    pub(crate) decode: fn(&Content) -> Option<V>,
}

impl<V: Storable> Codec<V> {
    pub(crate) const fn new() -> Self {
        Self { encode, decode }
    }

    /// Whether `value` is `None`, for callers that cannot name the `Option`.
    pub(crate) fn is_none(value: &V) -> bool {
        options::peel(value) == options::Core::None { somes: 0 }
    }

    /// `None`, if `V` is an `Option`.
    pub(crate) fn none() -> Option<V> {
        options::wrap(0).filter(Self::is_none)
    }
}

// Both directions use the human-readable forms, because those are what serde assumes when it
// buffers a flattened field or a tagged enum.

fn encode<V: Storable>(value: &V) -> Result<Content, rmp_serde::encode::Error> {
    let mut bytes = Vec::new();
    value.serialize(
        &mut rmp_serde::Serializer::new(&mut bytes)
            .with_struct_map()
            .with_human_readable(),
    )?;
    Ok(match (bytes == NIL).then(|| options::peel(value).somes()) {
        Some(somes @ 1..) => Content::Wrapped(somes),
        _ => Content::Value(bytes),
    })
}

fn decode<V: Storable>(content: &Content) -> Option<V> {
    match content {
        Content::Value(bytes) => {
            let mut deserializer =
                rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
            deserializer.set_max_depth(DEEPEST);
            V::deserialize(&mut deserializer).ok()
        }
        Content::Wrapped(somes) => options::wrap(*somes),
        Content::Tombstone | Content::Absent => None,
    }
}

impl<V> Clone for Codec<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Codec<V> {}
