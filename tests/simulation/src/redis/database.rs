//! The keys, and the commands that a script may call too.

use std::collections::BTreeSet;
use std::mem;

use bytes::Bytes;
use foldhash::HashMap;

use super::resp::Reply;

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";
const SYNTAX: &str = "ERR syntax error";
const BAD_EXPIRY: &str = "ERR invalid expire time";

type Outcome<T = Reply> = Result<T, &'static str>;

/// In the order of insertion, as in a small hash of Redis.
type Fields = Vec<(Bytes, Bytes)>;

#[derive(Clone)]
enum Value {
    String(Bytes),
    Hash(Fields),
}

#[derive(Clone)]
pub(super) struct Entry {
    value: Value,
    /// The last millisecond in which it exists.
    expires: Option<i64>,
}

#[derive(Default)]
pub(super) struct Database {
    pub(super) keys: HashMap<Bytes, Entry>,
    /// Microseconds since 1970, set before each command.
    pub(super) now: i64,
    /// Channels and messages that the server has yet to send.
    pub(super) published: Vec<(Bytes, Bytes)>,
    /// The connections that listen on each channel.
    pub(super) listeners: HashMap<Bytes, BTreeSet<u64>>,
    /// For each channel, subscribers that are only counted.
    pub(super) bystanders: HashMap<Bytes, usize>,
    pub(super) refuses_time_in_scripts: bool,
}

pub(super) fn upper(word: &[u8]) -> String {
    String::from_utf8(word.to_ascii_uppercase()).unwrap_or_default()
}

fn integer(word: &[u8]) -> Outcome<i64> {
    let number = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    number.ok_or("ERR value is not an integer or out of range")
}

fn offset(word: &[u8]) -> Outcome<usize> {
    usize::try_from(integer(word)?).map_err(|_| "ERR offset is out of range")
}

fn bulk(value: Option<Bytes>) -> Reply {
    value.map_or(Reply::Nil, Reply::Bulk)
}

impl Database {
    fn subscribers(&self, channel: &Bytes) -> Reply {
        let connected = self.listeners.get(channel).map_or(0, BTreeSet::len);
        Reply::count(connected + self.bystanders.get(channel).unwrap_or(&0))
    }

    /// Panics on a command that is not modelled: an error would pass for a fault of Redis.
    pub(super) fn execute(&mut self, name: &str, args: &[Bytes]) -> Reply {
        (self.dispatch(name, args)).unwrap_or_else(|error| Reply::Error(error.to_owned()))
    }

