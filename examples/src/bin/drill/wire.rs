//! Messages between the drill's processes, as one line of JSON each.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;

pub(crate) struct Sender(Box<dyn AsyncWrite + Send + Sync + Unpin>);

impl Sender {
    pub(crate) fn new(writer: impl AsyncWrite + Send + Sync + Unpin + 'static) -> Self {
        Self(Box::new(writer))
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.write_all(&line).await?;
        self.0.flush().await
    }
}

pub(crate) struct Receiver(Lines<BufReader<Box<dyn AsyncRead + Send + Sync + Unpin>>>);

impl Receiver {
    pub(crate) fn new(reader: impl AsyncRead + Send + Sync + Unpin + 'static) -> Self {
        Self(BufReader::new(Box::new(reader) as _).lines())
    }

    /// Cancelling this loses nothing. It fails once the other end is gone.
    pub(crate) async fn recv<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = self.0.next_line().await?;
        let line = line.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(serde_json::from_str(&line)?)
    }
}

pub(crate) fn over_tcp(stream: TcpStream) -> io::Result<(Sender, Receiver)> {
    stream.set_nodelay(true)?;
    let (reader, writer) = stream.into_split();
    Ok((Sender::new(writer), Receiver::new(reader)))
}
