//! A server's configuration.

use std::fs;

use super::admin::{self, Admin};
use super::{CONFIG_FILE, DATA_DIR, DATA_FILE, Redis, SOCKET_FILE};
use crate::Port;
use crate::process::Process;

/// The settings of a [`Redis`]. They survive its restarts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RedisBuilder {
    lines: Vec<String>,
}

impl RedisBuilder {
    /// Adds a line of `redis.conf`, such as `maxmemory 2mb`. It overrides the harness's own.
    ///
    /// Servers log their writes so that they can restart with them. A benchmark turns that off
    /// with `appendonly no`.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Requires this password of the default user.
    pub fn password(self, password: &str) -> Self {
        self.config(format!("requirepass {password:?}"))
    }

    /// Adds an ACL user with rules such as `~app:* &app:* +@read`.
    pub fn user(self, name: &str, password: &str, rules: &str) -> Self {
        self.config(format!("user {name} on \">{password}\" {rules}"))
    }

    /// Starts the server, and waits until it answers.
    pub async fn start(self) -> Redis {
        let process = Process::new();
        let port = Port::reserve();
        let dir = process.dir();
        let socket = dir.join(SOCKET_FILE);

        let mut lines = vec![
            "bind 127.0.0.1".to_owned(),
            format!("port {}", port.number()),
            format!("unixsocket {socket:?}"),
            format!("dir {dir:?}"),
            format!("user {}", admin::USER),
            format!("dbfilename {DATA_FILE}"),
            format!("appenddirname {DATA_DIR}"),
            // A write reaches the kernel before its reply is sent, and so survives SIGKILL.
            "appendonly yes".to_owned(),
            "appendfsync no".to_owned(),
            "auto-aof-rewrite-percentage 0".to_owned(),
            "save \"\"".to_owned(),
            "repl-diskless-sync-delay 0".to_owned(),
        ];
        lines.extend(self.lines);
        fs::write(dir.join(CONFIG_FILE), lines.join("\n") + "\n").expect("write redis.conf");

        let redis = Redis {
            admin: Admin::new(&socket),
            process,
            port,
        };
        redis.launch().await;
        redis
    }
}
