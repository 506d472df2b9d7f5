//! The harness does what the other tests rely on.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use cache_layer_tests::{Gate, Parent, Redis, Role, eventually, eventually_async, within};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisResult};

/// How long to watch for something that must not happen. A slow machine only makes it likelier
/// that nothing does.
const A_MOMENT: Duration = Duration::from_millis(100);

async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let patient = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    let client = redis::Client::open(url)?;
    let connection = client.get_multiplexed_async_connection_with_config(&patient);
    within("a connection", connection).await
}

async fn incr(connection: &MultiplexedConnection, key: &str) -> RedisResult<u32> {
    let mut connection = connection.clone();
    within(
        "a reply",
        redis::cmd("INCR").arg(key).query_async(&mut connection),
    )
    .await
}

async fn incr_at(url: &str, key: &str) -> RedisResult<u32> {
    incr(&connect(url).await?, key).await
}

async fn stays_pending(future: impl Future) -> bool {
    tokio::time::timeout(A_MOMENT, future).await.is_err()
}

fn listens(addr: SocketAddr) -> bool {
    TcpStream::connect(addr).is_ok()
}

mod server {
    use super::*;

    #[tokio::test]
    async fn restarts_on_its_port_with_or_without_its_data() {
        let redis = Redis::start().await;
        let url = redis.url();
        assert_eq!(incr_at(&url, "n").await, Ok(1));

        redis.kill();
        assert!(!listens(redis.addr()));
        redis.restart_with_data().await;
        assert_eq!(incr_at(&url, "n").await, Ok(2));

        redis.restart_empty().await;
        assert_eq!(incr_at(&url, "n").await, Ok(1));
    }

    #[tokio::test]
    async fn answers_what_it_was_sent_while_frozen_once_it_thaws() {
        let redis = Redis::start().await;
        let connection = connect(&redis.url()).await.unwrap();
        redis.freeze();
        let mut reply = Box::pin(incr(&connection, "n"));
        assert!(stays_pending(&mut reply).await);
        redis.thaw();
        assert_eq!(reply.await, Ok(1));
    }

    #[tokio::test]
    async fn counts_commands_but_not_the_counting() {
        let redis = Redis::start().await;
        assert_eq!(redis.counts().await.total(), 0);
        redis.run(("SET", "k", b"\xff\x00")).await;
        assert_eq!(redis.query::<Vec<u8>>(("GET", "k")).await, b"\xff\x00");
        assert!(redis.try_query::<u32>(("INCR", "k")).await.is_err());
        assert_eq!(redis.keys("*").await, ["k"]);

        let counts = redis.counts().await;
        assert_eq!((counts.of("GET"), counts.total()), (1, 4), "{counts:?}");
        redis.reset_counts().await;
        assert_eq!(redis.counts().await.total(), 0);
    }

    #[tokio::test]
    async fn takes_passwords_users_and_settings() {
        let redis = Redis::builder()
            .password("sesame")
            .user("app", "secret", "~app:* +@all")
            .config("maxmemory 64mb")
            .start()
            .await;
        assert!(incr_at(&redis.url(), "n").await.is_err());
        assert_eq!(incr_at(&redis.url_as("", "sesame"), "n").await, Ok(1));

        let app = redis.url_as("app", "secret");
        assert_eq!(incr_at(&app, "app:n").await, Ok(1));
        assert_eq!(incr_at(&app, "n").await.unwrap_err().code(), Some("NOPERM"));
        assert_eq!(redis.info("maxmemory").await.unwrap(), "67108864");
    }

    #[tokio::test]
    async fn listens_on_a_unix_socket() {
        let redis = Redis::start().await;
        assert_eq!(incr_at(&redis.unix_url(), "n").await, Ok(1));
    }

    #[tokio::test]
    #[should_panic(expected = "no-such-setting")]
    async fn shows_its_log_when_it_cannot_start() {
        Redis::builder().config("no-such-setting 1").start().await;
    }

    #[tokio::test(start_paused = true)]
    async fn leaves_a_paused_clock_alone() {
        let start = tokio::time::Instant::now();
        let redis = Redis::start().await;
        assert_eq!(redis.query::<String>("PING").await, "PONG");
        assert_eq!(start.elapsed(), Duration::ZERO);
    }

