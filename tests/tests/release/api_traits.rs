//! The traits that the public types implement, auto traits included. It passes by compiling.

use std::fmt::{Debug, Display};
use std::hash::Hash;

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use cache_layer::layer::BoxError;
use cache_layer::layer::cache::{self, CacheBody, CacheService};
use cache_layer::layer::guard::{self, AnyError, Everyone, GuardBody, GuardService, PerClient};
use cache_layer::observe::{
    CacheSnapshot, Counts, Diagnosis, Finding, GuardSnapshot, Held, HotKey, Inspection, Lease,
    LinkSnapshot, LinkState, LoadedKey, Refusals, Trouble,
};
use cache_layer::{
    BlocklistFull, Breaker, BreakerState, Cache, CacheLayer, Clients, ClientsBuilder, Error,
    ErrorKind, Filter, FilterStatus, Guard, GuardBuilder, GuardLayer, Invalidation, Key, Peer,
    Policy, Rate, RejectCause, Rejected, Secret, Snapshot, Source, Status, Store, StoreBuilder,
    Switch, Tls, WarmUp, WarmUpHandle, WarmUpProgress, WarmUpState,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

macro_rules! implements {
    ($([$($bounds:tt)+] $($type:ty),+;)+) => {$(
        const _: () = {
            const fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

trait Shared: Send + Sync + Unpin + Debug + 'static {}

impl<T: Send + Sync + Unpin + Debug + 'static> Shared for T {}

type KeyOf = fn(&u8) -> Option<u8>;

implements! {
    [Shared + Default] Invalidation, WarmUp;
    [Shared + Clone] Store, StoreBuilder, Cache<u64, String>, WarmUpHandle;
    [Shared + Clone] Guard, GuardBuilder, Clients<String>, ClientsBuilder<u64>;
    [Shared + Clone + Default] Tls, Breaker;
    [Shared + Clone + std::error::Error] Error, Rejected, BlocklistFull;
    [Shared + Key] Secret;
    [Shared + Copy + Eq] Policy, Rate, Status, WarmUpProgress, WarmUpState, Counts, Refusals, Held;
    [Shared + Copy + Eq + Hash] ErrorKind, Source, RejectCause, BreakerState, Peer;
    [Shared + Copy + Eq + Hash] Switch, LinkState, Trouble;
    [Shared + Copy + PartialEq] Filter, FilterStatus;
    [Shared + Clone + Eq] Diagnosis, Finding, Inspection, Lease, LinkSnapshot, HotKey, LoadedKey;
    [Shared + Clone + PartialEq] Breaker, Snapshot, CacheSnapshot, GuardSnapshot;

    [Default] Switch, Counts, Refusals, Diagnosis, WarmUpProgress, WarmUpState;
    [Display] RejectCause, Diagnosis, Finding, Trouble;
    [Serialize] FilterStatus, WarmUpProgress, WarmUpState;
    [Serialize + DeserializeOwned] Policy, Filter, Switch, GuardSnapshot, BreakerState, Refusals;
    [Serialize + DeserializeOwned] Snapshot, CacheSnapshot, Counts, HotKey, LoadedKey;
    [Serialize + DeserializeOwned] LinkSnapshot, LinkState, Diagnosis, Finding, Trouble;
    [Serialize + DeserializeOwned] Inspection, Held, Lease;
    [IntoResponse + Into<tonic::Status> + Into<std::io::Error> + Into<BoxError>] Rejected;

    [Shared + Copy] AnyError, Everyone;
    [Shared + Clone] GuardLayer, GuardLayer<guard::Plain<AnyError, PerClient<KeyOf, u8>>>;
    [Shared + Clone] GuardLayer<guard::Http>, GuardLayer<guard::Grpc>;
    [Shared + Clone] GuardService<()>, GuardService<(), guard::Http>, GuardService<(), guard::Grpc>;
    [Shared + Clone] CacheLayer<cache::Plain<u8, u8, KeyOf>>, CacheService<(), cache::Plain<u8, u8, KeyOf>>;
    [Shared + Clone] CacheLayer<cache::Http>, CacheService<(), cache::Http>;
    [Shared + Clone] CacheLayer<cache::Grpc>, CacheService<(), cache::Grpc>;
    [http_body::Body<Data = Bytes, Error = BoxError> + Send + Unpin + Debug + Default] CacheBody, GuardBody<Body>;
    [Future<Output = Result<u8, u8>> + Send + Unpin + Debug] cache::ResponseFuture<u8, u8>;
}
