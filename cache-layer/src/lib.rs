//! Keeps a database standing when its cache stops covering it.

mod guard;

pub use guard::{
    Breaker, BreakerState, Guard, GuardBuilder, GuardSnapshot, InvalidGuard, Rate, Refusals,
    RejectCause, Rejected,
};