    #[tokio::test]
    async fn leaves_nothing_behind_when_dropped() {
        let redis = Redis::start().await;
        let (pid, dir) = (redis.pid().unwrap(), redis.dir().to_owned());
        redis.freeze();
        drop(redis);
        assert!(!is_alive(pid));
        assert!(!dir.exists());
    }

    #[tokio::test]
    async fn leaves_nothing_behind_when_its_test_is_killed() {
        let role = Role::new(|parent| async move {
            let servers = [Redis::start().await, Redis::start().await];
            servers[0].freeze();
            parent.send(servers.each_ref().map(|redis| (redis.pid(), redis.dir())));
            std::future::pending::<()>().await;
        })
        .await;
        let test = role.spawn().await;
        let servers: Vec<(u32, PathBuf)> = test.recv().await;
        assert!(
            servers
                .iter()
                .all(|(pid, dir)| is_alive(*pid) && dir.exists())
        );

        test.kill();
        for (pid, dir) in servers {
            eventually("the server goes", || !is_alive(pid) && !dir.exists()).await;
        }
    }

    /// An orphan stays a zombie where nothing reaps it, as in a container without an init.
    fn is_alive(pid: u32) -> bool {
        let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap();
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_pid()));
        rustix::process::test_kill_process(pid).is_ok() && !stat.is_ok_and(|s| s.contains(") Z "))
    }
}

mod worker {
    use super::*;

    async fn summer(parent: Parent) {
        while let Some(terms) = parent.recv::<Option<Vec<u32>>>().await {
            parent.send((std::process::id(), terms.iter().sum::<u32>()));
        }
    }

    #[tokio::test]
    async fn runs_in_a_process_of_its_own() {
        let role = Role::new(summer).await;
        for worker in role.spawn_many(3).await {
            let (pid, sum): (u32, u32) = worker.ask([1, 2, 3]).await;
            assert_eq!((Some(pid), sum), (worker.pid(), 6));
            assert_ne!(pid, std::process::id());
            worker.send(None::<()>);
            assert!(worker.exited().await.success());
        }
    }

    #[tokio::test]
    async fn takes_the_role_that_it_was_spawned_for() {
        let reader = Role::new(|parent| async move { parent.send("reader") }).await;
        let writer = Role::new(|parent| async move { parent.send("writer") }).await;
        assert_eq!(writer.spawn().await.recv::<String>().await, "writer");
        assert_eq!(reader.spawn().await.recv::<String>().await, "reader");
    }

    #[tokio::test]
    async fn freezes_thaws_and_dies() {
        let worker = Role::new(summer).await.spawn().await;
        worker.freeze();
        let mut reply = Box::pin(worker.ask::<(u32, u32)>([4, 5]));
        assert!(stays_pending(&mut reply).await);
        worker.thaw();
        assert_eq!(reply.await.1, 9);

        worker.kill();
        assert_eq!(worker.try_recv::<()>().await, None);
        assert!(!worker.exited().await.success());
    }

    #[tokio::test]
    #[should_panic(expected = "out of stock")]
    async fn passes_its_panic_on_to_the_test() {
        let role = Role::new(|_| async { panic!("out of stock") }).await;
        role.spawn().await.recv::<()>().await;
    }
}

mod waiting {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn outlasts_the_deadline_on_a_paused_clock() {
        let hour = Duration::from_secs(3600);
        let start = tokio::time::Instant::now();
        within("an hour", tokio::time::sleep(hour)).await;
        assert_eq!(start.elapsed(), hour);
    }

    #[tokio::test]
    async fn polls_until_the_condition_holds() {
        let mut polls = 1..;
        let third = eventually("three polls", || polls.next().filter(|&n| n == 3)).await;
        assert_eq!(third, 3);

        let gate = Gate::new();
        eventually_async("three loads", || async { gate.pass().await == 3 }).await;
        assert_eq!(gate.count(), 3);
    }

    #[tokio::test]
    async fn a_gate_holds_loads_and_releases_them_in_any_order() {
        static GATE: Gate = Gate::new();
        assert_eq!(GATE.pass().await, 1);
        GATE.close();
        let [second, third, fourth] = [(); 3].map(|()| tokio::spawn(GATE.pass()));
        GATE.reached(4).await;

        GATE.release(3);
        assert_eq!(third.await.unwrap(), 3);
        fourth.abort();
        assert!(fourth.await.is_err());
        assert_eq!(GATE.active(), 1);

        GATE.open();
        assert_eq!(second.await.unwrap(), 2);
        assert_eq!(GATE.run(async { GATE.active() }).await, 1);
        assert_eq!((GATE.count(), GATE.active(), GATE.peak()), (5, 0, 3));
    }
}

