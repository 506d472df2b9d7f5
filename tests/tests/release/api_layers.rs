//! A program that uses the whole public API of the layers. It passes by compiling.

#![allow(dead_code, reason = "nothing here needs to run")]

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderName, Request, Response, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use cache_layer::layer::BoxError;
use cache_layer::layer::cache::{self, CacheBody, CacheService};
use cache_layer::layer::guard::{self, AnyError, GuardBody, GuardService};
use cache_layer::{
    Cache, CacheLayer, Clients, Error, Guard, GuardLayer, Peer, Policy, Rejected, Store,
};
use tonic::Code;
use tonic::server::NamedService;
use tonic::transport::{Channel, Server};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service};

use crate::api::{send, spawnable};

const TIME: Duration = Duration::from_secs(1);

type Numbers = BoxCloneSyncService<u8, u8, io::Error>;
type Web = BoxCloneSyncService<Request<Body>, Response<Body>, io::Error>;

/// Has the shape of a service that tonic generates.
#[derive(Clone)]
struct Catalog;

impl NamedService for Catalog {
    const NAME: &'static str = "shop.Catalog";
}

impl Service<Request<tonic::body::Body>> for Catalog {
    type Response = Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = std::future::Pending<Result<Self::Response, Infallible>>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, _: Request<tonic::body::Body>) -> Self::Future {
        std::future::pending()
    }
}

/// The settings that every kind of `CacheLayer` has.
fn timed<P: Clone>(layer: CacheLayer<P>, guard: Guard) -> CacheLayer<P> {
    layer
        .policy(Policy::new(TIME))
        .ttl(TIME)
        .jitter(TIME)
        .stale_if_error(TIME)
        .stale_while_revalidate(TIME)
        .guard(guard)
        .store(Store::current())
}

/// The settings that HTTP and gRPC share.
fn shared<S: Clone>(layer: CacheLayer<cache::Http<S>>) -> CacheLayer<cache::Http<S>> {
    layer
        .partition(|request| request.extensions.get::<u64>().copied())
        .credential(HeaderName::from_static("x-user"))
        .tags(|request| [request.uri.path().to_owned()])
        .fallback(|rejected: &Rejected| rejected.clone().into_response())
        .max_body_size(9_usize)
        .capacity(9_usize)
        .max_bytes(9_usize)
        .version(9_u32)
}

async fn cache_any(inner: Numbers, cache: Cache<u8, u8>, guard: Guard) {
    let layer = timed(CacheLayer::new(cache, |n: &u8| Some(*n)), guard);
    let mut service: CacheService<_, cache::Plain<u8, u8, _, AnyError>> =
        layer.layer(inner.clone());
    let future: cache::ResponseFuture<u8, BoxError> = service.call(1);
    let _: Result<u8, BoxError> = spawnable(future).await;

    let layer = layer.failure(|result: &io::Result<u8>| result.is_err());
    let _: Result<u8, BoxError> = spawnable(layer.layer(inner).call(1)).await;
}

async fn cache_http(inner: Web, guard: Guard) -> Result<Router, Error> {
    let layer: CacheLayer<cache::Http> = shared(timed(CacheLayer::http("pages"), guard))
        .failure(|status: StatusCode| status.is_server_error())
        .buffer_streams(true)
        .obey_no_cache(true);
    let _: io::Result<Response<CacheBody>> =
        spawnable(layer.layer(inner).call(Request::default())).await;
    let () = send(layer.purge("/products/7")).await?;
    let () = send(layer.clear()).await?;
    let route = get(async || ()).layer(layer.clone());
    Ok(Router::new().route("/", route).layer(layer))
}

async fn cache_grpc(channel: Channel, guard: Guard) -> Result<(), Error> {
    let layer: CacheLayer<cache::Grpc> = shared(timed(CacheLayer::grpc(String::new()), guard))
        .method("/shop.Catalog/Get")
        .method_with("/shop.Catalog/List", Policy::new(TIME))
        .failure(|code: Code| code == Code::Internal);
    let _: Result<Response<CacheBody>, tonic::transport::Error> =
        spawnable(layer.layer(channel).call(Request::default())).await;
    let () = send(layer.purge("/shop.Catalog/Get")).await?;
    let () = send(layer.clear()).await?;
    let server = Server::builder()
        .layer(layer.clone())
        .add_service(layer.layer(Catalog));
    drop(spawnable(server.serve(([127, 0, 0, 1], 0).into())));
    Ok(())
}

async fn guard_any(inner: Numbers, guard: Guard, clients: Clients<u8>) {
    let layer: GuardLayer = GuardLayer::new(guard);
    let mut service: GuardService<Numbers> = layer.layer(inner.clone());
    let future: guard::ResponseFuture<Numbers, u8, AnyError> = service.call(1);
    let _: Result<u8, BoxError> = spawnable(future).await;

    let layer = layer
        .failure(|result: &io::Result<u8>| result.is_err())
        .per_client(clients, |n: &u8| Some(*n));
    let _: Result<u8, BoxError> = spawnable(layer.layer(inner).call(1)).await;
}

/// The bounds of a guarded service can be written out.
fn guard_generic<C, K>(service: GuardService<Numbers, guard::Plain<C, K>>) -> impl Service<u8>
where
    C: guard::Classify<u8, io::Error>,
    K: guard::Screen<u8>,
{
    service
}

async fn guard_http(inner: Web, guard: Guard, clients: Clients<Peer>) -> Router {
    let _: Peer = IpAddr::from([127, 0, 0, 1]).into();
    let layer: GuardLayer<guard::Http> = GuardLayer::http(guard)
        .failure(|status: StatusCode| status.is_server_error())
        .fallback(|rejected: &Rejected| rejected.clone().into_response())
        .per_client(clients, Peer::of);
    let future: guard::HttpFuture<Web, Body> = layer.layer(inner).call(Request::default());
    let _: io::Result<Response<GuardBody<Body>>> = spawnable(future).await;
    let route = post(async || ()).layer(layer.clone());
    Router::new().route("/", route).layer(layer)
}

async fn guard_grpc(channel: Channel, guard: Guard, clients: Clients<Peer>) {
    let layer: GuardLayer<guard::Grpc> = GuardLayer::grpc(guard)
        .failure(|code: Code| code == Code::Internal)
        .fallback(|_| tonic::Status::unavailable("").into_http::<tonic::body::Body>())
        .per_client(clients, Peer::of);
    let _: Result<Response<GuardBody<tonic::body::Body>>, tonic::transport::Error> =
        spawnable(layer.layer(channel).call(Request::default())).await;
    let server = Server::builder()
        .layer(layer.clone())
        .add_service(layer.layer(Catalog));
    drop(spawnable(server.serve(([127, 0, 0, 1], 0).into())));
}
