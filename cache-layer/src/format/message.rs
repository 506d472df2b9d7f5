//! What processes tell each other.
//!
//! A message is one line of text: the format's number, the sender, a verb and its object, as in
//! `1 9f0c… key product:88001`. Only a run has more lines.

use std::fmt;

use super::filter::BuildId;
use crate::format::bloom::Probe;
use crate::key::Path;

const FORMAT: &str = "1";

/// To the first release, a roll call is the end of a lease that nobody waits for.
const ROLL_CALL: &str = "#fleet:call";

/// Begins the name of a process that ends a key's version when it invalidates the key.
const ENDS_VERSIONS: char = 'F';

/// 16 hex digits.
pub(crate) fn process_name(random: u64) -> String {
    format!("{ENDS_VERSIONS}{:015x}", random >> 4)
}

/// The first release does not, and nor does a program that only deletes the entry.
pub(crate) fn ends_key_versions(sender: &str) -> bool {
    sender.starts_with(ENDS_VERSIONS)
}

/// What a process publishes to itself alone, to see that messages arrive.
pub(crate) fn probe(sender: &str) -> String {
    format!("{FORMAT} {sender} probe")
}

/// Several invalidations as one message, with a line for each. The first release cannot read it.
pub(crate) fn encode_run<'a>(sender: &str, targets: impl Iterator<Item = &'a Target>) -> String {
    let lines: String = targets.map(|target| format!("\n{target}")).collect();
    format!("{FORMAT} {sender} run{lines}")
}

/// The sender of a run, and each of its targets, or `None` for a line that is malformed.
pub(crate) fn decode_run(bytes: &[u8]) -> Option<(&str, impl Iterator<Item = Option<Target>>)> {
    let (head, lines) = str::from_utf8(bytes).ok()?.split_once('\n')?;
    let (FORMAT, rest) = head.split_once(' ')? else {
        return None;
    };
    Some((rest.strip_suffix(" run")?, lines.lines().map(Target::parse)))
}

/// What an invalidation drops. Names and tags are in their escaped form.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Target {
    Key(Path),
    Tag(String),
    Cache(String),
    Store,
}

impl Target {
    /// The inverse of its `Display`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ') {
            Some((kind, name)) => Self::decode(&[kind, name]),
            None => Self::decode(&[text]),
        }
    }

    fn decode(words: &[&str]) -> Option<Self> {
        match *words {
            ["key", path] => Path::parse(path).map(Self::Key),
            ["tag", tag] => Some(Self::Tag(tag.to_owned())),
            ["cache", cache] => Some(Self::Cache(cache.to_owned())),
            ["store"] => Some(Self::Store),
            _ => None,
        }
    }

    /// The length of its name.
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Key(path) => path.as_str().len(),
            Self::Tag(name) | Self::Cache(name) => name.len(),
            Self::Store => 0,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(path) => write!(f, "key {}", path.as_str()),
            Self::Tag(tag) => write!(f, "tag {tag}"),
            Self::Cache(cache) => write!(f, "cache {cache}"),
            Self::Store => f.write_str("store"),
        }
    }
}

/// How a lease ended, for those who waited on it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Release {
    /// There is a value to read, or a lease to take.
    Free,
    /// The load left nothing to share, and the next would likely do the same: do not queue.
    Fruitless,
}

/// What has happened to a cache's filter. The node that holds the filter publishes these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FilterEvent {
    Added(Probe),
    /// The upload of this build has written its last chunk.
    Barrier(BuildId),
    Built,
    /// It is gone, and a copy or a build under way may lack keys.
    Removed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Message {
    Filter(String, FilterEvent),
    Invalidated(Target),
    Released(Path, Release),
    /// Every process is asked for a report.
    RollCall,
}

impl Message {
    pub(crate) fn encode(&self, sender: &str) -> String {
        format!("{FORMAT} {sender} {self}")
    }

    /// The sender and the message, unless it is malformed or of another format.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(&str, Self)> {
        let words: Vec<_> = str::from_utf8(bytes)
            .ok()?
            .split_ascii_whitespace()
            .take(7)
            .collect();
        let [FORMAT, sender, rest @ ..] = words.as_slice() else {
            return None;
        };
        let message = match *rest {
            ["free", ROLL_CALL] => Self::RollCall,
            ["free", path] => Self::Released(Path::parse(path)?, Release::Free),
            ["fruitless", path] => Self::Released(Path::parse(path)?, Release::Fruitless),
            ["filter", cache, ref event @ ..] => {
                Self::Filter(cache.to_owned(), FilterEvent::decode(event)?)
            }
            _ => Self::Invalidated(Target::decode(rest)?),
        };
        Some((sender, message))
    }
}

