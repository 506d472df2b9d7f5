//! Redis in one of its three shapes.

use std::str::FromStr;

use cache_layer_tests::{Cluster, Proxy, Redis, Sentinel};
use serde::{Deserialize, Serialize};

use crate::fleet::PROCESSES;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Topology {
    Server,
    Sentinel,
    Cluster,
}

impl FromStr for Topology {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "server" => Ok(Self::Server),
            "sentinel" => Ok(Self::Sentinel),
            "cluster" => Ok(Self::Cluster),
            _ => Err(()),
        }
    }
}

pub(crate) enum Deployment {
    /// Each process has a proxy of its own.
    Server(Box<Redis>, Vec<Proxy>),
    Sentinel(Box<Sentinel>),
    Cluster(Cluster),
}

impl Deployment {
    pub(crate) async fn start(topology: Topology) -> Self {
        match topology {
            Topology::Server => {
                let redis = Redis::start().await;
                let proxies = (0..PROCESSES).map(|_| Proxy::start(redis.addr())).collect();
                Self::Server(redis.into(), proxies)
            }
            Topology::Sentinel => Self::Sentinel(Sentinel::start().await.into()),
            Topology::Cluster => Self::Cluster(Cluster::start().await),
        }
    }

    /// What the process in this place of the fleet connects to.
    pub(crate) fn address(&self, place: usize) -> (Topology, Vec<String>) {
        match self {
            Self::Server(_, proxies) => (Topology::Server, vec![proxies[place].url()]),
            Self::Sentinel(set) => (Topology::Sentinel, set.urls()),
            Self::Cluster(cluster) => (Topology::Cluster, cluster.urls()),
        }
    }

    pub(crate) fn proxy(&self, place: usize) -> &Proxy {
        match self {
            Self::Server(_, proxies) => &proxies[place],
            _ => panic!("clients of sentinels and clusters learn the servers' own addresses"),
        }
    }

    /// This waits for any election, as `master_of` does.
    pub(crate) async fn masters(&self) -> Vec<&Redis> {
        match self {
            Self::Cluster(cluster) => cluster.masters().await,
            _ => vec![self.master_of("").await],
        }
    }

    pub(crate) async fn master_of(&self, key: &str) -> &Redis {
        match self {
            Self::Server(redis, _) => redis,
            Self::Sentinel(set) => set.master().await,
            Self::Cluster(cluster) => cluster.master_of(key).await,
        }
    }

    pub(crate) async fn replica_of(&self, key: &str) -> &Redis {
        match self {
            Self::Server(..) => panic!("one server has no replica"),
            Self::Sentinel(set) => set.replica().await,
            Self::Cluster(cluster) => cluster.replica_of(key).await,
        }
    }

    pub(crate) async fn heal(&self) {
        match self {
            Self::Server(redis, proxies) => {
                proxies.iter().for_each(Proxy::heal);
                redis.thaw();
                if !redis.is_running() {
                    redis.restart_with_data().await;
                }
            }
            Self::Sentinel(set) => set.heal().await,
            Self::Cluster(cluster) => cluster.heal().await,
        }
    }
}