    fn dispatch(&mut self, name: &str, args: &[Bytes]) -> Outcome {
        Ok(match (name, args) {
            ("TIME", []) => {
                let parts = [self.now / 1_000_000, self.now % 1_000_000];
                Reply::Array(parts.map(|part| Reply::text(part.to_string())).into())
            }
            ("PUBLISH", [channel, message]) => {
                self.published.push((channel.clone(), message.clone()));
                self.subscribers(channel)
            }
            ("PUBSUB", [subcommand, channels @ ..]) if upper(subcommand) == "NUMSUB" => {
                let pair = |it| [Reply::Bulk(Bytes::clone(it)), self.subscribers(it)];
                Reply::Array(channels.iter().flat_map(pair).collect())
            }
            ("FLUSHALL", []) => {
                self.keys.clear();
                Reply::ok()
            }
            ("EXISTS", [_, ..]) => {
                Reply::count(args.iter().filter(|key| self.entry(key).is_some()).count())
            }
            ("DEL" | "UNLINK", [_, ..]) => {
                Reply::count(args.iter().filter(|key| self.remove(key)).count())
            }
            ("PTTL", [key]) => {
                let now = self.millis();
                let left = |entry: &mut Entry| entry.expires.map_or(-1, |at| at - now);
                Reply::Int(self.entry(key).map_or(-2, left))
            }
            ("PEXPIRE", [key, millis]) => Reply::Int(self.expire(key, integer(millis)?).into()),
            ("PEXPIREAT", [key, at]) => {
                let millis = integer(at)?.saturating_sub(self.millis());
                Reply::Int(self.expire(key, millis).into())
            }
            ("PERSIST", [key]) => {
                let expiry = self.entry(key).and_then(|entry| entry.expires.take());
                Reply::Int(expiry.is_some().into())
            }
            ("GET", [key]) => bulk(self.string(key)?),
            ("MGET", [_, ..]) => {
                let values = args.iter().map(|key| self.string(key).unwrap_or(None));
                Reply::Array(values.map(bulk).collect())
            }
            ("GETEX", [key, unit, amount]) => {
                let (millis, value) = (lifetime(&upper(unit), amount)?, self.string(key)?);
                self.expire(key, millis);
                bulk(value)
            }
            ("STRLEN", [key]) => Reply::count(self.string(key)?.map_or(0, |value| value.len())),
            ("GETRANGE", [key, from, to]) => self.get_range(key, integer(from)?, integer(to)?)?,
            ("SET", [key, value, options @ ..]) => self.set(key, value, options)?,
            ("SETRANGE", [key, at, part]) => self.set_range(key, offset(at)?, part)?,
            ("BITFIELD", [key, fields @ ..]) => self.set_bits(key, fields)?,
            ("HGETALL", [key]) => self.edit_hash(key, |fields| {
                let words = fields.iter().flat_map(|(name, value)| [name, value]);
                Reply::Array(words.cloned().map(Reply::Bulk).collect())
            })?,
            ("HLEN", [key]) => self.edit_hash(key, |fields| Reply::count(fields.len()))?,
            ("HGET", [key, name]) => self.edit_hash(key, |fields| {
                let field = fields.iter().find(|field| field.0 == name);
                bulk(field.map(|field| field.1.clone()))
            })?,
            ("HSET", [key, pairs @ ..]) => self.edit_hash(key, |fields| {
                let before = fields.len();
                for [name, value] in pairs.as_chunks().0 {
                    match fields.iter_mut().find(|field| field.0 == name) {
                        Some(field) => field.1 = value.clone(),
                        None => fields.push((name.clone(), value.clone())),
                    }
                }
                Reply::count(fields.len() - before)
            })?,
            ("HDEL", [key, names @ ..]) => self.edit_hash(key, |fields| {
                let before = fields.len();
                fields.retain(|(name, _)| !names.contains(name));
                Reply::count(before - fields.len())
            })?,
            _ => panic!("the simulated Redis lacks {name} of {} words", args.len()),
        })
    }

    fn millis(&self) -> i64 {
        self.now / 1000
    }

    pub(super) fn remove_expired(&mut self) {
        let now = self.millis();
        (self.keys).retain(|_, entry| entry.expires.is_none_or(|at| at >= now));
    }

    fn entry(&mut self, key: &[u8]) -> Option<&mut Entry> {
        if self
            .keys
            .get(key)?
            .expires
            .is_some_and(|at| at < self.millis())
        {
            self.keys.remove(key);
        }
        self.keys.get_mut(key)
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        self.entry(key).is_some() && self.keys.remove(key).is_some()
    }

    fn expire(&mut self, key: &[u8], millis: i64) -> bool {
        if millis <= 0 {
            return self.remove(key);
        }
        let at = self.millis() + millis;
        (self.entry(key).map(|entry| entry.expires = Some(at))).is_some()
    }

    pub(super) fn string(&mut self, key: &[u8]) -> Outcome<Option<Bytes>> {
        match self.entry(key).map(|entry| &entry.value) {
            None => Ok(None),
            Some(Value::String(value)) => Ok(Some(value.clone())),
            Some(Value::Hash(_)) => Err(WRONG_TYPE),
        }
    }

