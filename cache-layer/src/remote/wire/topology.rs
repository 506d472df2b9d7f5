//! Where Redis is, and the connection that carries commands to it.

use std::fmt;

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};

use super::{Inbox, Pinger, convert, subscriber};
use crate::Error;
use crate::remote::Fault;
use crate::remote::command::{Command, Reply};

/// Where the user said Redis is. It may hold a password, which `Debug` leaves out.
#[derive(Clone)]
pub(crate) enum Address {
    Server(String),
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Address")
    }
}

pub(crate) enum Topology {
    Server(Client),
}

#[derive(Debug)]
pub(crate) enum Connection {
    Server(MultiplexedConnection),
}

impl Topology {
    pub(crate) fn new(address: &Address) -> Result<Self, Error> {
        match address {
            Address::Server(url) => client(url).map(Self::Server),
        }
    }

    pub(crate) async fn connect(&self) -> Result<Connection, Fault> {
        let Self::Server(client) = self;
        // The link has deadlines of its own.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024);
        Ok(Connection::Server(
            client
                .get_multiplexed_async_connection_with_config(&config)
                .await?,
        ))
    }

    pub(crate) async fn subscribe(&self, channels: &[String]) -> Result<(Pinger, Inbox), Fault> {
        let Self::Server(client) = self;
        subscriber::subscribe(client, channels).await
    }

    /// Fails if `connection` no longer leads to the masters.
    pub(crate) async fn confirm(&self, connection: &Connection) -> Result<(), Fault> {
        match connection {
            Connection::Server(_) => Ok(()),
        }
    }
}

impl Connection {
    /// Differs between two connections if a master was replaced in between.
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Server(_) => String::new(),
        }
    }

    pub(crate) async fn send(&self, command: &Command) -> Result<Reply, Fault> {
        let Self::Server(connection) = self;
        convert::reply(
            connection
                .clone()
                .send_packed_command(&convert::command(command))
                .await,
        )
    }

    /// One reply for each key.
    pub(crate) async fn get(&self, keys: Vec<String>) -> Result<Vec<Reply>, Fault> {
        let count = keys.len();
        match self
            .send(&keys.into_iter().fold(Command::new("MGET"), Command::bytes))
            .await?
        {
            Reply::List(replies) if replies.len() == count => Ok(replies),
            _ => Err(Fault::Malformed),
        }
    }
}

fn client(url: &str) -> Result<Client, Error> {
    // The redis crate's errors name what is wrong with a URL without quoting it.
    let invalid = |error| {
        Error::settings(format_args!(
            "the Redis URL is not valid ({error}); it should look like redis://user:password@host:6379/0"
        ))
    };
    let info = url.trim().into_connection_info().map_err(invalid)?;
    let redis = info.redis_settings().clone().set_skip_set_lib_name();
    let info = info
        .set_redis_settings(redis)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    Client::open(info).map_err(invalid)
}
