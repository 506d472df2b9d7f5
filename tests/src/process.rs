//! Child processes that never outlive the test.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

/// Leads a process group of its own, and kills it when the test's end of the pipe closes.
///
/// A group's id cannot be reused while its leader lives, so no stranger is ever hit. When the test
/// dies with a member frozen, the kernel sends the group SIGHUP, which the leader must survive.
/// The second `rm` takes any file that was created during the first.
const WATCHDOG: &str = r#"
trap '' HUP
echo
read -r _
rm -rf -- "$1" || rm -rf -- "$1"
kill -s KILL -- "-$$"
"#;

/// A scratch directory and one child process at a time, both under a watchdog.
#[derive(Debug)]
pub(crate) struct Process {
    child: Mutex<Option<Child>>,
    frozen: AtomicBool,
    watchdog: Child,
    dir: TempDir,
}

impl Process {
    pub(crate) fn new() -> Self {
        let dir = TempDir::with_prefix("cache-layer-").expect("create a scratch directory");
        let mut watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog"])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("start the watchdog");
        let mut armed = watchdog.stdout.take().expect("stdout is piped");
        armed.read_exact(&mut [0]).expect("arm the watchdog");
        Self {
            child: Mutex::new(None),
            frozen: AtomicBool::new(false),
            watchdog,
            dir,
        }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Runs `command` in place of the current child, with a new log.
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<()> {
        self.kill();
        let log = File::create(self.dir().join("log"))?;
        let child = command
            .process_group(Pid::from_child(&self.watchdog).as_raw_pid())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        self.frozen.store(false, Ordering::SeqCst);
        *self.child.lock() = Some(child);
        Ok(())
    }

    /// All that the latest child has printed.
    pub(crate) fn log(&self) -> String {
        let bytes = fs::read(self.dir().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The child's id, while it runs or is frozen.
    pub(crate) fn id(&self) -> Option<u32> {
        running(&mut self.child.lock()).map(|child| child.id())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.id().is_some() && !self.frozen.load(Ordering::SeqCst)
    }

    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        let mut child = self.child.lock();
        child.as_mut()?.try_wait().expect("check on the child")
    }

    /// Returns once the child is gone and its sockets are closed.
    pub(crate) fn kill(&self) {
        if let Some(child) = running(&mut self.child.lock()) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Returns once every thread of the child has stopped.
    pub(crate) fn freeze(&self) {
        let mut child = self.child.lock();
        let pid = Pid::from_child(running(&mut child).expect("a live process to freeze"));
        self.frozen.store(true, Ordering::SeqCst);
        kill_process(pid, Signal::STOP).expect("send SIGSTOP");
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        retry_on_intr(|| waitid(WaitId::Pid(pid), options)).expect("wait for the child to stop");
    }

    pub(crate) fn thaw(&self) {
        if let Some(child) = running(&mut self.child.lock()) {
            kill_process(Pid::from_child(child), Signal::CONT).expect("send SIGCONT");
            self.frozen.store(false, Ordering::SeqCst);
        }
    }
}

/// The child unless it has been reaped, after which its id may belong to anyone.
fn running(child: &mut Option<Child>) -> Option<&mut Child> {
    let child = child.as_mut()?;
    matches!(child.try_wait(), Ok(None)).then_some(child)
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // A line as well as the close, since a process in mid-fork may hold a copy of the pipe.
        if let Some(mut pipe) = self.watchdog.stdin.take() {
            let _ = pipe.write_all(b"\n");
        }
        let _ = self.watchdog.wait();
    }
}
