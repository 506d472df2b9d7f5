//! One direction of a connection.

use std::collections::VecDeque;
use std::task::Waker;

use bytes::Bytes;
use tokio::io::ReadBuf;
use tokio::time::Instant;

/// What a writer can hand over before it must wait.
const SEND_BUFFER: usize = 256 << 10;

/// Bytes wait in `unsent` for bandwidth, in `in_flight` for the latency, and in `arrived` for the
/// reader.
#[derive(Default)]
pub(super) struct Pipe {
    unsent: VecDeque<Bytes>,
    unsent_len: usize,
    in_flight: VecDeque<(Instant, Bytes)>,
    arrived: VecDeque<Bytes>,
    /// Sent and not yet read, which the window bounds.
    unread_len: usize,
    /// The writer is gone, and the reader learns that after the last byte.
    pub(super) is_closed: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
}

impl Pipe {
    /// Takes as much as the send buffer has room for.
    pub(super) fn write(&mut self, bytes: &[u8]) -> usize {
        let len = bytes.len().min(SEND_BUFFER - self.unsent_len);
        if len > 0 {
            self.unsent.push_back(Bytes::copy_from_slice(&bytes[..len]));
            self.unsent_len += len;
        }
        len
    }

    pub(super) fn read(&mut self, buffer: &mut ReadBuf<'_>) -> usize {
        let len = take(&mut self.arrived, buffer.remaining(), |bytes| {
            buffer.put_slice(&bytes);
        });
        self.unread_len -= len;
        len
    }

    pub(super) fn sendable(&self, window: usize) -> usize {
        self.unsent_len.min(window.saturating_sub(self.unread_len))
    }

    pub(super) fn send(&mut self, len: usize, arrival: Instant) {
        let len = take(&mut self.unsent, len, |bytes| {
            self.in_flight.push_back((arrival, bytes));
        });
        self.unsent_len -= len;
        self.unread_len += len;
        if len > 0 {
            wake(&mut self.writer);
        }
    }

    /// Hands over what has arrived, in order, and tells when more will.
    pub(super) fn deliver(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, bytes)) = self.in_flight.pop_front_if(|(at, _)| *at <= now) {
            self.arrived.push_back(bytes);
        }
        if !self.arrived.is_empty() || self.has_ended() {
            wake(&mut self.reader);
        }
        self.in_flight.front().map(|(at, _)| *at)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.is_closed && self.unsent_len + self.unread_len == 0
    }

    /// Loses everything on the way, and wakes both ends.
    pub(super) fn reset(&mut self) {
        wake(&mut self.reader);
        wake(&mut self.writer);
        *self = Self::default();
    }
}

pub(super) fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

/// Moves up to `limit` bytes from the front of `queue`, and returns how many.
fn take(queue: &mut VecDeque<Bytes>, limit: usize, mut sink: impl FnMut(Bytes)) -> usize {
    let mut left = limit;
    while let Some(front) = queue.front_mut().filter(|_| left > 0) {
        let part = front.split_to(left.min(front.len()));
        if front.is_empty() {
            queue.pop_front();
        }
        left -= part.len();
        sink(part);
    }
    limit - left
}
