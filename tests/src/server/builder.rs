//! A server's configuration.

use std::fs;

use super::admin::{ADMIN, Admin};
use super::{CONFIG_FILE, DATA_DIR, DATA_FILE, Mode, Redis, SOCKET_FILE};
use crate::process::Process;
use crate::{Authority, Port};

/// The settings of a [`Redis`]. They survive its restarts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RedisBuilder {
    mode: Mode,
    lines: Vec<String>,
    /// Each TLS setting that names a file, with that file's contents.
    tls_files: Vec<(&'static str, String)>,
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

    /// Also listens with TLS, at [`Redis::tls_url`], under a certificate from `authority`.
    pub fn tls(mut self, authority: &Authority) -> Self {
        let identity = authority.issue();
        self.tls_files = vec![
            ("tls-ca-cert-file", authority.certificate()),
            ("tls-cert-file", identity.certificate),
            ("tls-key-file", identity.key),
        ];
        self.config("tls-auth-clients no")
    }

    /// Like [`tls`](Self::tls), and requires of clients a certificate from `authority`.
    pub fn mutual_tls(self, authority: &Authority) -> Self {
        self.tls(authority).config("tls-auth-clients yes")
    }

    pub(crate) fn sentinel(mut self) -> Self {
        self.mode = Mode::Sentinel;
        self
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
            format!("user {ADMIN} on >{ADMIN} ~* &* +@all"),
            format!("masteruser {ADMIN}"),
            format!("masterauth {ADMIN}"),
            format!("dbfilename {DATA_FILE}"),
            format!("appenddirname {DATA_DIR}"),
            // A write reaches the kernel before its reply is sent, and so survives SIGKILL.
            "appendonly yes".to_owned(),
            "appendfsync no".to_owned(),
            "auto-aof-rewrite-percentage 0".to_owned(),
            "save \"\"".to_owned(),
            "repl-diskless-sync-delay 0".to_owned(),
        ];
        let tls_port = (!self.tls_files.is_empty()).then(Port::reserve);
        lines.extend(
            tls_port
                .iter()
                .map(|port| format!("tls-port {}", port.number())),
        );
        for (setting, contents) in self.tls_files {
            let path = dir.join(setting);
            fs::write(&path, contents).expect("write a TLS file");
            lines.push(format!("{setting} {path:?}"));
        }
        lines.extend(self.lines);
        fs::write(dir.join(CONFIG_FILE), lines.join("\n") + "\n").expect("write redis.conf");

        let redis = Redis {
            mode: self.mode,
            admin: Admin::new(&socket),
            process,
            port,
            tls_port,
        };
        redis.launch().await;
        redis
    }
}