impl FilterEvent {
    fn decode(words: &[&str]) -> Option<Self> {
        match *words {
            ["add", probe] => Probe::parse(probe).map(Self::Added),
            ["barrier", build] => BuildId::parse(build).map(Self::Barrier),
            ["built"] => Some(Self::Built),
            ["removed"] => Some(Self::Removed),
            _ => None,
        }
    }
}

impl fmt::Display for FilterEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(probe) => write!(f, "add {probe}"),
            Self::Barrier(build) => write!(f, "barrier {build}"),
            Self::Built => f.write_str("built"),
            Self::Removed => f.write_str("removed"),
        }
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Filter(cache, event) => write!(f, "filter {cache} {event}"),
            Self::Invalidated(target) => target.fmt(f),
            Self::RollCall => write!(f, "free {ROLL_CALL}"),
            Self::Released(path, Release::Free) => write!(f, "free {}", path.as_str()),
            Self::Released(path, Release::Fruitless) => write!(f, "fruitless {}", path.as_str()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn message() -> impl Strategy<Value = Message> {
        let word = || prop::collection::vec(b'!'..=b'~', 1..30).prop_map(String::from_utf8);
        let word = move || word().prop_map(Result::unwrap);
        let path = || (word(), word()).prop_map(|(cache, key)| format!("{cache}:{key}"));
        let path = || path().prop_map(|text| Path::parse(&text).unwrap());
        let target = prop_oneof![
            path().prop_map(Target::Key),
            word().prop_map(Target::Tag),
            word().prop_map(Target::Cache),
            Just(Target::Store),
        ];
        let release = prop_oneof![Just(Release::Free), Just(Release::Fruitless)];
        let event = prop_oneof![
            any::<[u8; 12]>().prop_map(|bytes| FilterEvent::Added(Probe(bytes))),
            any::<u64>().prop_map(|bits| FilterEvent::Barrier(BuildId(bits))),
            Just(FilterEvent::Built),
            Just(FilterEvent::Removed),
        ];
        prop_oneof![
            target.prop_map(Message::Invalidated),
            (path(), release).prop_map(|(path, release)| Message::Released(path, release)),
            (word(), event).prop_map(|(cache, event)| Message::Filter(cache, event)),
        ]
    }

    proptest! {
        #[test]
        fn every_message_reads_back(message in message()) {
            let text = message.encode("9f0c");
            prop_assert_eq!(Message::decode(text.as_bytes()), Some(("9f0c", message)));
        }

        #[test]
        fn a_run_reads_back_and_is_no_other_message(messages in prop::collection::vec(message(), 0..9)) {
            let mut targets = vec![Target::Store];
            for message in messages {
                prop_assert!(decode_run(message.encode("9f0c").as_bytes()).is_none());
                if let Message::Invalidated(target) = message {
                    targets.push(target);
                }
            }
            let text = encode_run("9f0c", targets.iter());
            let (sender, read) = decode_run(text.as_bytes()).unwrap();
            prop_assert_eq!((sender, read.collect()), ("9f0c", Some(targets)));
            prop_assert_eq!(Message::decode(text.as_bytes()), None);
        }

        #[test]
        fn a_later_format_or_an_extra_word_is_ignored(message in message(), format in 2..u32::MAX) {
            for text in [format!("{format} 9f0c {message}"), format!("1 9f0c {message} more")] {
                prop_assert_eq!(Message::decode(text.as_bytes()), None);
            }
        }

        #[test]
        fn a_changed_byte_in_the_format_or_the_verb_has_a_message_ignored(message in message(), at: prop::sample::Index, flip in 1_u8..) {
            let mut bytes = message.encode("9f0c").into_bytes();
            let verb = message.to_string().split(' ').next().unwrap().len();
            let places: Vec<_> = (0..1).chain(7..7 + verb).collect();
            bytes[*at.get(&places)] ^= flip;
            prop_assert_eq!(Message::decode(&bytes), None);
        }

        #[test]
        fn a_damaged_message_is_ignored_or_is_another_message(
            message in message(),
            edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
            cut in any::<Option<prop::sample::Index>>(),
        ) {
            let mut bytes = message.encode("9f0c").into_bytes();
            for (place, byte) in edits {
                *place.get_mut(&mut bytes) = byte;
            }
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            if let Some((sender, message)) = Message::decode(&bytes) {
                let text = message.encode(sender);
                prop_assert_eq!(Message::decode(text.as_bytes()), Some((sender, message)));
            }
        }
    }
}
