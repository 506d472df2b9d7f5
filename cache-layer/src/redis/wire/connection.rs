//! What carries commands to the masters.

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;

#[cfg(feature = "cluster")]
use super::cluster::Router;
use super::convert;
use super::node::Node;
use crate::clock::Time;
use crate::redis::Fault;
use crate::redis::command::{Arg, Command, Reply};

/// The first bytes of a string, and its whole length.
type Head = Option<(Vec<u8>, usize)>;

#[derive(Debug)]
pub(crate) enum Connection {
    One(Node),
    #[cfg(feature = "cluster")]
    Many(Router),
}

impl Connection {
    /// Differs between two connections if a master was replaced or restarted in between. It
    /// fails if one is a replica.
    pub(crate) async fn identity(&self) -> Result<String, Fault> {
        let lineages: Vec<_> = self.nodes().into_iter().map(Node::lineage).collect();
        Ok(try_join_all(lineages).await?.join(" "))
    }

    pub(crate) async fn log_in_again(&self) -> Result<(), Fault> {
        match self {
            Self::One(node) => node.log_in_again().await,
            #[cfg(feature = "cluster")]
            Self::Many(router) => router.log_in_again().await,
        }
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !matches!(self, Self::One(_))
    }

    /// Since when some server has owed a reply and sent nothing. In a cluster, one master's
    /// replies do not excuse another's silence.
    pub(crate) fn silent_since(&self) -> Option<Time> {
        match self {
            Self::One(node) => node.silent_since(),
            #[cfg(feature = "cluster")]
            Self::Many(router) => router.silent_since(),
        }
    }

    /// For each master, a key of its own: `prefix` and a number.
    pub(crate) fn key_on_each_master(&self, prefix: &str) -> Vec<String> {
        match self {
            Self::One(_) => vec![format!("{prefix}0")],
            #[cfg(feature = "cluster")]
            Self::Many(router) => router.key_on_each_master(prefix),
        }
    }

    /// Waits until a master has closed its connection.
    pub(crate) async fn closed(&self) -> Fault {
        let mut closings = FuturesUnordered::from_iter(self.nodes().into_iter().map(Node::closed));
        closings.next().await;
        Fault::Broken("the server has closed the connection".to_owned())
    }

    /// Hears from every master.
    pub(crate) async fn ping(&self) -> Result<(), Fault> {
        let ping = Command::new("PING");
        let pings: Vec<_> = self.nodes().iter().map(|node| node.send(&ping)).collect();
        try_join_all(pings).await.map(drop)
    }

    pub(crate) async fn send(&self, command: &Command) -> Result<Reply, Fault> {
        match self {
            Self::One(node) => node.send(command).await,
            #[cfg(feature = "cluster")]
            Self::Many(router) => router.send(command).await,
        }
    }

    /// Reads the first `head` bytes of each of `partly`, and all of each of `wholly`, in one round
    /// trip. A key of another type reads as nothing. They are not all read at the same instant.
    pub(crate) async fn get(
        &self,
        partly: Vec<Arg>,
        head: usize,
        wholly: Vec<Arg>,
    ) -> Result<(Vec<Head>, Vec<Reply>), Fault> {
        let (heads, count) = (partly.len(), wholly.len());
        let mut commands = Vec::with_capacity(2 * heads + 1);
        for key in partly {
            commands.push(
                Command::new("GETRANGE")
                    .keys(vec![key.clone()])
                    .arg(0)
                    .arg(head - 1),
            );
            commands.push(Command::new("STRLEN").keys(vec![key]));
        }
        let mut replies = match self {
            Self::One(node) => {
                commands.push(Command::new("MGET").keys(wholly));
                let values = node.pipeline(&commands).await?.into_iter();
                Vec::from_iter(values.map(|value| convert::reply(Ok(value))))
            }
            #[cfg(feature = "cluster")]
            Self::Many(router) => {
                // Several keys of a slot in motion cannot be read together.
                commands.extend(
                    wholly
                        .into_iter()
                        .map(|key| Command::new("MGET").keys(vec![key])),
                );
                let sent: Vec<_> = commands.iter().map(|it| router.send(it)).collect();
                futures_util::future::join_all(sent).await
            }
        }
        .into_iter();

        let mut next = || match replies.next().unwrap_or(Err(Fault::Malformed)) {
            Err(Fault::Refused(why)) if why.starts_with("WRONGTYPE") => Ok(Reply::Nil),
            reply => reply,
        };
        let heads = (0..heads).map(|_| {
            Ok(match (next()?.into_bytes(), next()?) {
                (Some(bytes), _) if bytes.is_empty() => None,
                (Some(bytes), _) if bytes.len() < head => {
                    let length = bytes.len();
                    Some((bytes, length))
                }
                // The entry may have changed in between, so only a short head is known to be all.
                (Some(bytes), Reply::Int(length)) => {
                    Some((bytes, usize::try_from(length).unwrap_or(0).max(head + 1)))
                }
                _ => None,
            })
        });
        let heads = heads.collect::<Result<_, Fault>>()?;
        let mut wholes = Vec::new();
        while wholes.len() < count {
            match next()? {
                Reply::List(replies) if wholes.is_empty() => wholes = replies,
                Reply::List(replies) => wholes.extend(replies),
                _ => return Err(Fault::Malformed),
            }
        }
        Ok((heads, wholes))
    }

    fn nodes(&self) -> Vec<&Node> {
        match self {
            Self::One(node) => vec![node],
            #[cfg(feature = "cluster")]
            Self::Many(router) => router.nodes().collect(),
        }
    }
}
