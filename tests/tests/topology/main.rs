//! Every way of reaching Redis, and of losing it and getting it back.
//!
//! Each store has a link and a local tier of its own, so two stores stand for two processes.

mod access;
mod certificates;
mod cluster;
mod messages;
mod permissions;
mod recovery;
mod rotation;
mod runs;
mod sentinel;
mod services;
mod settling;
mod sharing;
mod support;
mod tls;
mod warnings;
