//! Freshness across real processes. The origin is a file, and each load adds a line to another.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cache_layer::{Policy, Source, cached, refresh};
use cache_layer_tests::{Parent, Redis, Role, Worker, eventually, eventually_async};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::support::{connect, sourced};

/// Gives the contents of `row`, as soon as there is such a file.
#[cached(policy = policy, skip(policy))]
async fn row(directory: &Path, policy: Policy) -> String {
    let log = fs::File::options()
        .append(true)
        .create(true)
        .open(directory.join("loads"));
    log.unwrap().write_all(b"\n").unwrap();
    eventually("the row", || fs::read_to_string(directory.join("row")).ok()).await
}

#[derive(Serialize, Deserialize)]
enum Order {
    /// Answered with each caller's value, and whether it waited for a load.
    Read {
        callers: usize,
        policy: Policy,
    },
    Refresh(Policy),
}

type Answers = Vec<(String, bool)>;

async fn serve(parent: Parent) {
    let (url, directory): (String, PathBuf) = parent.recv().await;
    let store = connect(url).await;
    parent.send(());
    loop {
        match parent.recv().await {
            Order::Read { callers, policy } => {
                let calls = (0..callers).map(|_| async {
                    let (value, source) = sourced(row(&directory, policy)).await;
                    (value, source == Some(Source::Load))
                });
                parent.send(store.scope(join_all(calls)).await);
            }
            Order::Refresh(policy) => {
                parent.send(store.scope(refresh(row(&directory, policy))).await)
            }
        }
    }
}

struct Fleet {
    workers: Vec<Worker>,
    directory: TempDir,
    _redis: Redis,
}

impl Fleet {
    async fn start(role: &Role) -> Self {
        let (redis, directory) = (Redis::start().await, TempDir::new().unwrap());
        let workers = role.spawn_many(3).await;
        join_all(
            workers
                .iter()
                .map(|worker| worker.ask::<()>((redis.url(), directory.path()))),
        )
        .await;
        let fleet = Self {
            workers,
            directory,
            _redis: redis,
        };
        fleet.write("old");
        fleet
    }

    fn write(&self, value: &str) {
        let path = |name| self.directory.path().join(name);
        fs::write(path("draft"), value).unwrap();
        fs::rename(path("draft"), path("row")).unwrap();
    }

    fn block_loads(&self) {
        fs::remove_file(self.directory.path().join("row")).unwrap();
    }

    fn loads(&self) -> usize {
        fs::read(self.directory.path().join("loads")).unwrap().len()
    }

    async fn read(&self, callers: usize, policy: Policy) -> Answers {
        let orders = self
            .workers
            .iter()
            .map(|worker| worker.ask::<Answers>(Order::Read { callers, policy }));
        join_all(orders).await.concat()
    }

    /// Whether every caller was given `value` without loading.
    async fn serves(&self, value: &str, policy: Policy) -> bool {
        self.read(100, policy).await == vec![(value.to_owned(), false); 300]
    }

    /// The old value, stored under `first`, comes due; its reload is stored under `then`.
    async fn reloads_once(&self, first: Policy, then: Policy) {
        self.workers[0].ask::<String>(Order::Refresh(first)).await;
        self.block_loads();
        eventually_async("a reload to begin", || async {
            assert!(self.serves("old", then).await);
            self.loads() > 1
        })
        .await;
        for _ in 0..5 {
            assert!(self.serves("old", then).await);
        }
        self.write("new");
        eventually_async("the new value everywhere", || self.serves("new", then)).await;
        assert_eq!(self.loads(), 2);
    }
}

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn one_process_revalidates_while_all_serve_the_old_value() {
    let role = Role::new(serve).await;
    let policy = |ttl| Policy::new(ttl).stale_while_revalidate(HOUR);
    let fleet = Fleet::start(&role).await;
    fleet
        .reloads_once(policy(Duration::from_millis(50)), policy(HOUR))
        .await;
}

#[tokio::test]
async fn one_process_refreshes_ahead_and_nobody_waits() {
    let role = Role::new(serve).await;
    let then = Policy::new(HOUR * 9).refresh_ahead(HOUR);
    let fleet = Fleet::start(&role).await;
    fleet
        .reloads_once(Policy::new(HOUR + Duration::from_millis(300)), then)
        .await;
}

#[tokio::test]
async fn a_soft_timeout_also_ends_the_wait_for_another_process() {
    let role = Role::new(serve).await;
    let policy = |ttl| {
        Policy::new(ttl)
            .stale_if_error(HOUR)
            .soft_timeout(Duration::from_millis(20))
    };
    let fleet = Fleet::start(&role).await;
    fleet
        .reloads_once(policy(Duration::from_millis(50)), policy(HOUR))
        .await;
}

#[tokio::test]
async fn a_key_that_never_expires_is_refreshed_on_write_for_every_process() {
    let role = Role::new(serve).await;
    let (fleet, forever) = (Fleet::start(&role).await, Policy::new(Policy::FOREVER));
    fleet.read(100, forever).await;
    for (worker, value) in fleet.workers.iter().zip(["a", "b", "c"]) {
        fleet.write(value);
        assert_eq!(worker.ask::<String>(Order::Refresh(forever)).await, value);
        eventually_async("the new value everywhere", || fleet.serves(value, forever)).await;
    }
    assert_eq!(fleet.loads(), 4);
}
