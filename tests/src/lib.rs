//! Servers, processes and faults for the tests of `cache-layer`.
