//! The bytes of an entry. This is stored format, and `lua/entry.lua` reads the first line too.
//!
//! ```text
//! CL1[ <token> <lease end>[ <waiter>…]]\n[<stamp><header>[<inputs>]<value>[\n<tags>]]
//! ```
//!
//! The first line is the lease, if there is one. The rest is the record: 16 hex digits that are
//! new with each write, a MessagePack array, and the value in MessagePack. An entry that is built
//! on others is format 2: its header ends with a version that format 1 takes for invalidated.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::codec::compression;
use super::message::Target;
use super::offset::{Moment, Offset};
use crate::clock::Time;

const MAGIC: &[u8] = b"CL1";
const STAMP_LEN: usize = 16;

/// The last of a header's versions if the entry's inputs follow. No version has this id.
const HAS_INPUTS: u64 = 0;

/// The first kind that format 1 takes for junk.
const COMPRESSED: u16 = 258;

/// The store's version and the cache's come before those of the tags.
pub(crate) const UNTAGGED: usize = 2;

/// This many bytes hold the longest lease, and the header of an entry with up to 80 tags.
pub(crate) const HEAD: usize = 2048;

/// Tells one write of an entry from the next. It is empty where there is no record.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stamp(SmallVec<[u8; STAMP_LEN]>);

impl Stamp {
    /// The stamp at the start of a record.
    pub(crate) fn of(record: &[u8]) -> Self {
        Self(SmallVec::from_slice(
            record.get(..STAMP_LEN).unwrap_or(record),
        ))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The number that [`Record::encode`] was given.
    pub(crate) fn number(&self) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(&self.0).ok()?, 16).ok()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Content {
    /// Only the time of an invalidation, kept while replicas of the origin catch up.
    Tombstone,
    Absent,
    /// Once read, it is followed by the entry's tags, which a decoder does not reach.
    Value(Vec<u8>),
    /// Likewise.
    Compressed(Vec<u8>),
    /// A nil inside this many `Some`s, which MessagePack cannot tell from `None`.
    Wrapped(u8),
}

impl Content {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Value(bytes) | Self::Compressed(bytes) => bytes.len(),
            _ => 0,
        }
    }

    /// The length before any compression.
    pub(crate) fn plain_len(&self) -> Option<usize> {
        match self {
            Self::Compressed(packed) => compression::plain_length(packed),
            _ => Some(self.len()),
        }
    }
}

/// The times that an entry is stored with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lifetime {
    pub(crate) loaded_at: Time,
    pub(crate) fresh_until: Time,
    /// When the last stale window ends.
    pub(crate) keep_until: Time,
}

/// How far what an entry was built on can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Basis {
    #[default]
    Sound = 0,
    /// Its life has been cut short, and so is that of whatever is built on it.
    Provisional = 1,
    /// It was built on a stale copy or a fallback, and is stale itself.
    Stale = 2,
}

/// What a load stored, with its times on this process's clock.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) content: Content,
    pub(crate) version: u32,
    pub(crate) lifetime: Lifetime,
    pub(crate) invalidated_at: Time,
    /// The versions of the store, the cache and each tag, read before the load began.
    pub(crate) versions: Vec<u64>,
    pub(crate) basis: Basis,
    /// What it was built on, with each one's version. `None` if they reach past a head.
    pub(crate) dependencies: Option<Vec<(Target, u64)>>,
    /// The tags of `versions`, with spaces between them. An entry that was written without them
    /// gives the end of its value, so only their versions can vouch for them.
    pub(crate) tags: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// 0 tombstone, 1 absence, 2 value, then the value `Wrapped(kind - 2)`, and [`COMPRESSED`].
    kind: u16,
    version: u32,
    loaded_at: Moment,
    fresh_until: Moment,
    keep_until: Moment,
    invalidated_at: Moment,
    versions: Vec<u64>,
}

impl Record {
    pub(crate) fn tombstone(invalidated_at: Time, keep_until: Time) -> Self {
        Self {
            content: Content::Tombstone,
            version: 0,
            lifetime: Lifetime {
                loaded_at: invalidated_at,
                fresh_until: Time::LONG_AGO,
                keep_until,
            },
            invalidated_at,
            versions: Vec::new(),
            basis: Basis::Sound,
            dependencies: Some(Vec::new()),
            tags: String::new(),
        }
    }

    pub(crate) fn encode(&self, stamp: u64, offset: Offset) -> Vec<u8> {
        let (kind, value) = match &self.content {
            Content::Tombstone => (0, &[][..]),
            Content::Absent => (1, &[][..]),
            Content::Value(value) => (2, &value[..]),
            Content::Compressed(packed) => (COMPRESSED, &packed[..]),
            Content::Wrapped(depth) => (2 + u16::from(*depth), &[][..]),
        };
        let mut header = Header {
            kind,
            version: self.version,
            loaded_at: offset.to_redis(self.lifetime.loaded_at),
            fresh_until: offset.to_redis(self.lifetime.fresh_until),
            keep_until: offset.to_redis(self.lifetime.keep_until),
            invalidated_at: offset.to_redis(self.invalidated_at),
            versions: self.versions.clone(),
        };
        let inputs = self.encode_inputs();
        header.versions.extend(inputs.as_ref().map(|_| HAS_INPUTS));
        // Integers always encode. Were they not to, the record would read as junk: a miss.
        let header = rmp_serde::to_vec(&header).unwrap_or_default();
        let (stamp, inputs) = (format!("{stamp:016x}"), inputs.unwrap_or_default());
        let (newline, tags) = (&b"\n"[..self.tags.len().min(1)], self.tags.as_bytes());
        [stamp.as_bytes(), &header, &inputs, value, newline, tags].concat()
    }

