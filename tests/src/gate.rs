//! A stand-in for the origin, which counts loads and holds them on request.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::within;

/// A point that every load passes. Loads are numbered from 1 in order of arrival.
///
/// ```
/// use cache_layer_tests::Gate;
///
/// static ORIGIN: Gate = Gate::closed();
///
/// # #[tokio::main] async fn main() {
/// let load = tokio::spawn(ORIGIN.pass());
/// ORIGIN.reached(1).await; // the load has begun, and is held
/// ORIGIN.open();
/// assert_eq!(load.await.unwrap(), 1);
/// assert_eq!(ORIGIN.count(), 1);
/// # }
/// ```
#[derive(Debug)]
pub struct Gate {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Debug)]
struct State {
    /// Loads with a greater number are held, unless they are in `released`.
    open_through: usize,
    released: BTreeSet<usize>,
    count: usize,
    active: usize,
    peak: usize,
}

impl Gate {
    /// An open gate, which only counts.
    pub const fn new() -> Self {
        Self::open_through(usize::MAX)
    }

    /// A gate that holds every load.
    pub const fn closed() -> Self {
        Self::open_through(0)
    }

    const fn open_through(open_through: usize) -> Self {
        Self {
            state: Mutex::new(State {
                open_through,
                released: BTreeSet::new(),
                count: 0,
                active: 0,
                peak: 0,
            }),
            changed: Notify::const_new(),
        }
    }

    /// Counts a load, waits while it is held, and returns its number.
    pub async fn pass(&self) -> usize {
        self.enter().await.number
    }

    /// Passes the gate and then runs `load`, which counts as active until it ends.
    pub async fn run<F: Future>(&self, load: F) -> F::Output {
        let _visit = self.enter().await;
        load.await
    }

    /// Holds the loads that arrive from now on.
    pub fn close(&self) {
        self.update(|state| state.open_through = state.open_through.min(state.count));
    }

    /// Lets the held loads go, and all later ones.
    pub fn open(&self) {
        self.update(|state| state.open_through = usize::MAX);
    }

    /// Lets the load with this number go, whether or not it has arrived.
    pub fn release(&self, number: usize) {
        self.update(|state| state.released.insert(number));
    }

    /// Waits until `count` loads have begun.
    #[track_caller]
    pub fn reached(&self, count: usize) -> impl Future<Output = ()> {
        within(
            "a load to reach the gate",
            self.wait_for(move |state| state.count >= count),
        )
    }

    /// How many loads have begun.
    pub fn count(&self) -> usize {
        self.state.lock().count
    }

    /// How many loads have begun, and neither ended nor been dropped.
    pub fn active(&self) -> usize {
        self.state.lock().active
    }

    /// The most loads that were ever active at once.
    pub fn peak(&self) -> usize {
        self.state.lock().peak
    }

    async fn enter(&self) -> Visit<'_> {
        let number = self.update(|state| {
            state.count += 1;
            state.active += 1;
            state.peak = state.peak.max(state.active);
            state.count
        });
        let visit = Visit { gate: self, number };
        self.wait_for(|state| number <= state.open_through || state.released.contains(&number))
            .await;
        visit
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let output = change(&mut self.state.lock());
        self.changed.notify_waiters();
        output
    }

    async fn wait_for(&self, condition: impl Fn(&State) -> bool) {
        loop {
            // Made before the check, so that a change right after it is not missed.
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self::new()
    }
}

struct Visit<'a> {
    gate: &'a Gate,
    number: usize,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.gate.state.lock().active -= 1;
    }
}
