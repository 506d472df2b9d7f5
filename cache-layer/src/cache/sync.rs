//! The lock of flights. In tests, taking it lets the model checker switch tasks.

#[cfg(not(test))]
pub(super) use parking_lot::Mutex;

#[cfg(test)]
pub(super) use super::model::Mutex;
