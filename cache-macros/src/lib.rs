//! The `#[cached]` attribute. Use it through the `cache-layer` crate.
