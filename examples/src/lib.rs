//! A small shop that shows how to use `cache-layer`. Start with [`shop::catalog`].

#[cfg(doctest)]
mod manual;
pub mod shop;