mod tls {
    use std::error::Error;
    use std::io::{Read, Write};
    use std::sync::Arc;

    use cache_layer_tests::{Authority, Identity};
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

    use super::*;

    fn ping(
        redis: &Redis,
        trusted: &Authority,
        identity: Option<Identity>,
    ) -> Result<[u8; 5], Box<dyn Error>> {
        #[allow(deprecated, reason = "loopback needs no post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(
            trusted.certificate().as_bytes(),
        )?)?;
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(Identity { certificate, key }) => config.with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?,
        };
        let addr = redis.tls_addr();
        let session = ClientConnection::new(Arc::new(config), addr.ip().into())?;
        let mut stream = StreamOwned::new(session, TcpStream::connect(addr)?);
        let mut reply = [0; 5];
        stream.write_all(b"PING\r\n")?;
        stream.read_exact(&mut reply)?;
        Ok(reply)
    }

    #[tokio::test]
    async fn a_server_is_trusted_through_its_own_authority_alone() {
        let authority = Authority::new();
        let redis = Redis::builder().tls(&authority).start().await;
        assert_eq!(&ping(&redis, &authority, None).unwrap(), b"+PONG");
        assert!(ping(&redis, &Authority::new(), None).is_err());
    }

    #[tokio::test]
    async fn a_server_can_require_client_certificates() {
        let authority = Authority::new();
        let redis = Redis::builder().mutual_tls(&authority).start().await;
        assert_eq!(
            &ping(&redis, &authority, Some(authority.issue())).unwrap(),
            b"+PONG"
        );
        assert!(ping(&redis, &authority, Some(Authority::new().issue())).is_err());
        assert!(ping(&redis, &authority, None).is_err());
    }
}

mod proxy {
    use cache_layer_tests::Proxy;
    use futures_util::StreamExt;

    use super::*;

    async fn start() -> (Redis, Proxy, MultiplexedConnection) {
        let redis = Redis::start().await;
        let proxy = Proxy::start(redis.addr());
        let connection = connect(&proxy.url()).await.unwrap();
        (redis, proxy, connection)
    }

    async fn subscribe(proxy: &Proxy) -> RedisResult<redis::aio::PubSubStream> {
        let mut pubsub = redis::Client::open(proxy.url())?.get_async_pubsub().await?;
        within("a subscription", pubsub.subscribe("news")).await?;
        Ok(pubsub.into_on_message())
    }

    #[tokio::test]
    async fn cuts_once_or_refuses_until_healed() {
        let (_redis, proxy, connection) = start().await;
        proxy.all().cut();
        assert!(incr(&connection, "n").await.is_err());
        assert_eq!(incr_at(&proxy.url(), "n").await, Ok(1));

        proxy.all().refuse();
        assert!(incr_at(&proxy.url(), "n").await.is_err());
        proxy.heal();
        assert_eq!(incr_at(&proxy.url(), "n").await, Ok(2));
    }

    #[tokio::test]
    async fn holds_commands_and_then_replies() {
        let (redis, proxy, connection) = start().await;
        let has_run = || redis.query::<bool>(("EXISTS", "n"));
        proxy.all().stall();
        let mut reply = Box::pin(incr(&connection, "n"));
        assert!(stays_pending(&mut reply).await);
        assert!(!has_run().await);

        proxy.all().stall_replies();
        eventually_async("the command runs", has_run).await;
        assert!(stays_pending(&mut reply).await);
        proxy.heal();
        assert_eq!(reply.await, Ok(1));
    }

    #[tokio::test]
    async fn delays_replies() {
        let (_redis, proxy, connection) = start().await;
        proxy.all().delay(A_MOMENT);
        let start = std::time::Instant::now();
        assert_eq!(incr(&connection, "n").await, Ok(1));
        assert!(start.elapsed() >= A_MOMENT);
    }

    #[tokio::test]
    async fn passes_on_the_death_of_the_server() {
        let (redis, proxy, connection) = start().await;
        redis.kill();
        assert!(incr(&connection, "n").await.is_err());
        eventually("the connection closes", || proxy.all().open() == 0).await;
    }