    fn encode_inputs(&self) -> Option<Vec<u8>> {
        let dependencies = self.dependencies.iter().flatten();
        let list: Vec<_> = dependencies.map(|(it, id)| (it.to_string(), id)).collect();
        (self.basis != Basis::Sound || !list.is_empty()).then(|| {
            let list = rmp_serde::to_vec(&list).unwrap_or_default();
            [&[self.basis as u8][..], &list].concat()
        })
    }

    fn decode(bytes: &[u8], offset: Offset) -> Option<Self> {
        let mut rest = bytes.get(STAMP_LEN..)?;
        let mut header: Header = rmp_serde::from_read(&mut rest).ok()?;
        let (mut basis, mut dependencies) = (Basis::Sound, Some(Vec::new()));
        if header.versions.pop_if(|id| *id == HAS_INPUTS).is_some() {
            let bases = [Basis::Sound, Basis::Provisional, Basis::Stale];
            basis = *bases.get(usize::from(*rest.split_off_first()?))?;
            dependencies = decode_dependencies(&mut rest);
        }
        let tags = (header.versions.len() > UNTAGGED).then(|| decode_tags(rest));
        let tags = tags.flatten().unwrap_or_default().to_owned();
        let content = match header.kind {
            0 => Content::Tombstone,
            1 => Content::Absent,
            2 => Content::Value(rest.to_vec()),
            COMPRESSED => Content::Compressed(rest.to_vec()),
            kind => Content::Wrapped((kind - 2).try_into().ok()?),
        };
        Some(Self {
            content,
            version: header.version,
            lifetime: Lifetime {
                loaded_at: offset.to_local(header.loaded_at),
                fresh_until: offset.to_local(header.fresh_until),
                keep_until: offset.to_local(header.keep_until),
            },
            invalidated_at: offset.to_local(header.invalidated_at),
            versions: header.versions,
            basis,
            dependencies,
            tags,
        })
    }
}

fn decode_dependencies(rest: &mut &[u8]) -> Option<Vec<(Target, u64)>> {
    let list: Vec<(String, u64)> = rmp_serde::from_read(rest).ok()?;
    (list
        .iter()
        .map(|(text, id)| Some((Target::parse(text)?, *id))))
    .collect()
}

fn decode_tags(rest: &[u8]) -> Option<&str> {
    let start = rest
        .iter()
        .rposition(|it| !it.is_ascii_graphic() && *it != b' ')?;
    str::from_utf8(rest[start..].strip_prefix(b"\n")?).ok()
}

/// What an entry's key holds.
#[derive(Debug, Default)]
pub(crate) struct Envelope {
    lease: Option<String>,
    lease_ends: Option<Time>,
    pub(crate) stamp: Stamp,
    pub(crate) record: Option<Record>,
    /// There were bytes, but malformed or of a later format.
    pub(crate) is_junk: bool,
    /// The entry's length, if only its head was read. The record, if the head holds its header,
    /// then has only the start of its value.
    pub(crate) unread: Option<usize>,
}

impl Envelope {
    /// The token of the lease and its end, which may have passed.
    pub(crate) fn lease(&self) -> Option<(&str, Time)> {
        self.lease.as_deref().zip(self.lease_ends)
    }

    /// Whether this is the write that a copy with `stamp` came from.
    pub(crate) fn has_stamp(&self, stamp: Option<std::num::NonZeroU64>) -> bool {
        stamp.is_some_and(|stamp| self.stamp.number() == Some(stamp.get()))
    }

    pub(crate) fn unleased(record: &[u8]) -> Vec<u8> {
        [MAGIC, b"\n", record].concat()
    }

