//! `Guard` by itself and as a layer.

mod breaker;
mod clients;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "http")]
mod http;
mod limits;
mod nesting;
mod service;
mod settings;
mod support;
