//! Values that have an encoding of their own. They are stored as a MessagePack extension, which
//! serde's derives take for no other type.

use std::error::Error;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use rmp_serde::MSGPACK_EXT_STRUCT_NAME;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

use super::Format;

const EXTENSION: i8 = 1;

/// A way to store a `T` that has no serde form, or a poor one.
///
/// Name it in the attribute's `encoding`, or anywhere else in an [`Encoded`]. The bytes do not say
/// which encoding wrote them, so raise the cache's `version` when you change to another.
///
/// ```
/// use std::error::Error;
/// use cache_layer::{Encoding, cached};
///
/// #[derive(Clone, PartialEq)]
/// struct Colour([u8; 3]);
///
/// struct Rgb;
///
/// impl Encoding<Colour> for Rgb {
///     fn encode(colour: &Colour) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
///         Ok(colour.0.to_vec())
///     }
///
///     fn decode(bytes: &[u8]) -> Result<Colour, Box<dyn Error + Send + Sync>> {
///         Ok(Colour(bytes.try_into()?))
///     }
/// }
///
/// #[cached(ttl = "1h", encoding = Rgb)]
/// async fn colour(name: &str) -> Option<Colour> {
///     (name == "teal").then_some(Colour([0, 128, 128]))
/// }
/// ```
pub trait Encoding<T> {
    /// The bytes of `value`.
    ///
    /// # Errors
    ///
    /// A value that fails to encode stays in the process that loaded it.
    fn encode(value: &T) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>>;

    /// The value that `bytes` were made from.
    ///
    /// # Errors
    ///
    /// Bytes that fail to decode are a miss.
    fn decode(bytes: &[u8]) -> Result<T, Box<dyn Error + Send + Sync>>;
}

/// A `T` that is [`Storable`](crate::Storable) through the [`Encoding`] `E`.
///
/// It can be the value of a [`Cache`](crate::Cache), or any part of a value. Its serde form is for
/// this library alone.
pub struct Encoded<T, E>(T, PhantomData<fn() -> E>);

impl<T, E> Encoded<T, E> {
    /// Wraps `value`. Nothing is encoded until it is stored.
    pub const fn new(value: T) -> Self {
        Self(value, PhantomData)
    }

    /// Unwraps the value.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T, E> From<T> for Encoded<T, E> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T, E> Deref for Encoded<T, E> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T, E> DerefMut for Encoded<T, E> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Clone, E> Clone for Encoded<T, E> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<T: Copy, E> Copy for Encoded<T, E> {}

impl<T: Default, E> Default for Encoded<T, E> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: PartialEq, E> PartialEq for Encoded<T, E> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T: Eq, E> Eq for Encoded<T, E> {}

impl<T: fmt::Debug, E> fmt::Debug for Encoded<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T, E: Encoding<T>> Serialize for Encoded<T, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Extension::<T, E>(&self.0, PhantomData).serialize(serializer)
    }
}

struct Extension<'a, T, E>(&'a T, PhantomData<E>);

impl<T, E: Encoding<T>> Serialize for Extension<'_, T, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let payload = Payload(Encoded::<&T, E>::new(self.0));
        serializer.serialize_newtype_struct(MSGPACK_EXT_STRUCT_NAME, &(EXTENSION, payload))
    }
}

/// The bytes of an extension.
struct Payload<T, E>(Encoded<T, E>);

impl<T, E: Encoding<T>> Serialize for Payload<&T, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&E::encode(self.0.0).map_err(ser::Error::custom)?)
    }
}

impl<'de, T, E: Encoding<T>> Deserialize<'de> for Encoded<T, E> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(MSGPACK_EXT_STRUCT_NAME, Reader(PhantomData))
    }
}

impl<'de, T, E: Encoding<T>> Deserialize<'de> for Payload<T, E> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (deserializer.deserialize_bytes(Reader(PhantomData))).map(Self)
    }
}

struct Reader<T, E>(PhantomData<(T, E)>);

impl<'de, T, E: Encoding<T>> Visitor<'de> for Reader<T, E> {
    type Value = Encoded<T, E>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value in an encoding of its own")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, parts: D) -> Result<Self::Value, D::Error> {
        match Deserialize::deserialize(parts)? {
            (EXTENSION, Payload(value)) => Ok(value),
            _ => Err(de::Error::custom("an extension of another type")),
        }
    }

    fn visit_bytes<F: de::Error>(self, bytes: &[u8]) -> Result<Self::Value, F> {
        E::decode(bytes).map(Encoded::new).map_err(F::custom)
    }
}

/// Stores a `T` as an `Encoded<T, E>` is stored.
pub(crate) struct Bare<E>(E);

impl<T, E: Encoding<T>> Format<T> for Bare<E> {
    type Read = Encoded<T, E>;

    fn view(value: &T) -> impl Serialize {
        Extension::<T, E>(value, PhantomData)
    }

    fn value(read: Self::Read) -> T {
        read.0
    }
}

/// Stores an `Option<T>` as an `Option<Encoded<T, E>>` is stored.
pub(crate) struct Optional<E>(E);

impl<T, E: Encoding<T>> Format<Option<T>> for Optional<E> {
    type Read = Option<Encoded<T, E>>;

    fn view(value: &Option<T>) -> impl Serialize {
        value.as_ref().map(Bare::<E>::view)
    }

    fn value(read: Self::Read) -> Option<T> {
        read.map(Encoded::into_inner)
    }
}
