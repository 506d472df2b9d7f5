//! `GuardLayer::grpc` with tonic's server and client.

use std::{
    convert::Infallible,
    future::pending,
    net::Ipv4Addr,
    task::{Context, Poll},
};

use bytes::{Buf, BufMut};
use cache_layer::{BreakerState, Clients, Guard, GuardLayer, Peer, Rate};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use http::uri::PathAndQuery;
use tonic::{
    Code, Request, Response, Status, Streaming,
    body::Body,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    server::NamedService,
    transport::{Channel, Server, server::TcpIncoming},
};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn, util::BoxCloneService};

use crate::support::*;

/// Messages are one byte.
struct Byte;

impl Codec for Byte {
    type Encode = u8;
    type Decode = u8;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Byte {
    type Item = u8;
    type Error = Status;

    fn encode(&mut self, byte: u8, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_u8(byte);
        Ok(())
    }
}

impl Decoder for Byte {
    type Item = u8;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<u8>, Status> {
        Ok(buffer.try_get_u8().ok())
    }
}

const HANG: u8 = 100;
const REFUSED_INSIDE: u8 = 101;

/// The request is the code to answer with, or one of the constants above.
async fn answer(code: u8) -> Result<u8, Status> {
    match code {
        0 => Ok(0),
        HANG => pending().await,
        REFUSED_INSIDE => {
            let other = db().build().unwrap();
            other.force_open();
            Ok(pass(&other, async { 0 }).await?)
        }
        _ => Err(Status::new(Code::from_i32(code.into()), "as asked")),
    }
}

/// `Unary` puts an error in the headers. `Stream` sends a message first, so it goes in the trailers.
#[derive(Clone)]
struct Echo;

impl NamedService for Echo {
    const NAME: &str = "test.Echo";
}

impl Service<http::Request<Body>> for Echo {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let unary = |code: Request<u8>| answer(*code.get_ref()).map(|byte| byte.map(Response::new));
        let stream = |code: Request<u8>| async move {
            let messages: BoxStream<_> = stream::iter([0, *code.get_ref()]).then(answer).boxed();
            Ok(Response::new(messages))
        };
        Box::pin(async move {
            let mut grpc = tonic::server::Grpc::new(Byte);
            Ok(match request.uri().path() {
                "/test.Echo/Unary" => grpc.unary(service_fn(unary), request).await,
                _ => grpc.server_streaming(service_fn(stream), request).await,
            })
        })
    }
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Server,
    Service,
    Channel,
}

const PLACES: [Place; 3] = [Place::Server, Place::Service, Place::Channel];

struct Client(BoxCloneService<http::Request<Body>, http::Response<Body>, BoxError>);

impl Client {
    /// Starts a server and connects to it, with `layer` in `place`.
    async fn new(place: Place, layer: GuardLayer<cache_layer::layer::guard::Grpc>) -> Self {
        let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let endpoint = Channel::from_shared(format!("http://{}", incoming.local_addr().unwrap()));
        let (mut server, incoming) = (Server::builder(), incoming.with_nodelay(Some(true)));
        tokio::spawn(match place {
            Place::Server => {
                let router = server.layer(layer.clone()).add_service(Echo);
                router.serve_with_incoming(incoming).boxed()
            }
            Place::Service => {
                let router = server.add_service(layer.layer(Echo));
                router.serve_with_incoming(incoming).boxed()
            }
            Place::Channel => server
                .add_service(Echo)
                .serve_with_incoming(incoming)
                .boxed(),
        });
        let channel = endpoint.unwrap().connect().await.unwrap();
        Self(match place {
            Place::Channel => {
                let guarded = layer
                    .layer(channel)
                    .map_response(|response| response.map(Body::new));
                guarded.map_err(Into::into).boxed_clone()
            }
            _ => channel.map_err(Into::into).boxed_clone(),
        })
    }

    async fn guarded(place: Place, guard: &Guard) -> Self {
        Self::new(place, GuardLayer::grpc(guard.clone())).await
    }

    async fn unary(&self, code: u8) -> Code {
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        let path = PathAndQuery::from_static("/test.Echo/Unary");
        let result = grpc.unary(Request::new(code), path, Byte).await;
        result.map_or_else(|status| status.code(), |_| Code::Ok)
    }

    async fn stream(&self, code: u8) -> Result<Streaming<u8>, Status> {
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        grpc.ready().await.unwrap();
        let path = PathAndQuery::from_static("/test.Echo/Stream");
        let response = grpc
            .server_streaming(Request::new(code), path, Byte)
            .await?;
        Ok(response.into_inner())
    }

    async fn drain(&self, code: u8) -> Code {
        let messages: Vec<_> = self.stream(code).await.unwrap().collect().await;
        let error = messages.into_iter().find_map(Result::err);
        error.map_or(Code::Ok, |status| status.code())
    }
}

