//! Reads a trace: one key a line, in request order.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MOST_BYTES: u64 = 1 << 30;
const LONGEST_KEY: usize = 4096;
const SEPARATORS: [char; 3] = [',', ';', '\t'];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Trace {
    /// Each request's key, numbered from 1 in order of first appearance.
    pub(crate) ids: Vec<u32>,
    pub(crate) distinct: u32,
    /// A first line that was left out as the name of the column.
    pub(crate) heading: Option<String>,
}

/// What counts as a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Keys {
    /// One word. Where the keys begin as numbers, anything else is taken for a mistake.
    Words,
    /// Any line that is not blank.
    Lines,
}

impl Trace {
    /// The path `-` is standard input.
    pub(crate) fn open(path: &Path, keys: Keys) -> Result<Self> {
        if path == "-" {
            return Self::read(io::stdin(), keys).context("standard input");
        }
        let trace = File::open(path).map_err(Into::into);
        trace
            .and_then(|file| Self::read(file, keys))
            .with_context(|| path.display().to_string())
    }

    fn read(input: impl Read, keys: Keys) -> Result<Self> {
        let mut bytes = Vec::new();
        let decoder = DecodeReaderBytesBuilder::new().build(input);
        decoder.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MOST_BYTES,
            "the trace is over 1 GiB; replay a part of it with `head`"
        );
        Self::parse(&String::from_utf8_lossy(&bytes), keys)
    }

    fn parse(text: &str, keys: Keys) -> Result<Self> {
        let lines = text.lines().flat_map(|line| line.split('\r')).zip(1_u64..);
        let mut lines = lines.filter_map(|(line, number)| Some((keys.key_in(line)?, number)));

        let is_heading = keys == Keys::Words && {
            let mut ahead = lines.clone().map(|(key, _)| key);
            let is_name = |key| !is_number(key) && check_text(key).is_ok();
            ahead.next().is_some_and(is_name) && ahead.next().is_some_and(is_number)
        };
        let heading = is_heading.then(|| lines.next()).flatten();
        let are_numbers = lines.clone().next().is_some_and(|(key, _)| is_number(key));

        let mut known = HashMap::new();
        let mut ids = Vec::new();
        for (key, number) in lines {
            keys.check(key, are_numbers)
                .map_err(|problem| anyhow!("line {number}: {} {problem}", quoted(key)))?;
            let next = known.len() as u32 + 1;
            ids.push(*known.entry(key).or_insert(next));
        }
        ensure!(!ids.is_empty(), "there are no keys; put one on each line");
        Ok(Self {
            ids,
            distinct: known.len() as u32,
            heading: heading.map(|(heading, _)| quoted(heading)),
        })
    }
}

impl Keys {
    /// The line without what editors and spreadsheets put around a value.
    fn key_in(self, line: &str) -> Option<&str> {
        // Joining files leaves byte order marks inside.
        let line = line.trim_start_matches('\u{feff}').trim();
        let key = match self {
            Self::Lines => line,
            Self::Words if line.starts_with('#') => "",
            Self::Words => {
                let cell = line.trim_matches(SEPARATORS).trim();
                let inner = cell.strip_prefix('"').and_then(|c| c.strip_suffix('"'));
                inner.unwrap_or(cell).trim()
            }
        };
        (!key.is_empty()).then_some(key)
    }

    fn check(self, key: &str, are_numbers: bool) -> Result<()> {
        const REMEDY: &str = "or pass --whole-lines to take every line as a key";
        check_text(key)?;
        match self {
            Self::Words if key.contains(char::is_whitespace) || key.contains(SEPARATORS) => {
                bail!("has more than one field; keep only the key, {REMEDY}")
            }
            Self::Words if are_numbers && !is_number(key) => {
                bail!("is not a whole number, as the keys before it are; correct it, {REMEDY}")
            }
            Self::Words | Self::Lines => Ok(()),
        }
    }
}

fn check_text(key: &str) -> Result<()> {
    let is_garbled = |c: char| c == char::REPLACEMENT_CHARACTER || (c.is_control() && c != '\t');
    ensure!(
        !key.contains(is_garbled),
        "is not text; save the trace as UTF-8, or if it is compressed, unpack it into `--trace -`"
    );
    ensure!(
        key.len() <= LONGEST_KEY,
        "is over {LONGEST_KEY} bytes; put one key on each line"
    );
    Ok(())
}

fn is_number(key: &str) -> bool {
    key.parse::<i128>().is_ok()
}

/// Enough of a line to recognise it by, safe to print.
fn quoted(line: &str) -> String {
    match line.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &line[..end]),
        None => format!("{line:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Trace> {
        Trace::read(bytes, Keys::Words)
    }

    #[test]
    fn files_as_people_save_them_give_the_same_requests() {
        let utf16 = "\u{feff}7\r\n9\r\n7\r\n".encode_utf16();
        let utf16: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
        let texts = [
            "7\n9\n7",
            "7\r\n9\r\n7\r\n",
            "7\r9\r7\r",
            "\u{feff}7\n9\n\u{feff}7\n",
            "\n 7 \n\n\t9\n7\u{a0}\n\n",
            "# from Monday\n7\n9\n7\n",
            "\"7\",,\n\"9\",,\n,,\n7,,\n",
            "Product id\n7\n9\n7\n",
            "user:7\n/café?page=2\nuser:7\n",
        ];
        for bytes in texts.map(str::as_bytes).into_iter().chain([&*utf16]) {
            let trace = read(bytes).unwrap();
            assert_eq!((trace.ids, trace.distinct), (vec![1, 2, 1], 2), "{bytes:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        let long = format!("a\nb\n{}", "c".repeat(LONGEST_KEY + 1));
        let cases: [(&[u8], &str); 6] = [
            (b"1\n\nx1\n", "line 3: \"x1\" is not a whole number"),
            (b"1\r\n2,3\r\n", "line 2: \"2,3\" has more than one field"),
            (b"a\rb c\r", "line 2: \"b c\" has more than one field"),
            (b"a\ncaf\xe9\n", "line 2: \"caf\u{fffd}\" is not text"),
            (b"\x1b[2J\n1\n", "line 1: \"\\u{1b}[2J\" is not text"),
            (long.as_bytes(), "line 3: \"cccc"),
        ];
        for (bytes, expected) in cases {
            let error = read(bytes).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn whole_lines_keep_what_words_would_drop_or_refuse() {
        let trace = Trace::read(&b"id\n1\n#1\nGET /a\n1\n"[..], Keys::Lines).unwrap();
        assert_eq!((trace.ids, trace.heading), (vec![1, 2, 3, 4, 2], None));
    }

    #[test]
    fn a_trace_without_keys_is_an_error() {
        let error = read(b"\n# nothing\n").unwrap_err();
        assert!(error.to_string().contains("no keys"));
    }
}
