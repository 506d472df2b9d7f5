use std::sync::Arc;
use std::time::Duration;

use tracing::instrument;

use super::{answers, caches, isolated, revalidates, sleep};
use crate::library::{Cache, Guard, Policy, Source, cached};

#[derive(Clone, Debug)]
struct Shop {
    id: u8,
}

impl Shop {
    #[cached(ttl = 10)]
    async fn associated(n: u8) -> u8 {
        Self::double(n)
    }

    fn double(n: u8) -> u8 {
        n * 2
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, key = (self.id, n))]
    async fn shared(&self, n: u8) -> u8 {
        struct Nested(u8);
        impl Nested {
            fn get(&self) -> u8 {
                self.0
            }
        }
        let id = || self.id;
        Nested(id()).get() + Self::double(n)
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, key = self.id, tags = ["{self:?}"])]
    async fn formatted(&self) -> String {
        format!("{self:?} {{self}}")
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, key = self.id, fallback = self.id)]
    async fn counted(self: Arc<Self>) -> u8 {
        self.id
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, key = self.id)]
    async fn consumed(mut self) -> u8 {
        self.id += 1;
        self.id
    }

    #[instrument]
    #[cached(ttl = 10, stale_while_revalidate = 60, key = self.id)]
    async fn traced(&self) -> u8 {
        self.id
    }
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_receiver_works_in_the_background() {
    isolated(async {
        caches!(Shop::associated(2), 4);
        revalidates!(Shop { id: 1 }.shared(2), 5);
        revalidates!(Shop { id: 2 }.shared(2), 6);
        revalidates!(Shop { id: 1 }.formatted(), "Shop { id: 1 } {self}".into());
        revalidates!(Arc::new(Shop { id: 1 }).counted(), 1);
        revalidates!(Shop { id: 1 }.consumed(), 2);
        revalidates!(Shop { id: 1 }.traced(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_mutable_receiver_reloads_in_its_caller() {
    struct Connection {
        database: String,
        queries: u8,
    }
    impl Connection {
        #[cached(ttl = 10, stale_while_revalidate = 60, background = false, key = (self.database, table))]
        async fn count(&mut self, table: &str) -> String {
            self.queries += 1;
            format!("{table}{}", self.queries)
        }
    }

    isolated(async {
        let mut connection = Connection {
            database: "shop".into(),
            queries: 0,
        };
        caches!(connection.count("t"), "t1".into());
        sleep(11).await;
        caches!(connection.count("t"), "t2".into());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_cache_the_guard_and_the_timing_may_be_fields() {
    #[derive(Clone)]
    struct Repository {
        names: Cache<u8, Option<String>>,
        sizes: Arc<Cache<String, usize>>,
        guard: Guard,
        policy: Policy,
        ttl: Duration,
    }
    impl Repository {
        #[cached(policy = self.policy, cache = self.names, guard = self.guard, failure = any, skip(self))]
        async fn name(&self, id: u8) -> anyhow::Result<Option<String>> {
            Ok(Some(format!("{id} {:?}", self.ttl)))
        }

        #[cached(ttl = self.ttl, cache = self.sizes, skip(self))]
        async fn size(&mut self, name: &str) -> usize {
            name.len()
        }
    }

    isolated(async {
        let ttl = Duration::from_secs(10);
        let mut repository = Repository {
            names: Cache::new("name"),
            sizes: Arc::new(Cache::new("size")),
            guard: Guard::builder("db").build().unwrap(),
            policy: Policy::new(ttl).stale_while_revalidate(ttl),
            ttl,
        };
        revalidates!(
            async { repository.name(1).await.unwrap() },
            Some("1 10s".into())
        );
        assert_eq!(repository.guard.snapshot().admitted, 2);

        caches!(repository.size("abc"), 3);
        repository.sizes.invalidate("abc").await.unwrap();
        answers(repository.size("abc"), Source::Load, 3).await;
    })
    .await;
}
