//! What a release promises to every later one. Add to these tests; do not change what is here.

mod api;
mod api_2;
mod api_guard;
mod api_layers;
mod api_traits;
mod fleet;
mod format;
mod format_2;
mod outbox;
mod response_options;
mod responses;
mod runs;
mod values;
