//! What people write without this library: plain cache-aside, and the same with a `SET NX` lock.
//!
//! Both are written with care. They cache absence, give up on Redis after the same timeout as the
//! library, go to the database when it fails, and reconnect. The lock has a token and an expiry,
//! is followed by a second look, and is released even if its holder is cancelled.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cache_layer_examples::shop::db::Product;
use parking_lot::Mutex;
use redis::AsyncTypedCommands;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};

use super::Answer;
use crate::database::Pool;
use crate::settings::Settings;
use crate::tally::Outcome;

const POLL: Duration = Duration::from_millis(50);
const LOCK_MILLIS: u64 = 3000;
const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

pub(super) struct Rival {
    shelf: Shelf,
    pool: Pool,
    settings: Settings,
}

enum Shelf {
    Redis(ConnectionManager),
    Memory(Mutex<HashMap<u64, (Instant, Option<Product>)>>),
}

impl Rival {
    pub(super) async fn new(redis: Option<&str>, pool: Pool, settings: Settings) -> Result<Self> {
        let shelf = match redis {
            Some(url) => {
                let config = ConnectionManagerConfig::new()
                    .set_number_of_retries(0)
                    .set_connection_timeout(Some(settings.redis_timeout))
                    .set_response_timeout(Some(settings.redis_timeout));
                let client = redis::Client::open(url)?;
                Shelf::Redis(ConnectionManager::new_with_config(client, config).await?)
            }
            None => Shelf::Memory(Mutex::default()),
        };
        Ok(Self {
            shelf,
            pool,
            settings,
        })
    }

    pub(super) async fn cache_aside(&self, id: u64) -> Result<Answer> {
        match self.get(id).await {
            Ok(Some(found)) => Ok((found, Outcome::Hit)),
            Ok(None) => self.load_and_set(id).await,
            Err(_) => self.load(id).await,
        }
    }

    pub(super) async fn with_lock(&self, id: u64) -> Result<Answer> {
        let mut outcome = Outcome::Hit;
        loop {
            match self.get(id).await {
                Ok(Some(found)) => return Ok((found, outcome)),
                Ok(None) => outcome = Outcome::Miss,
                Err(_) => return self.load(id).await,
            }
            match self.lock(id).await {
                Ok(Some(_lock)) => {
                    let (found, _) = self.cache_aside(id).await?;
                    return Ok((found, outcome));
                }
                Ok(None) => tokio::time::sleep(POLL).await,
                Err(_) => return self.load(id).await,
            }
        }
    }

    pub(super) async fn delete(&self, id: u64) -> Result<()> {
        match &self.shelf {
            Shelf::Redis(redis) => drop(redis.clone().del(key(id)).await?),
            Shelf::Memory(map) => drop(map.lock().remove(&id)),
        }
        Ok(())
    }

    async fn load(&self, id: u64) -> Result<Answer> {
        Ok((self.pool.product(id).await?, Outcome::Miss))
    }

    async fn load_and_set(&self, id: u64) -> Result<Answer> {
        let answer = self.load(id).await?;
        // The caller has its answer whether or not the cache takes it.
        let _ = self.set(id, answer.0.as_ref()).await;
        Ok(answer)
    }

    async fn get(&self, id: u64) -> Result<Option<Option<Product>>> {
        Ok(match &self.shelf {
            Shelf::Redis(redis) => {
                let json = redis.clone().get(key(id)).await?;
                json.as_deref().map(serde_json::from_str).transpose()?
            }
            Shelf::Memory(map) => (map.lock().get(&id))
                .filter(|(until, _)| Instant::now() < *until)
                .map(|(_, found)| found.clone()),
        })
    }

    async fn set(&self, id: u64, found: Option<&Product>) -> Result<()> {
        let ttl = found.map_or(self.settings.null_ttl, |_| self.settings.ttl_of(id));
        match &self.shelf {
            Shelf::Redis(redis) => {
                let (json, millis) = (serde_json::to_string(&found)?, ttl.as_millis() as u64);
                redis.clone().pset_ex(key(id), json, millis).await?;
            }
            Shelf::Memory(map) => {
                let entry = (Instant::now() + ttl, found.cloned());
                map.lock().insert(id, entry);
            }
        }
        Ok(())
    }

    async fn lock(&self, id: u64) -> Result<Option<Lock>> {
        let Shelf::Redis(redis) = &self.shelf else {
            bail!("the lock needs Redis");
        };
        let (mut redis, key, token) = (redis.clone(), format!("lock:{id}"), fastrand::u64(..));
        let is_ours: bool = redis::cmd("SET")
            .arg((&key, token, "NX", "PX", LOCK_MILLIS))
            .query_async(&mut redis)
            .await?;
        Ok(is_ours.then(|| Lock { redis, key, token }))
    }
}

fn key(id: u64) -> String {
    format!("product:{id}")
}

struct Lock {
    redis: ConnectionManager,
    key: String,
    token: u64,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let (mut redis, mut unlock) = (self.redis.clone(), redis::cmd("EVAL"));
        unlock.arg((UNLOCK, 1, &self.key, self.token));
        tokio::spawn(async move { unlock.exec_async(&mut redis).await });
    }
}
