//! One end of a connection.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pipe::wake;
use super::{Connection, Link, TO_PROCESS, TO_REDIS};

/// One end of a simulated TCP connection. Dropping it closes the connection.
#[derive(Debug)]
pub struct Socket {
    link: Link,
    id: usize,
    reads: usize,
    writes: usize,
}

impl Socket {
    /// The process's end, and Redis's.
    pub(super) fn pair(link: &Link, id: usize) -> (Self, Self) {
        let end = |reads, writes| Self {
            link: link.clone(),
            id,
            reads,
            writes,
        };
        (end(TO_PROCESS, TO_REDIS), end(TO_REDIS, TO_PROCESS))
    }

    pub(crate) fn link(&self) -> &Link {
        &self.link
    }

    /// Makes the connection subject to the faults of messages.
    pub(crate) fn mark_subscriber(&self) {
        self.with(|connection, _| connection.is_subscriber = true);
    }

    /// `act` is also given the waker of the link's driver.
    fn with<T>(&self, act: impl FnOnce(&mut Connection, &mut Option<Waker>) -> T) -> T {
        let state = &mut *self.link.0.lock();
        act(&mut state.connections[self.id], &mut state.driver)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|connection, driver| {
            let is_silent = connection.is_half_open;
            let pipe = &mut connection.pipes[self.reads];
            if connection.is_reset {
                Poll::Ready(Err(ErrorKind::ConnectionReset.into()))
            } else if pipe.read(buffer) > 0 {
                if pipe.sendable(usize::MAX) > 0 {
                    wake(driver);
                }
                Poll::Ready(Ok(()))
            } else if pipe.has_ended() && !is_silent {
                Poll::Ready(Ok(()))
            } else {
                pipe.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        })
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|connection, driver| {
            if connection.is_reset {
                return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
            }
            let pipe = &mut connection.pipes[self.writes];
            let len = pipe.write(bytes);
            if len == 0 && !bytes.is_empty() {
                pipe.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            wake(driver);
            Poll::Ready(Ok(len))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|connection, driver| {
            connection.pipes[self.writes].is_closed = true;
            wake(driver);
        });
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let is_last = self.with(|connection, driver| {
            connection.pipes[self.writes].is_closed = true;
            wake(driver);
            std::mem::replace(&mut connection.has_lost_an_end, true)
        });
        if is_last {
            self.link.0.lock().connections.remove(self.id);
        }
    }
}
