//! Cases that need bandwidth, latency or a long time. They assert counts and simulated time.

mod audit;
mod bursts;
mod closed_connections;
mod composition;
mod confirmed_ahead;
mod early_claims;
mod filter;
mod fleet_switch;
mod flow_control;
mod lost_claims;
mod reaching;
mod roll_call;
mod shop;
mod short_lives;
mod thousand;
mod unconfirmed;
