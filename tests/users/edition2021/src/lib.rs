//! A user's crate of edition 2021, whose manifest gives the library another name.
#![cfg(test)]

use caching as library;

// Included, so that rustfmt sees these files under one edition only.
mod shapes {
    include!("../../shapes/mod.rs");
}
