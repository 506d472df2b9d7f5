//! Keeps a database standing when its cache stops covering it.

mod guard;
pub mod layer;

pub use guard::{
    BlocklistFull, Breaker, BreakerState, Clients, ClientsBuilder, Guard, GuardBuilder,
    GuardSnapshot, InvalidGuard, Rate, Refusals, RejectCause, Rejected,
};
#[cfg(any(feature = "axum", feature = "grpc"))]
pub use layer::Peer;
pub use layer::guard::GuardLayer;
