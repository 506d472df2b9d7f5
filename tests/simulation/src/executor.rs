//! Runs every task of a simulation, in an order that only the seed decides.
//!
//! Tokio supplies the timers and the paused clock. Its scheduler is not used for the tasks, because
//! it cannot freeze a group of them, and because it follows the order of wake-ups, which some of
//! tokio's own channels choose at random.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::oneshot;

/// A slot is used again, and the serial number keeps an old waker from waking its next task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TaskId {
    serial: u64,
    slot: usize,
}

/// Gives a task's output. Dropping it leaves the task running.
#[derive(Debug)]
pub struct Task<T>(oneshot::Receiver<T>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let output = Pin::new(&mut self.0).poll(cx);
        output.map(|output| output.expect("the task's process was killed"))
    }
}

#[derive(Default)]
struct ReadyQueue {
    tasks: Mutex<Vec<TaskId>>,
    executor: AtomicWaker,
}

impl ReadyQueue {
    fn push(&self, task: TaskId) {
        let mut tasks = self.tasks.lock();
        tasks.push(task);
        if tasks.len() == 1 {
            self.executor.wake();
        }
    }
}

struct TaskWaker(TaskId, Arc<ReadyQueue>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.1.push(self.0);
    }
}

struct Entry {
    id: TaskId,
    group: usize,
    /// Taken out while it is polled, so that it can spawn.
    work: Option<(BoxFuture<'static, ()>, Waker)>,
}

#[derive(Default)]
struct GroupState {
    freezes: u32,
    is_killed: bool,
    /// Woken while frozen.
    held: Vec<TaskId>,
}

#[derive(Default)]
struct State {
    tasks: Slab<Entry>,
    groups: Vec<GroupState>,
    spawned: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Executor {
    state: Arc<Mutex<State>>,
    ready: Arc<ReadyQueue>,
}

impl Executor {
    pub(crate) fn group(&self) -> Group {
        let groups = &mut self.state.lock().groups;
        groups.push(GroupState::default());
        Group {
            executor: self.clone(),
            index: groups.len() - 1,
        }
    }

    /// Polls the ready tasks in rounds, each in a random order.
    pub(crate) async fn run(&self, mut rng: Rng) -> Infallible {
        let mut round = Vec::new();
        // Tokio's budget would count all tasks as one, and make them yield to each other in vain.
        tokio::task::unconstrained(poll_fn(|cx| {
            loop {
                mem::swap(&mut round, &mut *self.ready.tasks.lock());
                if round.is_empty() {
                    // Every waker is on this thread, so none can have fired since the swap.
                    self.ready.executor.register(cx.waker());
                    return Poll::Pending;
                }
                round.sort_unstable();
                round.dedup();
                rng.shuffle(&mut round);
                round.drain(..).for_each(|task| self.poll(task));
            }
        }))
        .await
    }

    fn poll(&self, task: TaskId) {
        let (mut work, is_killed) = {
            let State { tasks, groups, .. } = &mut *self.state.lock();
            let Some(entry) = tasks.get_mut(task.slot).filter(|entry| entry.id == task) else {
                return;
            };
            let group = &mut groups[entry.group];
            if group.freezes > 0 && !group.is_killed {
                return group.held.push(task);
            }
            (entry.work.take(), group.is_killed)
        };
        let is_pending = !is_killed
            && work.as_mut().is_some_and(|(future, waker)| {
                let mut cx = Context::from_waker(waker);
                future.as_mut().poll(&mut cx).is_pending()
            });
        // The lock is released before a finished future is dropped, since that may spawn.
        let mut state = self.state.lock();
        match is_pending {
            true => state.tasks[task.slot].work = work,
            false => drop(state.tasks.remove(task.slot)),
        }
    }

    /// Drops every task, and those that their destructors spawn.
    pub(crate) fn clear(&self) {
        loop {
            let tasks = mem::take(&mut self.state.lock().tasks);
            if tasks.is_empty() {
                return;
            }
        }
    }
}

/// The tasks of one process, which freeze and die together.
#[derive(Clone)]
pub(crate) struct Group {
    executor: Executor,
    index: usize,
}

impl Group {
    pub(crate) fn spawn_boxed(&self, future: BoxFuture<'static, ()>) {
        let Executor { state, ready } = &self.executor;
        let mut state = state.lock();
        state.spawned += 1;
        let task = TaskId {
            serial: state.spawned,
            slot: state.tasks.vacant_key(),
        };
        state.tasks.insert(Entry {
            id: task,
            group: self.index,
            work: Some((future, Arc::new(TaskWaker(task, ready.clone())).into())),
        });
        ready.push(task);
    }

    pub(crate) fn spawn<F>(&self, future: F) -> Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.spawn_boxed(Box::pin(future.map(|output| drop(sender.send(output)))));
        Task(receiver)
    }

    /// No task is polled until the result is dropped.
    pub(crate) fn freeze(&self) -> Repair {
        self.executor.state.lock().groups[self.index].freezes += 1;
        let Self { executor, index } = self.clone();
        Repair::new(move || {
            let group = &mut executor.state.lock().groups[index];
            group.freezes -= 1;
            for task in group.held.drain(..) {
                executor.ready.push(task);
            }
        })
    }

    /// Drops each task in place of its next poll, which is at once.
    pub(crate) fn kill(&self) {
        let mut state = self.executor.state.lock();
        state.groups[self.index].is_killed = true;
        for (_, entry) in &state.tasks {
            if entry.group == self.index {
                self.executor.ready.push(entry.id);
            }
        }
    }
}

/// Ends a fault when it is dropped.
#[must_use = "the fault ends when this is dropped"]
pub struct Repair(Option<Box<dyn FnOnce() + Send>>);

impl Repair {
    pub(crate) fn new(repair: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(repair)))
    }
}

impl Drop for Repair {
    fn drop(&mut self) {
        if let Some(repair) = self.0.take() {
            repair();
        }
    }
}

opaque_debug!(Repair);
