//! What a release promises to every later one. Add to these tests; do not change what is here.

mod format;
mod responses;
