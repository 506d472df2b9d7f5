//! The harness's own connection to a server.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use redis::{Client, Cmd, Connection, ConnectionLike, RedisResult, Value};

use crate::DEADLINE;

/// The name and the password of the user that the harness, replicas and sentinels log in as.
pub(crate) const ADMIN: &str = "harness";

/// A blocking connection, so that it belongs to no runtime and no timer of tokio's can end a wait.
/// It is kept between commands, so that logging in does not show in the command counts.
#[derive(Clone)]
pub(super) struct Admin {
    client: Client,
    idle: Arc<Mutex<Option<Connection>>>,
}

impl Admin {
    pub(super) fn new(socket: &Path) -> Self {
        let url = format!("unix://{}?user={ADMIN}&pass={ADMIN}", socket.display());
        Self {
            client: Client::open(url).expect("a valid socket URL"),
            idle: Arc::default(),
        }
    }

    pub(super) fn disconnect(&self) {
        *self.idle.lock() = None;
    }

    pub(super) async fn send(&self, words: Vec<Vec<u8>>) -> RedisResult<Value> {
        let admin = self.clone();
        tokio::task::spawn_blocking(move || admin.send_blocking(Cmd::new().arg(words)))
            .await
            .expect("the command's task ends")
    }

    fn send_blocking(&self, command: &Cmd) -> RedisResult<Value> {
        let idle = self.idle.lock().take();
        if let Some(connection) = idle {
            match self.exchange(connection, command) {
                // Closed while idle, as by the CLIENT KILL that Sentinel sends in a failover.
                Err(error) if error.is_connection_dropped() => {}
                reply => return reply,
            }
        }
        let connection = self.client.get_connection_with_timeout(DEADLINE)?;
        connection.set_read_timeout(Some(DEADLINE))?;
        connection.set_write_timeout(Some(DEADLINE))?;
        self.exchange(connection, command)
    }

    fn exchange(&self, mut connection: Connection, command: &Cmd) -> RedisResult<Value> {
        let reply = connection.req_command(command)?;
        *self.idle.lock() = Some(connection);
        reply.extract_error()
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
