//! The workers of one run, as the drill sees them.

use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::process::{Child, Command};

use crate::wire::{Receiver, Sender};
use crate::worker;

/// The hidden flag that makes this program a worker.
pub(crate) const WORKER_FLAG: &str = "worker";

pub(crate) struct Fleet {
    pub(crate) orders: Vec<Sender>,
    pub(crate) news: Vec<Receiver>,
    children: Vec<Child>,
}

impl Fleet {
    /// A worker ends when its input closes, so none outlives the drill.
    pub(crate) fn of_processes(count: usize) -> Result<Self> {
        let (mut orders, mut news, mut children) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..count {
            let mut child = Command::new(std::env::current_exe()?)
                .arg(format!("--{WORKER_FLAG}"))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .kill_on_drop(true)
                .spawn()
                .context("start a worker process")?;
            orders.push(Sender::new(child.stdin.take().context("no input")?));
            news.push(Receiver::new(child.stdout.take().context("no output")?));
            children.push(child);
        }
        Ok(Self {
            orders,
            news,
            children,
        })
    }

    pub(crate) fn in_this_process() -> Self {
        let (orders, their_orders) = tokio::io::duplex(1 << 16);
        let (their_news, news) = tokio::io::duplex(1 << 16);
        tokio::spawn(work(Sender::new(their_news), Receiver::new(their_orders)));
        Self {
            orders: vec![Sender::new(orders)],
            news: vec![Receiver::new(news)],
            children: Vec::new(),
        }
    }

    pub(crate) async fn dismiss(self) -> Result<()> {
        for mut child in self.children {
            child.kill().await?;
        }
        Ok(())
    }
}

/// Runs a worker, and says why it failed unless that is because the drill has ended.
pub(crate) async fn work(drill: Sender, orders: Receiver) {
    use std::io::ErrorKind::{BrokenPipe, UnexpectedEof};

    if let Err(error) = worker::serve(drill, orders).await {
        let kind = error.downcast_ref().map(std::io::Error::kind);
        if !matches!(kind, Some(BrokenPipe | UnexpectedEof)) {
            eprintln!("error in a worker: {error:#}");
        }
    }
}