    /// `bytes` are the start or the whole of an entry of this `length`.
    pub(crate) fn decode(bytes: &[u8], length: usize, offset: Offset) -> Self {
        let unread = (bytes.len() < length).then_some(length);
        let line_end = bytes.iter().position(|&byte| byte == b'\n');
        let Some(line_end) = line_end.filter(|_| bytes.starts_with(MAGIC)) else {
            return Self {
                is_junk: true,
                ..Self::default()
            };
        };
        let mut words = (bytes[..line_end].split(|&byte| byte == b' ').skip(1))
            .map_while(|word| str::from_utf8(word).ok());
        let lease = words.next().map(str::to_owned);
        let millis = words.next().and_then(|ends| ends.parse::<i64>().ok());
        let lease_ends = millis.map(|millis| offset.to_local(Moment(millis.saturating_mul(1000))));
        let rest = &bytes[line_end + 1..];
        let (stamp, record) = (Stamp::of(rest), Record::decode(rest, offset));
        let record = record.filter(|record| record.dependencies.is_some() || unread.is_some());
        Self {
            lease,
            lease_ends,
            is_junk: record.is_none() && !stamp.0.is_empty() && unread.is_none(),
            unread,
            stamp,
            record,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::version::Version;

    fn time() -> impl Strategy<Value = Time> {
        let micros = (1..1_i64 << 52).prop_map(|micros| Time::from_nanos(micros * 1000));
        prop_oneof![Just(Time::LONG_AGO), Just(Time::NEVER), micros]
    }

    fn record() -> impl Strategy<Value = Record> {
        let content = prop_oneof![
            Just(Content::Tombstone),
            Just(Content::Absent),
            any::<Vec<u8>>().prop_map(Content::Value),
            any::<Vec<u8>>().prop_map(Content::Compressed),
            (1..=u8::MAX).prop_map(Content::Wrapped),
        ];
        let target = "(key [a-z]+:[a-z0-9]*|tag [a-z%]+|cache [a-z/]+|store)";
        let target = target.prop_filter_map("a target", |text| Target::parse(&text));
        (
            content,
            any::<u32>(),
            [time(), time(), time(), time()],
            prop::collection::vec(1_u64.., 0..=UNTAGGED),
            prop::sample::select(&[Basis::Sound, Basis::Provisional, Basis::Stale][..]),
            prop::collection::vec((target, any::<u64>()), 0..4),
        )
            .prop_map(
                |(
                    content,
                    version,
                    [loaded_at, fresh_until, keep_until, invalidated_at],
                    versions,
                    basis,
                    dependencies,
                )| Record {
                    content,
                    version,
                    lifetime: Lifetime {
                        loaded_at,
                        fresh_until,
                        keep_until,
                    },
                    invalidated_at,
                    versions,
                    basis,
                    dependencies: Some(dependencies),
                    tags: String::new(),
                },
            )
    }

    fn encode(record: &Record) -> Vec<u8> {
        Envelope::unleased(&record.encode(7, Offset::default()))
    }

    fn decode(bytes: &[u8]) -> Envelope {
        Envelope::decode(bytes, bytes.len(), Offset::default())
    }

    proptest! {
        #[test]
        fn a_record_comes_back_as_it_was(record in record()) {
            let envelope = decode(&encode(&record));
            prop_assert_eq!((envelope.record, envelope.lease, envelope.is_junk), (Some(record), None, false));
        }

        #[test]
        fn a_later_format_is_junk(record in record(), format in b'2'..) {
            let mut bytes = encode(&record);
            bytes[2] = format;
            let envelope = decode(&bytes);
            prop_assert!(envelope.is_junk && envelope.record.is_none());
        }

        #[test]
        fn a_changed_byte_changes_only_the_part_that_it_is_in(mut record in record(), value: Vec<u8>, at: prop::sample::Index, flip in 1_u8..) {
            record.content = Content::Value(value.clone());
            let mut bytes = encode(&record);
            let (at, value_at) = (at.index(bytes.len()), bytes.len() - value.len());
            bytes[at] ^= flip;
            let (intact, damaged) = (decode(&encode(&record)), decode(&bytes));
            if at < MAGIC.len() {
                prop_assert!(damaged.is_junk && damaged.record.is_none());
            } else if (4..4 + STAMP_LEN).contains(&at) {
                prop_assert_ne!(damaged.stamp, intact.stamp);
                prop_assert_eq!(damaged.record, intact.record);
            } else if at >= value_at {
                record.content = Content::Value(bytes[value_at..].to_vec());
                prop_assert_eq!((damaged.stamp, damaged.record), (intact.stamp, Some(record)));
            } else if at > MAGIC.len() {
                prop_assert_eq!(damaged.stamp, intact.stamp);
                prop_assert_eq!(damaged.is_junk, damaged.record.is_none());
            }
        }

        #[test]
        fn an_entry_that_ends_within_its_header_is_junk_and_a_head_that_does_is_not(mut record in record(), at: prop::sample::Index) {
            record.content = Content::Absent;
            let mut bytes = encode(&record);
            let length = bytes.len();
            bytes.truncate(5 + at.index(length - 5));
            let (cut, head) = (decode(&bytes), Envelope::decode(&bytes, length, Offset::default()));
            prop_assert_eq!((cut.is_junk, cut.record, cut.unread), (true, None, None));
            let dependencies = head.record.and_then(|record| record.dependencies);
            prop_assert_eq!((head.is_junk, dependencies, head.unread), (false, None, Some(length)));
        }

        #[test]
        fn every_version_that_the_script_keeps_is_read(text in "[1-9a-f][0-9a-f]{0,15} [0-9]{1,19} [0-9]{1,19}") {
            prop_assert!(Version::decode(&text, Offset::default()).is_some_and(|version| version.id().is_some()));
        }
    }
}
