//! A user's crate of edition 2024, which denies warnings and asks for pedantic lints.
#![cfg(test)]

use cache_layer as library;

#[path = "../../shapes/mod.rs"]
mod shapes;
