//! RESP2, as a server speaks it.

use bytes::{Buf, BufMut, Bytes, BytesMut};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reply {
    Nil,
    Int(i64),
    Status(String),
    Error(String),
    Bulk(Bytes),
    Array(Vec<Reply>),
}

impl Reply {
    pub(super) fn ok() -> Self {
        Self::Status("OK".to_owned())
    }

    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Bulk(text.into().into())
    }

    pub(super) fn count(count: usize) -> Self {
        Self::Int(count as i64)
    }

    pub(super) fn encode(&self, out: &mut BytesMut) {
        match self {
            Self::Nil => put_number(out, b'$', -1),
            Self::Int(number) => put_number(out, b':', *number),
            Self::Status(text) => put_line(out, b'+', text),
            Self::Error(text) => put_line(out, b'-', &text.replace(['\r', '\n'], " ")),
            Self::Bulk(bytes) => {
                put_number(out, b'$', bytes.len());
                out.reserve(bytes.len() + 2);
                out.put_slice(bytes);
                out.put_slice(b"\r\n");
            }
            Self::Array(items) => {
                put_number(out, b'*', items.len());
                items.iter().for_each(|item| item.encode(out));
            }
        }
    }
}

fn put_number(out: &mut BytesMut, kind: u8, number: impl itoa::Integer) {
    put_line(out, kind, itoa::Buffer::new().format(number));
}

fn put_line(out: &mut BytesMut, kind: u8, text: &str) {
    out.put_u8(kind);
    out.put_slice(text.as_bytes());
    out.put_slice(b"\r\n");
}

/// Takes one command from the front of `input`, if all of it has arrived.
pub(super) fn take_command(input: &mut BytesMut) -> Option<Vec<Bytes>> {
    let mut rest = &input[..];
    let mut words = Vec::new();
    for _ in 0..take_length(&mut rest, b'*')? {
        let len = take_length(&mut rest, b'$')?;
        words.push(rest.get(..len)?);
        rest = rest.get(len + 2..)?;
    }
    let command = words.into_iter().map(Bytes::copy_from_slice).collect();
    input.advance(input.len() - rest.len());
    Some(command)
}

fn take_length(input: &mut &[u8], kind: u8) -> Option<usize> {
    assert_eq!(*input.first()?, kind, "a client broke the protocol");
    let (mut length, mut at) = (0, 1);
    while *input.get(at)? != b'\r' {
        length = length * 10 + usize::from(input[at] - b'0');
        at += 1;
    }
    *input = input.get(at + 2..)?;
    Some(length)
}
