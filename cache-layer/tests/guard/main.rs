//! `Guard` by itself and as a layer.

mod breaker;
mod clients;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "axum")]
mod http;
mod limits;
mod nesting;
mod service;
mod settings;
mod support;
