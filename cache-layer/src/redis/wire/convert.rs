//! Between the redis crate's types and ours.

use redis::{RedisError, RedisResult, Value};

use crate::redis::Fault;
use crate::redis::command::{Command, Reply};

/// How many characters of a server's error are kept.
const MAX_WORDS: usize = 400;

pub(crate) fn digest(script: &str) -> String {
    redis::Script::new(script).get_hash().to_owned()
}

pub(super) fn command(command: &Command) -> redis::Cmd {
    let bytes = command.name.len() + command.len();
    let mut cmd = redis::Cmd::with_capacity(1 + command.args.len(), bytes);
    cmd.arg(command.name);
    for arg in &command.args {
        cmd.arg(arg.as_slice());
    }
    cmd
}

pub(super) fn reply(result: RedisResult<Value>) -> Result<Reply, Fault> {
    Ok(from_value(result.and_then(Value::extract_error)?))
}

fn from_value(value: Value) -> Reply {
    match value {
        Value::Int(int) => Reply::Int(int),
        Value::BulkString(bytes) => Reply::Bytes(bytes),
        Value::SimpleString(text) => Reply::Bytes(text.into()),
        Value::Okay => Reply::Bytes(b"OK".into()),
        Value::Array(items) => Reply::List(items.into_iter().map(from_value).collect()),
        _ => Reply::Nil,
    }
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        let Some(code) = error.code() else {
            return Self::Broken(error.to_string());
        };
        // What follows "with args" echoes the command, and so may hold a value or a password.
        let detail = (error.detail())
            .and_then(|detail| detail.split(", with args").next())
            .unwrap_or_default();
        let words = format!("{code} {detail:.MAX_WORDS$}");
        match code {
            "NOSCRIPT" => Self::NoScript,
            "NOAUTH" | "WRONGPASS" => Self::Unauthenticated(words),
            "NOPERM" => Self::Denied(words),
            "ERR" if detail.contains("user executing the script") || detail.contains("ACL") => {
                Self::Denied(words)
            }
            "OOM" => Self::Full(words),
            "MOVED" | "ASK" | "CROSSSLOT" => Self::Clustered,
            "READONLY" | "LOADING" | "MASTERDOWN" | "CLUSTERDOWN" | "BUSY" => Self::Unready(words),
            _ => Self::Refused(words),
        }
    }
}
