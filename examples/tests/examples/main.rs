//! The shop and the drill, run as their users run them.

mod drill;
mod shop;
