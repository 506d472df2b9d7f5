//! A test's view of a worker.

use std::process::ExitStatus;
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::Channel;
use crate::process::Process;
use crate::wait::{until, within};

/// A child process in a [`Role`](super::Role), which is killed when this is dropped.
///
/// If the test fails, whatever the worker printed is added to the test's output.
#[derive(Debug)]
pub struct Worker {
    process: Process,
    channel: Channel,
}

impl Worker {
    pub(super) fn new(process: Process, channel: Channel) -> Self {
        Self { process, channel }
    }

    /// Sends the worker a message.
    #[track_caller]
    pub fn send(&self, message: impl Serialize) {
        self.channel.send(message).expect("send to the worker");
    }

    /// Waits for the worker's next message. Panics if the worker ends first, sends another type,
    /// or is silent for [`DEADLINE`](crate::DEADLINE).
    #[track_caller]
    pub fn recv<T: DeserializeOwned>(&self) -> impl Future<Output = T> {
        let message = self.try_recv();
        async move {
            message
                .await
                .unwrap_or_else(|| panic!("the worker ended without a message:\n{}", self.output()))
        }
    }

    /// Like [`recv`](Self::recv), but `None` once the worker has ended and all it sent is read.
    #[track_caller]
    pub fn try_recv<T: DeserializeOwned>(&self) -> impl Future<Output = Option<T>> {
        within("a message from the worker", self.channel.recv())
    }

    /// Sends a message now, and returns the wait for the next one from the worker.
    #[track_caller]
    pub fn ask<T: DeserializeOwned>(&self, message: impl Serialize) -> impl Future<Output = T> {
        self.send(message);
        self.recv()
    }

    /// Kills the worker with SIGKILL, so that none of its destructors run.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Stops the worker with SIGSTOP.
    pub fn freeze(&self) {
        self.process.freeze();
    }

    /// Lets a frozen worker go on.
    pub fn thaw(&self) {
        self.process.thaw();
    }

    /// Waits for the worker to end. It succeeds if its function returned.
    pub async fn exited(&self) -> ExitStatus {
        until("the worker to exit", || async {
            self.process.exit_status()
        })
        .await
    }

    /// The worker's process id, unless it is dead.
    pub fn pid(&self) -> Option<u32> {
        self.process.id()
    }

    /// All that the worker has written to stdout and stderr.
    pub fn output(&self) -> String {
        self.process.log()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- output of a worker ----\n{}", self.output().trim());
        }
    }
}
