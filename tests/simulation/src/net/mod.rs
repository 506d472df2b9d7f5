//! The network between one process and Redis.
//!
//! Time passes in ticks of a millisecond, which is the resolution of tokio's timers. In each tick
//! and direction, the connections that have something to send share the bandwidth equally.

mod pipe;
mod socket;

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::{Instant, sleep};

use self::pipe::{Pipe, wake};
pub use self::socket::Socket;
use crate::executor::{Group, Repair};

const TICK: Duration = Duration::from_millis(1);

/// The window is larger where the latency needs that to fill the bandwidth.
const MIN_WINDOW: usize = 256 << 10;

const TO_REDIS: usize = 0;
const TO_PROCESS: usize = 1;

/// The speed of a link.
#[derive(Clone, Copy, Debug)]
pub struct Network {
    /// One way, in whole milliseconds.
    pub latency: Duration,
    /// In each direction.
    pub megabits_per_second: u32,
}

impl Network {
    /// 1 ms each way, at 1 Gbit/s.
    pub const LAN: Self = Self::new(1, 1000);

    /// Takes the one-way latency in milliseconds.
    pub const fn new(latency_millis: u64, megabits_per_second: u32) -> Self {
        Self {
            latency: Duration::from_millis(latency_millis),
            megabits_per_second,
        }
    }

    /// The bandwidth.
    pub fn bytes_per_second(self) -> usize {
        self.megabits_per_second as usize * 125_000
    }

    fn bytes_per_tick(self) -> usize {
        self.bytes_per_second() / 1000
    }

    fn window(self) -> usize {
        MIN_WINDOW.max(self.bytes_per_tick() * (self.latency.as_millis() as usize + 1))
    }
}

/// A fault of a link that lasts until it is repaired. Any number may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impairment {
    /// Connections are reset, and new ones refused.
    Cut,
    /// Nothing moves, and nothing is lost.
    Stall,
    /// Commands run, but nothing comes back.
    StallReplies,
    /// Nothing comes back on connections that have subscribed.
    StallMessages,
    /// Published messages vanish with no sign, as they can between the nodes of a cluster.
    LoseMessages,
    /// Adds to the latency.
    Delay(Duration),
}

/// What a link has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traffic {
    /// Connections opened.
    pub connections: u64,
    /// Bytes from the process.
    pub sent: usize,
    /// Bytes to the process.
    pub received: usize,
}

#[derive(Default)]
struct Connection {
    pipes: [Pipe; 2],
    is_subscriber: bool,
    is_reset: bool,
    is_half_open: bool,
    has_lost_an_end: bool,
}

impl Connection {
    fn is_stalled(&self, direction: usize, impairments: &[Impairment]) -> bool {
        self.is_half_open
            || impairments.iter().any(|impairment| match impairment {
                Impairment::Stall => true,
                Impairment::StallReplies => direction == TO_PROCESS,
                Impairment::StallMessages => direction == TO_PROCESS && self.is_subscriber,
                _ => false,
            })
    }
}

struct State {
    network: Network,
    connections: Slab<Connection>,
    impairments: Vec<Impairment>,
    traffic: Traffic,
    tick: Instant,
    /// The bytes that each direction can still send in this tick.
    budgets: [usize; 2],
    saturated: Vec<Range<Instant>>,
    /// Of the task that moves the bytes.
    driver: Option<Waker>,
}

impl State {
    fn latency(&self) -> Duration {
        let delays = self.impairments.iter().map(|impairment| match impairment {
            Impairment::Delay(delay) => *delay,
            _ => Duration::ZERO,
        });
        self.network.latency + delays.sum()
    }

    /// Moves what can move, and tells when to do so again.
    fn advance(&mut self, now: Instant) -> Option<Instant> {
        if now > self.tick {
            (self.tick, self.budgets) = (now, [self.network.bytes_per_tick(); 2]);
        }
        let next = [TO_REDIS, TO_PROCESS].map(|direction| self.carry(direction, now));
        next.into_iter().flatten().min()
    }