    fn set(&mut self, key: &Bytes, value: &Bytes, options: &[Bytes]) -> Outcome {
        let old = self.entry(key).map(|entry| entry.expires);
        let (mut expires, mut is_allowed) = (None, true);
        let mut options = options.iter();
        while let Some(option) = options.next() {
            match upper(option).as_str() {
                "NX" => is_allowed = old.is_none(),
                "XX" => is_allowed = old.is_some(),
                "KEEPTTL" => expires = old.flatten(),
                unit => {
                    expires = Some(self.millis() + lifetime(unit, options.next().ok_or(SYNTAX)?)?);
                }
            }
        }
        if !is_allowed {
            return Ok(Reply::Nil);
        }
        let value = Value::String(value.clone());
        self.keys.insert(key.clone(), Entry { value, expires });
        Ok(Reply::ok())
    }

    fn get_range(&mut self, key: &[u8], from: i64, to: i64) -> Outcome {
        let value = self.string(key)?.unwrap_or_default();
        let len = value.len() as i64;
        let place = |index: i64| if index < 0 { len + index } else { index }.max(0);
        let range = place(from) as usize..(place(to) + 1).min(len) as usize;
        let is_empty = range.is_empty() || (to < from && from < 0);
        Ok(Reply::Bulk(match is_empty {
            true => Bytes::new(),
            false => value.slice(range),
        }))
    }

    fn set_range(&mut self, key: &Bytes, at: usize, part: &[u8]) -> Outcome {
        if part.is_empty() {
            return self.dispatch("STRLEN", std::slice::from_ref(key));
        }
        self.edit_string(key, at + part.len(), |value| {
            value[at..at + part.len()].copy_from_slice(part);
            Reply::count(value.len())
        })
    }

    fn set_bits(&mut self, key: &Bytes, fields: &[Bytes]) -> Outcome {
        let mut old_bits = Vec::new();
        for [verb, kind, bit, new] in fields.as_chunks().0 {
            assert!(verb == "SET" && kind == "u1", "only SET u1 is modelled");
            let (bit, is_set) = (offset(bit)?, integer(new)? & 1 == 1);
            old_bits.push(self.edit_string(key, bit / 8 + 1, |value| {
                let (byte, mask) = (&mut value[bit / 8], 0x80 >> (bit % 8));
                let was_set = *byte & mask != 0;
                *byte = if is_set { *byte | mask } else { *byte & !mask };
                Reply::Int(was_set.into())
            })?);
        }
        Ok(Reply::Array(old_bits))
    }

    fn value_or(&mut self, key: &Bytes, value: Value) -> &mut Value {
        if self.entry(key).is_none() {
            let expires = None;
            self.keys.insert(key.clone(), Entry { value, expires });
        }
        &mut self.keys.get_mut(key).expect("just inserted").value
    }

    /// Creates the string or pads it with zeros, so that it has at least `len` bytes.
    fn edit_string(
        &mut self,
        key: &Bytes,
        len: usize,
        edit: impl FnOnce(&mut [u8]) -> Reply,
    ) -> Outcome {
        let Value::String(value) = self.value_or(key, Value::String(Bytes::new())) else {
            return Err(WRONG_TYPE);
        };
        let mut bytes = Vec::from(mem::take(value));
        bytes.resize(len.max(bytes.len()), 0);
        let reply = edit(&mut bytes);
        *value = bytes.into();
        Ok(reply)
    }

    fn edit_hash(&mut self, key: &Bytes, edit: impl FnOnce(&mut Fields) -> Reply) -> Outcome {
        let Value::Hash(fields) = self.value_or(key, Value::Hash(Fields::new())) else {
            return Err(WRONG_TYPE);
        };
        let reply = edit(fields);
        if fields.is_empty() {
            self.keys.remove(key);
        }
        Ok(reply)
    }
}

/// In milliseconds.
fn lifetime(unit: &str, amount: &[u8]) -> Outcome<i64> {
    let millis = match unit {
        "PX" => Some(integer(amount)?),
        "EX" => integer(amount)?.checked_mul(1000),
        _ => panic!("the simulated Redis lacks the option {unit}"),
    };
    let is_valid = |millis: &i64| (1..i64::MAX / 2).contains(millis);
    millis.filter(is_valid).ok_or(BAD_EXPIRY)
}
