//! One connection to one server.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{AbortHandle, FutureExt, abortable};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult, Value};
use tokio::sync::SetOnce;

use super::endpoint::{Endpoint, already_open};
use super::meter::Meter;
use super::{convert, greeting};
use crate::clock::Time;
use crate::redis::Fault;
use crate::redis::command::{Command, Reply};

/// Dropping it closes the socket, even if a frozen server still owes replies.
#[derive(Debug)]
pub(crate) struct Node {
    pub(super) endpoint: Endpoint,
    connection: MultiplexedConnection,
    driver: AbortHandle,
    /// Set when the driver has ended.
    closed: Arc<SetOnce<()>>,
    meter: Arc<Meter>,
    /// Stands in for a replication id.
    random: u64,
    refuses_info: AtomicBool,
}

impl Node {
    pub(super) async fn connect(endpoint: &Endpoint) -> Result<Self, Fault> {
        // The link has deadlines of its own.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024);
        let (meter, stream) = Meter::wrap(endpoint.open().await?, endpoint.env.clock());
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&already_open(), stream, config).await?;
        let (driver, abort) = abortable(driver);
        let runtime = endpoint.env.current_runtime().ok_or(Fault::Down)?;
        let closed = Arc::new(SetOnce::new());
        let ended = closed.clone();
        runtime.spawn(driver.map(move |_| ended.set(()).unwrap_or_default()));
        Ok(Self {
            endpoint: endpoint.clone(),
            connection,
            driver: abort,
            closed,
            meter,
            random: endpoint.env.random(),
            refuses_info: AtomicBool::new(false),
        })
    }

    pub(super) async fn send(&self, command: &Command) -> Result<Reply, Fault> {
        convert::reply(self.request(command).await)
    }

    pub(super) async fn request(&self, command: &Command) -> RedisResult<Value> {
        let (mut connection, packed) = (self.connection.clone(), convert::command(command));
        let reply = connection.send_packed_command(&packed);
        self.meter.request(command.len(), reply).await
    }

    /// Sends commands with nothing between them. The server's errors are among the values.
    pub(super) async fn pipeline(&self, commands: &[Command]) -> RedisResult<Vec<Value>> {
        let mut pipeline = redis::Pipeline::with_capacity(commands.len());
        for command in commands {
            pipeline.add_command(convert::command(command));
        }
        let mut connection = self.connection.clone();
        let replies = connection.send_packed_commands(&pipeline, 0, commands.len());
        let largest = commands.iter().map(Command::len).max().unwrap_or(0);
        self.meter.request(largest, replies).await
    }

    pub(super) async fn log_in_again(&self) -> Result<(), Fault> {
        let Some(credentials) = self.endpoint.credentials().await? else {
            return Ok(());
        };
        let mut reply = self.send(&credentials.command(true)).await;
        if reply.as_ref().is_err_and(greeting::wants_no_user) {
            reply = self.send(&credentials.command(false)).await;
        }
        (reply.map(drop)).map_err(|fault| greeting::of_login(fault, &credentials))
    }

    /// Waits until the server has closed the connection, even if nothing is sent on it.
    pub(super) async fn closed(&self) {
        self.closed.wait().await;
    }

    pub(super) fn silent_since(&self) -> Option<Time> {
        self.meter.silent_since()
    }

    /// Names the history of this server's data. The replication id changes whenever a server
    /// restarts or is promoted, which are the two ways to lose an acknowledged write, and so it
    /// also shows a failover behind one address. A server that will not tell gets a random name,
    /// which makes every new connection count as a new master.
    ///
    /// # Errors
    ///
    /// If it is a replica. One that takes writes keeps them to itself.
    pub(super) async fn lineage(&self) -> Result<String, Fault> {
        let mut info = None;
        if !self.refuses_info.load(Relaxed) {
            info = self
                .try_send(&Command::new("INFO").arg("replication"))
                .await?;
            self.refuses_info.store(info.is_none(), Relaxed);
        }
        let field = |name| {
            let mut lines = info.as_ref()?.text()?.lines();
            lines.find_map(|line| line.strip_prefix(name))
        };
        let is_replica = match &info {
            Some(_) => matches!(field("role:"), Some("slave" | "replica")),
            // No ACL can deny this.
            None => (self.try_send(&Command::new("HELLO")).await?)
                .is_some_and(|hello| hello.field("role") == Some("replica")),
        };
        if is_replica {
            return Err(Fault::Replica);
        }
        Ok(field("master_replid:").map_or_else(|| format!("{:x}", self.random), str::to_owned))
    }

    /// `None` if the server refuses.
    async fn try_send(&self, command: &Command) -> Result<Option<Reply>, Fault> {
        match self.send(command).await {
            Err(Fault::Denied(_) | Fault::Refused(_)) => Ok(None),
            reply => reply.map(Some),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
