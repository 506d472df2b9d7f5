//! Parts of a test that run in other processes.

mod channel;
mod handle;
mod parent;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::panic::Location;
use std::process::Command;
use std::{env, thread};

use futures_util::future::join_all;

use self::channel::Channel;
pub use self::handle::Worker;
pub use self::parent::Parent;
use crate::process::Process;

/// Set in a worker, to the place where its role is declared.
const ROLE_VARIABLE: &str = "CACHE_LAYER_TEST_ROLE";

/// An async function that a test can run in child processes.
///
/// A worker is the test's own binary, running the same test from the top until it reaches its
/// role. So declare roles on the test's first lines. This works in a benchmark's `main` too.
///
/// ```no_run
/// use cache_layer_tests::{Parent, Role};
///
/// async fn doubler(parent: Parent) {
///     loop {
///         let n: u32 = parent.recv().await;
///         parent.send(n * 2);
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let role = Role::new(doubler).await;
/// let worker = role.spawn().await;
/// assert_eq!(worker.ask::<u32>(21).await, 42);
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Role {
    id: String,
    args: Vec<String>,
}

impl Role {
    /// Declares a role. In a worker for it, this runs `main` on the test's runtime and exits.
    #[track_caller]
    pub fn new<F: Future<Output = ()>>(
        main: impl FnOnce(Parent) -> F,
    ) -> impl Future<Output = Self> {
        let role = Self {
            id: Location::caller().to_string(),
            args: args_to_run_again(),
        };
        async move {
            if env::var(ROLE_VARIABLE).is_ok_and(|id| id == role.id) {
                main(Parent::connect()).await;
                std::process::exit(0);
            }
            role
        }
    }

    /// Starts a worker, and waits until it has entered the role.
    pub async fn spawn(&self) -> Worker {
        assert!(
            env::var_os(ROLE_VARIABLE).is_none(),
            "a worker ran past its role: declare every role before spawning any"
        );
        // The socket is the worker's stdin, which leaves stdout to the test runner.
        let (ours, theirs) = UnixStream::pair().expect("create a socket pair");
        let process = Process::new();
        process
            .spawn(
                Command::new(env::current_exe().expect("find the test binary"))
                    .args(&self.args)
                    .env(ROLE_VARIABLE, &self.id)
                    .stdin(OwnedFd::from(theirs)),
            )
            .expect("start a worker");
        let worker = Worker::new(process, Channel::new(ours));
        worker.recv::<()>().await;
        worker
    }

    /// Starts `count` workers at once.
    pub async fn spawn_many(&self, count: usize) -> Vec<Worker> {
        join_all((0..count).map(|_| self.spawn())).await
    }
}

/// The test runner names each test's thread after the test.
fn args_to_run_again() -> Vec<String> {
    match thread::current().name() {
        Some("main") => env::args().skip(1).collect(),
        Some(test) => [test, "--exact", "--nocapture"].map(String::from).into(),
        None => panic!("declare a role on the test's own thread"),
    }
}