    fn carry(&mut self, direction: usize, now: Instant) -> Option<Instant> {
        let (window, arrival) = (self.network.window(), now + self.latency());
        let is_moving = |it: &Connection| !it.is_stalled(direction, &self.impairments);
        let mut demands: Vec<_> = (self.connections.iter())
            .map(|(id, connection)| (connection.pipes[direction].sendable(window), id))
            .filter(|&(wanted, id)| wanted > 0 && is_moving(&self.connections[id]))
            .collect();
        // The smallest demands come first, so that what they leave goes to the others.
        demands.sort_unstable();

        let mut is_saturated = false;
        for (served, &(wanted, id)) in demands.iter().enumerate() {
            let len = wanted.min(self.budgets[direction] / (demands.len() - served));
            self.connections[id].pipes[direction].send(len, arrival);
            self.budgets[direction] -= len;
            match direction {
                TO_REDIS => self.traffic.sent += len,
                _ => self.traffic.received += len,
            }
            is_saturated |= len < wanted;
        }
        let next = (self.connections.iter_mut())
            .filter(|(_, connection)| is_moving(connection))
            .filter_map(|(_, connection)| connection.pipes[direction].deliver(now))
            .min();
        if !is_saturated {
            return next;
        }
        match self.saturated.last_mut() {
            Some(last) if last.end >= now => last.end = now + TICK,
            _ => self.saturated.push(now..now + TICK),
        }
        Some(now + TICK)
    }
}

/// All connections of one process.
#[derive(Clone)]
pub struct Link(Arc<Mutex<State>>);

impl Link {
    pub(crate) fn start(network: Network, tasks: &Group) -> Self {
        let state = State {
            network,
            connections: Slab::new(),
            impairments: Vec::new(),
            traffic: Traffic::default(),
            tick: Instant::now(),
            budgets: [network.bytes_per_tick(); 2],
            saturated: Vec::new(),
            driver: None,
        };
        let link = Self(Arc::new(Mutex::new(state)));
        tasks.spawn(link.clone().drive());
        link
    }

    async fn drive(self) {
        let mut timer = pin!(sleep(Duration::ZERO));
        poll_fn(|cx| {
            let mut state = self.0.lock();
            state.driver.get_or_insert_with(|| cx.waker().clone());
            while let Some(next) = state.advance(Instant::now()) {
                if timer.deadline() != next {
                    timer.as_mut().reset(next);
                }
                if timer.as_mut().poll(cx).is_pending() {
                    break;
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Takes a round trip, and gives the process's end and Redis's.
    pub(crate) async fn connect(&self) -> io::Result<(Socket, Socket)> {
        let round_trip = 2 * self.0.lock().latency();
        sleep(round_trip).await;
        let mut state = self.0.lock();
        if state.impairments.contains(&Impairment::Cut) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        state.traffic.connections += 1;
        let id = state.connections.insert(Connection::default());
        Ok(Socket::pair(self, id))
    }

    /// Causes a fault, which lasts until the result is dropped.
    pub fn impair(&self, impairment: Impairment) -> Repair {
        self.0.lock().impairments.push(impairment);
        if impairment == Impairment::Cut {
            self.reset();
        }
        let link = self.clone();
        Repair::new(move || {
            let State {
                impairments,
                driver,
                ..
            } = &mut *link.0.lock();
            if let Some(at) = impairments.iter().position(|other| *other == impairment) {
                impairments.remove(at);
            }
            wake(driver);
        })
    }

    /// Breaks the present connections, and tells both ends.
    pub fn reset(&self) {
        for (_, connection) in &mut self.0.lock().connections {
            connection.is_reset = true;
            connection.pipes.iter_mut().for_each(Pipe::reset);
        }
    }

    /// Silences the present connections for good, and tells neither end. New ones work.
    pub fn leave_half_open(&self) {
        for (_, connection) in &mut self.0.lock().connections {
            connection.is_half_open = true;
        }
    }

    /// What it has carried so far.
    pub fn traffic(&self) -> Traffic {
        self.0.lock().traffic
    }

    pub(crate) fn loses_messages(&self) -> bool {
        (self.0.lock().impairments).contains(&Impairment::LoseMessages)
    }

    /// The times when bytes were waiting for bandwidth.
    pub(crate) fn saturated(&self) -> Vec<Range<Instant>> {
        self.0.lock().saturated.clone()
    }
}

opaque_debug!(Link);
