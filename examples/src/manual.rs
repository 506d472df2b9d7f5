//! Has the tests compile and run the Rust in the README and the docs.

#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/audit.md")]
struct Audit;

#[doc = include_str!("../../docs/admin.md")]
struct Admin;

#[doc = include_str!("../../docs/batches.md")]
struct Batches;

#[doc = include_str!("../../docs/composition.md")]
struct Composition;

#[doc = include_str!("../../docs/freshness.md")]
struct Freshness;

#[doc = include_str!("../../docs/guard.md")]
struct Guard;

#[doc = include_str!("../../docs/http.md")]
struct Http;

#[doc = include_str!("../../docs/invalidation.md")]
struct Invalidation;

#[doc = include_str!("../../docs/layers.md")]
struct Layers;

#[doc = include_str!("../../docs/macro.md")]
struct Macro;

#[doc = include_str!("../../docs/missing-keys.md")]
struct MissingKeys;

#[doc = include_str!("../../docs/operating.md")]
struct Operating;

#[doc = include_str!("../../docs/outbox.md")]
struct Outbox;

#[doc = include_str!("../../docs/protections.md")]
struct Protections;

#[doc = include_str!("../../docs/redis.md")]
struct Redis;

#[doc = include_str!("../../docs/settings.md")]
struct Settings;

#[doc = include_str!("../../docs/values.md")]
struct Values;

#[doc = include_str!("../../docs/walkthrough.md")]
struct Walkthrough;

#[doc = include_str!("../../docs/warm-up.md")]
struct WarmUp;