    #[tokio::test]
    async fn singles_out_subscribers() {
        let (redis, proxy, connection) = start().await;
        let mut messages = subscribe(&proxy).await.unwrap();
        assert_eq!((proxy.all().open(), proxy.subscribers().open()), (2, 1));

        proxy.subscribers().stall();
        redis.run(("PUBLISH", "news", "late")).await;
        assert!(stays_pending(messages.next()).await);
        assert_eq!(incr(&connection, "SUBSCRIBE").await, Ok(1));
        proxy.heal();
        let message = within("the message", messages.next()).await.unwrap();
        assert_eq!(message.get_payload_bytes(), b"late");

        proxy.subscribers().refuse();
        assert!(within("the close", messages.next()).await.is_none());
        assert!(subscribe(&proxy).await.is_err());
        assert_eq!(incr(&connection, "SUBSCRIBE").await, Ok(2));
    }

    #[tokio::test]
    async fn counts_a_pipeline_as_one_round_trip() {
        let (_redis, proxy, mut connection) = start().await;
        let mut pings = redis::pipe();
        pings.cmd("PING").cmd("PING");
        proxy.all().reset_traffic();
        for _ in 0..3 {
            pings.exec_async(&mut connection).await.unwrap();
        }
        let traffic = proxy.all().traffic();
        assert_eq!(traffic.round_trips, 3);
        assert_eq!(
            traffic.request_bytes,
            3 * pings.get_packed_pipeline().len() as u64
        );
        assert_eq!(traffic.reply_bytes, 6 * "+PONG\r\n".len() as u64);
    }
}

mod topology {
    use cache_layer_tests::{Cluster, Sentinel};

    use super::*;

    #[tokio::test]
    async fn sentinels_fail_over_by_plan_and_by_accident() {
        let set = Sentinel::start_with(Redis::builder().password("sesame")).await;
        let first = set.master().await;
        first.run(("SET", "k", 1)).await;
        first.replicated().await;

        let second = set.failover().await;
        assert_ne!(second.addr(), first.addr());
        assert_eq!(second.query::<u32>(("INCR", "k")).await, 2);
        set.heal().await;

        second.replicated().await;
        second.kill();
        assert_eq!(set.master().await.addr(), first.addr());
        assert_eq!(first.query::<u32>(("INCR", "k")).await, 3);
        set.heal().await;
        assert_eq!(second.query::<u32>(("GET", "k")).await, 3);
    }

    #[tokio::test]
    async fn a_cluster_replaces_killed_frozen_and_retired_masters() {
        let cluster = Cluster::start().await;
        assert_eq!(cluster.masters().await.len(), 3);
        for (round, fault) in [(1, Redis::kill as fn(&Redis)), (2, Redis::freeze)] {
            let (master, replica) = (cluster.master_of("k").await, cluster.replica_of("k").await);
            assert_eq!(master.query::<u32>(("INCR", "k")).await, round);
            master.replicated().await;
            fault(master);
            assert_eq!(cluster.master_of("k").await.addr(), replica.addr());
            cluster.heal().await;
        }
        let retired = cluster.master_of("k").await;
        let promoted = cluster.failover("k").await;
        assert_ne!(promoted.addr(), retired.addr());
        assert_eq!(promoted.query::<u32>(("INCR", "k")).await, 3);
    }

    #[tokio::test]
    async fn a_slot_moves_under_load_with_every_write() {
        let cluster = Cluster::start_with(Redis::builder().password("sesame")).await;
        let source = cluster.master_of("k").await;
        source.run(("SET", "k", 0)).await;

        let migration = cluster.begin_move("k").await;
        let missing = source.try_query::<()>(("GET", "{k}missing")).await;
        assert_eq!(missing.unwrap_err().code(), Some("ASK"));

        let write_until_redirected = async {
            let mut writes = 0;
            while let Ok(count) = source.try_query::<u32>(("INCR", "k")).await {
                writes = count;
            }
            writes
        };
        let (writes, target) = tokio::join!(write_until_redirected, migration.finish());
        assert_ne!(target.addr(), source.addr());
        assert_eq!(cluster.master_of("k").await.addr(), target.addr());
        assert_eq!(target.query::<u32>(("GET", "k")).await, writes);
    }
}
