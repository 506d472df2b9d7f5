//! Processes that read the row on command, and whose loads the test answers.

use std::sync::Arc;
use std::time::Duration;

use cache_layer::cached;
use cache_layer_tests::{Parent, Redis, Role, Worker, eventually_async};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};

use crate::origin::{ROWS, finish, patient, start_all};

pub(crate) const KEY: &str = "test:row:1";

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Starts this many calls at once.
    Read(usize),
    /// Ends the oldest load with this value.
    Answer(u32),
    Invalidate,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Report {
    Loading,
    /// The distinct values that the calls of one `Read` gave.
    Read(Vec<Option<u32>>),
    Invalidated,
}

struct Answers {
    parent: Arc<Parent>,
    values: Mutex<mpsc::UnboundedReceiver<u32>>,
}

#[cached(ttl = 3600, jitter = 600, null_ttl = 60, lock = true, cache = ROWS, skip(answers))]
async fn row(answers: Arc<Answers>, id: u64) -> Option<u32> {
    answers.parent.send(Report::Loading);
    answers.values.lock().await.recv().await
}

pub(crate) async fn reader(parent: Parent) {
    let (url, lease): (String, Duration) = parent.recv().await;
    patient(&url).lease(lease).install().unwrap().ready().await;
    parent.send(());

    let parent = Arc::new(parent);
    let (values, receiver) = mpsc::unbounded_channel();
    let answers = Arc::new(Answers {
        parent: parent.clone(),
        values: Mutex::new(receiver),
    });
    loop {
        match parent.recv().await {
            Order::Read(count) => {
                let (calls, parent) = (
                    start_all(count, || row(answers.clone(), 1)).await,
                    parent.clone(),
                );
                tokio::spawn(async move {
                    let mut values = finish(calls).await;
                    values.dedup();
                    parent.send(Report::Read(values));
                });
            }
            Order::Answer(value) => values.send(value).unwrap(),
            Order::Invalidate => {
                ROWS.invalidate(&1).await.unwrap();
                parent.send(Report::Invalidated);
            }
        }
    }
}

pub(crate) async fn start<const N: usize>(
    role: &Role,
    redis: &Redis,
    lease: Duration,
) -> [Worker; N] {
    let workers = role.spawn_many(N).await;
    for worker in &workers {
        worker.ask::<()>((redis.url(), lease)).await;
    }
    workers.try_into().unwrap()
}

pub(crate) async fn begin_load(worker: &Worker, callers: usize) {
    assert_eq!(
        worker.ask::<Report>(Order::Read(callers)).await,
        Report::Loading
    );
}

pub(crate) async fn expect_value(worker: &Worker, value: u32) {
    assert_eq!(
        worker.recv::<Report>().await,
        Report::Read(vec![Some(value)])
    );
}

/// The words of the entry's lease: its token, its end, and the processes that wait.
pub(crate) async fn lease(redis: &Redis) -> Vec<String> {
    let entry: Option<Vec<u8>> = redis.query(("GET", KEY)).await;
    let entry = String::from_utf8_lossy(&entry.unwrap_or_default()).into_owned();
    entry
        .lines()
        .next()
        .unwrap_or_default()
        .split(' ')
        .skip(1)
        .map(str::to_owned)
        .collect()
}

pub(crate) async fn await_waiters(redis: &Redis, processes: usize) {
    eventually_async("the processes wait", || async {
        lease(redis).await.len() == 2 + processes
    })
    .await;
}
