use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use cache_layer_tests::{Redis, eventually};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// A folder that is the drill's whole PATH and its working directory.
struct Machine(TempDir);

impl Machine {
    fn without_redis() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with_redis() -> Self {
        let machine = Self::without_redis();
        symlink(redis_server(), machine.path("redis-server")).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn drill(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_drill"));
        command.args(args).env("PATH", self.0.path());
        command.current_dir(self.0.path());
        command
    }
}

fn redis_server() -> PathBuf {
    let name = std::env::var_os("REDIS_SERVER").unwrap_or("redis-server".into());
    which::which(name).expect("redis-server; use tests/run")
}

fn feed(mut drill: Command, input: &str) -> Output {
    let piped = Stdio::piped;
    let drill = drill.stdin(piped()).stdout(piped()).stderr(piped());
    let mut child = drill.spawn().unwrap();
    let stdin = child.stdin.as_mut().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// 600 requests for 100 keys, each key in runs that reach several callers at once.
fn trace() -> String {
    let line = |request| format!("{}\r\n", request / 3 % 100);
    (0..600).map(line).collect()
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn assert_loaded_each_key_once(output: &Output, processes: u64) {
    assert!(output.status.success(), "{output:?}");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["processes"], processes);
    let (rival, library) = (&report["ways"][0], &report["ways"][1]);
    assert_eq!(library["way"], "cache-layer");
    assert_eq!(library["queries"], 100);
    assert!(rival["queries"].as_u64() >= Some(100));
    for way in [rival, library] {
        assert_eq!([&way["requests"], &way["errors"]], [600, 0]);
    }
}

#[tokio::test]
async fn processes_load_each_key_once_and_leave_other_servers_alone() {
    let (machine, bystander) = (Machine::with_redis(), Redis::start().await);
    fs::write(machine.path("trace.txt"), trace()).unwrap();
    let connections = bystander.info("total_connections_received").await;

    let mut drill = machine.drill(&["--trace", "trace.txt", "--json"]);
    let output = drill.env("REDIS_URL", bystander.url()).output().unwrap();

    assert_loaded_each_key_once(&output, 3);
    let now = bystander.info("total_connections_received").await;
    assert_eq!(now, connections);
    assert_eq!(fs::read_dir(machine.0.path()).unwrap().count(), 2);
}

#[test]
fn without_redis_it_runs_in_one_process_and_says_so() {
    let machine = Machine::without_redis();
    let output = feed(machine.drill(&["--trace", "-", "--json"]), &trace());
    assert_loaded_each_key_once(&output, 1);
    assert!(stderr(&output).contains("redis-server is not on the PATH"));
}

#[test]
fn the_table_states_the_added_latency_and_the_chart_names_each_way() {
    let machine = Machine::without_redis();
    let output = feed(machine.drill(&["--trace", "-", "--chart", "a.svg"]), "1");
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.contains("5 ms of latency"), "{table}");
    let chart = fs::read_to_string(machine.path("a.svg")).unwrap();
    assert!(chart.contains("cache-aside") && chart.contains("cache-layer"));
}

#[test]
fn a_bad_line_stops_the_drill_with_its_number() {
    let machine = Machine::without_redis();
    let output = feed(machine.drill(&["--trace", "-"]), "1\n2\n\noops\n");
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("standard input: line 4: \"oops\""));
    assert!(output.stdout.is_empty());
}

#[test]
fn a_drill_that_needs_redis_says_how_to_get_it() {
    let output = Machine::without_redis().drill(&["flush"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("apt-get install redis-server"));
}

#[tokio::test]
async fn redis_ends_with_the_drill_however_that_ends() {
    for signal in [Signal::INT, Signal::KILL] {
        let machine = Machine::without_redis();
        let server = machine.path("redis-server");
        let script = "#!/bin/sh\necho $$ >pid\nexec \"$REAL_SERVER\" \"$@\"\n";
        fs::write(&server, script).unwrap();
        fs::set_permissions(&server, fs::Permissions::from_mode(0o755)).unwrap();

        let mut drill = machine.drill(&["--rate", "10"]);
        let drill = drill.env("REAL_SERVER", redis_server()).process_group(0);
        let mut drill = drill.stderr(Stdio::null()).spawn().unwrap();
        let pid = || {
            let text = fs::read_to_string(machine.path("pid")).ok()?;
            Pid::from_raw(text.strip_suffix('\n')?.parse().ok()?)
        };
        let redis = eventually("Redis to start", pid).await;

        kill_process_group(Pid::from_child(&drill), signal).unwrap();
        drill.wait().unwrap();
        eventually("Redis to end", || test_kill_process(redis).is_err()).await;
    }
}
