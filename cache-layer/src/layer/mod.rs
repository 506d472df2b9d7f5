//! The tower layers, and the types that their services are made of.

#[cfg(feature = "http")]
mod body;
pub mod guard;
#[cfg(any(feature = "axum", feature = "grpc"))]
mod peer;
#[cfg(feature = "http")]
mod refusal;
#[cfg(feature = "http")]
mod status;

#[cfg(feature = "http")]
pub use self::body::GuardBody;
#[cfg(any(feature = "axum", feature = "grpc"))]
pub use self::peer::Peer;

/// Any error, as in tower.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