#[tokio::test]
async fn a_client_sees_the_code_of_each_refusal() {
    for place in PLACES {
        let guard = db()
            .rate_limit(Rate::per_minute(1).burst(5))
            .build()
            .unwrap();
        let client = Client::guarded(place, &guard).await;
        for _ in 0..5 {
            assert_eq!(client.unary(0).await, Code::Ok);
        }
        let status = client.stream(0).await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted, "{place:?}");
        assert!(status.metadata().contains_key("grpc-retry-pushback-ms"));

        let guard = touchy().timeout(ms(20)).build().unwrap();
        let client = Client::guarded(place, &guard).await;
        assert_eq!(
            client.unary(HANG).await,
            Code::DeadlineExceeded,
            "{place:?}"
        );
        assert_eq!(client.unary(0).await, Code::Unavailable, "{place:?}");
    }
}

/// Time stands still, or on a busy machine a request could count as a slow upload.
#[tokio::test(start_paused = true)]
async fn only_the_origins_faults_count_once_each_from_headers_or_trailers() {
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unknown};

    for place in PLACES {
        let guard = db().build().unwrap();
        guard.force_closed();
        let client = Client::guarded(place, &guard).await;
        let mut failed = 0;
        for number in 0..=16 {
            let code = Code::from_i32(number.into());
            assert_eq!(
                (client.unary(number).await, client.drain(number).await),
                (code, code)
            );
            if [Unknown, DeadlineExceeded, Internal, Unavailable, DataLoss].contains(&code) {
                failed += 2;
            }
            let snapshot = guard.snapshot();
            assert_eq!(
                (snapshot.failed, snapshot.in_flight),
                (failed, 0),
                "{place:?} {code:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_success_in_the_trailers_counts_exactly_once() {
    for place in PLACES {
        let guard = db().build().unwrap();
        let client = Client::guarded(place, &guard).await;
        for _ in 0..5 {
            assert_eq!(
                (client.unary(0).await, client.drain(0).await),
                (Code::Ok, Code::Ok)
            );
        }
        for _ in 0..10 {
            assert_eq!(guard.state(), BreakerState::Closed, "{place:?}");
            client.drain(Code::Internal as u8).await;
        }
        assert_eq!(guard.state(), BreakerState::Open, "{place:?}");
    }
}

#[tokio::test]
async fn a_stream_holds_its_permit_until_the_client_hangs_up() {
    for place in PLACES {
        let guard = touchy().max_concurrent(1).max_wait(ms(0)).build().unwrap();
        let client = Client::guarded(place, &guard).await;
        let mut messages = client.stream(HANG).await.unwrap();
        assert_eq!(messages.message().await.unwrap(), Some(0));
        assert_eq!(client.unary(0).await, Code::Unavailable, "{place:?}");
        drop(messages);
        eventually("a free slot", || guard.snapshot().in_flight == 0).await;
        assert_eq!(client.unary(0).await, Code::Ok, "{place:?}");
    }
}

#[tokio::test]
async fn a_method_can_pass_on_a_refusal_without_failing() {
    let guard = touchy().build().unwrap();
    let client = Client::guarded(Place::Server, &guard).await;
    assert_eq!(client.unary(REFUSED_INSIDE).await, Code::Unavailable);
    assert_eq!(guard.state(), BreakerState::Closed);
}

#[tokio::test]
async fn the_user_chooses_the_failures() {
    let layer = GuardLayer::grpc(touchy().build().unwrap()).failure(|code| code == Code::Aborted);
    let client = Client::new(Place::Channel, layer).await;
    for code in [Code::Internal, Code::Aborted] {
        assert_eq!(client.unary(code as u8).await, code);
    }
    assert_eq!(client.unary(0).await, Code::Unavailable);
}

#[tokio::test]
async fn a_peer_that_keeps_missing_is_blocked() {
    let clients = Clients::builder().block_on_misses(Rate::per_minute(1), secs(600));
    let layer = GuardLayer::grpc(db().build().unwrap());
    let layer = layer.per_client(clients.build().unwrap(), Peer::of);
    let client = Client::new(Place::Server, layer).await;
    assert_eq!(client.unary(Code::NotFound as u8).await, Code::NotFound);
    assert_eq!(client.drain(Code::NotFound as u8).await, Code::NotFound);
    assert_eq!(client.unary(0).await, Code::ResourceExhausted);
}

#[tokio::test]
async fn a_response_without_a_status_is_judged_as_a_client_would() {
    for (http_status, failed) in [(200, 1), (401, 0), (404, 0), (502, 1)] {
        let guard = db().build().unwrap();
        let proxy = service_fn(async |_: http::Request<()>| {
            http::Response::builder()
                .status(http_status)
                .body(Body::empty())
        });
        let service = GuardLayer::grpc(guard.clone()).layer(proxy);
        service.oneshot(http::Request::new(())).await.unwrap();
        assert_eq!(guard.snapshot().failed, failed, "{http_status}");
    }
}
