//! A small shop that shows how to use `cache-layer`. Start with [`shop::catalog`].

pub mod shop;
