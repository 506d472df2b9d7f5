//! The shop: a small service that uses every protection of `cache-layer`.
