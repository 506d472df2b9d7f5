//! Runs jobs on the link's thread as a [`Flow`] allows, and keeps their timeouts.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use slab::Slab;
use tokio::sync::{mpsc, oneshot};

use super::command::{Command, Reply, Script};
use super::session::{Lane, Session};
use super::{Client, Fault};
use crate::clock::Time;
use crate::protocol::flow::{Expiry, Flow, Limits, Sent, Ticket, Volume};
use crate::protocol::polling::Polling;

/// Entries of up to this many bytes go by [`Lane::Small`].
pub(super) const MAX_SMALL: usize = 16 << 10;

/// About what a command takes besides its value.
pub(super) const COMMAND_BYTES: usize = 256;

/// Whether a job is worth doing once its caller has gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// It only gets its caller an answer.
    Question,
    /// It changes what others see. These are sent in order.
    Change,
}

/// `I` is what a job needs, and `O` what it gives.
#[derive(Debug)]
pub(super) struct Queue<I, O> {
    client: Arc<Client>,
    jobs: mpsc::UnboundedSender<(Job<I, O>, Ticket)>,
}

type Answer<O> = oneshot::Sender<Result<O, Fault>>;
type Job<I, O> = (I, Answer<O>);

impl<I: Send + 'static, O: Send + 'static> Queue<I, O> {
    /// `run` is given up to `combined` jobs, and gives an output for each.
    pub(super) fn start<F>(
        client: &Arc<Client>,
        (lane, kind): (Lane, Kind),
        combined: usize,
        run: impl Fn(Arc<Session>, Vec<I>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<O>, Fault>> + Send + 'static,
    {
        // A burst of small commands takes this process longer to begin than Redis to answer.
        let (bytes, burst) = match lane {
            Lane::Control => (1 << 20, None),
            Lane::Small => (2 << 20, Some(12)),
            Lane::Large => (4 << 20, Some(2)),
        };
        let limits = Limits {
            window: Volume { jobs: 1024, bytes },
            combined,
            burst,
            is_ordered: kind == Kind::Change,
        };
        let sender = Sender {
            client: client.clone(),
            lane,
            kind,
            flow: Flow::new(limits, client.settings.timeout),
            in_flight: Slab::new(),
            polling: Polling::new(),
            expiry: Time::NEVER,
        };
        let (jobs, arrivals) = mpsc::unbounded_channel();
        client.spawn(sender.run(arrivals, run));
        let client = client.clone();
        Self { client, jobs }
    }

    /// Queues a job that moves about `bytes`, for a call that began at `began_at`.
    ///
    /// A job that has been sent runs to its end, even if its caller has timed out or gone.
    pub(super) fn push(
        &self,
        input: I,
        bytes: usize,
        began_at: Time,
    ) -> impl Future<Output = Result<O, Fault>> + use<I, O> {
        let (answer, output) = oneshot::channel();
        if !self.client.is_down() {
            let ticket = Ticket {
                bytes,
                began_at,
                queued_at: self.client.now(),
            };
            drop(self.jobs.send(((input, answer), ticket)));
        }
        output.map(|output| output.unwrap_or(Err(Fault::Down)))
    }
}

/// A queue of jobs that each send commands of their own.
#[derive(Debug)]
pub(super) struct Calls {
    queue: Queue<Call, ()>,
    pub(super) lane: Lane,
}

struct Call(Box<dyn FnOnce(Arc<Session>) -> BoxFuture<'static, ()> + Send>);

impl Calls {
    pub(super) fn start(client: &Arc<Client>, lane: Lane, kind: Kind) -> Self {
        let run = |session: Arc<Session>, calls: Vec<Call>| async move {
            let outputs = vec![(); calls.len()];
            for Call(call) in calls {
                call(session.clone()).await;
            }
            Ok(outputs)
        };
        let queue = Queue::start(client, (lane, kind), 1, run);
        Self { queue, lane }
    }

    /// [`Queue::push`]. An output that nobody waits for is dropped on the link's thread.
    pub(super) fn call<T, F, W>(
        &self,
        bytes: usize,
        began_at: Time,
        work: W,
    ) -> impl Future<Output = Result<T, Fault>> + use<T, F, W>
    where
        W: FnOnce(Arc<Session>) -> F + Send + 'static,
        F: Future<Output = Result<T, Fault>> + Send + 'static,
        T: Send + 'static,
    {
        let (sender, mut output) = oneshot::channel();
        let call = Call(Box::new(|session| {
            (work(session).map(|output| drop(sender.send(output)))).boxed()
        }));
        let ended = self.queue.push(call, bytes, began_at);
        ended.map(move |ended| ended.and(output.try_recv().unwrap_or(Err(Fault::Down))))
    }

    /// [`Calls::call`] for one script.
    pub(super) fn run(
        &self,
        script: &'static Script,
        command: Command,
    ) -> impl Future<Output = Result<Reply, Fault>> + use<> {
        let (lane, now) = (self.lane, self.queue.client.now());
        self.call(command.len(), now, move |session| async move {
            session.run(lane, script, command).await
        })
    }

    /// [`Calls::call`] for one command, whose reply has about `bytes`.
    pub(super) fn send(
        &self,
        command: Command,
        bytes: usize,
    ) -> impl Future<Output = Result<Reply, Fault>> + use<> {
        let (lane, now) = (self.lane, self.queue.client.now());
        self.call(bytes, now, move |session| async move {
            session.send(lane, &command).await
        })
    }
}

/// The link's end of a [`Queue`].
struct Sender<I, O> {
    client: Arc<Client>,
    lane: Lane,
    kind: Kind,
    flow: Flow<Job<I, O>>,
    in_flight: Slab<Batch<O>>,
    polling: Polling,
    /// No job's wait ends before this.
    expiry: Time,
}

struct Batch<O> {
    sent: Sent,
    /// With when each job was queued. `None` once its caller has timed out.
    answers: Vec<Option<(Answer<O>, Time)>>,
}

impl<I, O> Sender<I, O> {
    async fn run<F: Future<Output = Result<Vec<O>, Fault>>>(
        mut self,
        mut arrivals: mpsc::UnboundedReceiver<(Job<I, O>, Ticket)>,
        run: impl Fn(Arc<Session>, Vec<I>) -> F,
    ) {
        let (client, timeout) = (self.client.clone(), self.client.settings.timeout);
        let mut running = FuturesUnordered::new();
        let (mut timer, mut timer_at) = (pin!(client.sleep(timeout)), Time::NEVER);
        loop {
            // Callers can keep this fed, so it takes only those that are there already.
            for _ in 0..arrivals.len() {
                arrivals
                    .try_recv()
                    .into_iter()
                    .for_each(|it| self.admit(it));
            }
            if !self.flow.is_empty() {
                // A backlog may be older than a timeout, but Redis has been answering until now.
                match client.await_session().await {
                    Ok(session) => {
                        while let Some((key, inputs)) = self.next_batch() {
                            let batch = run(session.clone(), inputs);
                            running.push(batch.map(move |outputs| (key, outputs)));
                        }
                    }
                    Err(fault) => while self.give_up_oldest(fault.clone()) {},
                }
            }
            // The timer is only ever moved earlier, so a busy queue seldom touches it.
            let gathers_until = self.flow.gathers_until();
            let due = self.expiry.min(gathers_until.unwrap_or(Time::NEVER));
            if due < timer_at {
                timer.set(client.sleep(due.since(client.now())));
                timer_at = due;
            }
            tokio::select! {
                biased;
                Some((key, outputs)) = running.next() => self.answer(key, outputs),
                () = &mut timer, if timer_at != Time::NEVER => {
                    timer_at = Time::NEVER;
                    if self.expiry <= client.now() {
                        // If this thread was held up, bytes may be waiting in the socket.
                        tokio::task::yield_now().await;
                        self.expiry = self.expire();
                    }
                }
                // While jobs gather, one more is no reason to wake this thread.
                arrival = arrivals.recv(), if gathers_until.is_none() => match arrival {
                    Some(arrival) => self.admit(arrival),
                    None => return,
                },
                // The runtime looks at its sockets before this task goes on.
                () = tokio::task::yield_now(), if self.polls() => {}
            }
        }
    }

    fn admit(&mut self, (job, ticket): (Job<I, O>, Ticket)) {
        self.expiry = (self.expiry).min(ticket.queued_at + self.client.settings.timeout);
        if let Err((_, answer)) = self.flow.push(job, ticket) {
            self.client.count(&Fault::Busy);
            drop(answer.send(Err(Fault::Busy)));
        }
        (self.polling).on_job(self.flow.jobs(), ticket.queued_at, self.client.now());
    }

    /// Not in the simulation, whose time stands still while a task polls.
    fn polls(&self) -> bool {
        self.kind == Kind::Question
            && !self.client.env().is_simulated()
            && self.polling.is_on(self.client.now())
    }

    fn next_batch(&mut self) -> Option<(usize, Vec<I>)> {
        loop {
            let (jobs, sent) = self.flow.poll_batch(self.client.now())?;
            let (inputs, answers): (Vec<_>, _) = (jobs.into_iter())
                .filter(|((_, answer), _)| self.kind == Kind::Change || !answer.is_closed())
                .map(|((input, answer), ticket)| (input, Some((answer, ticket.queued_at))))
                .unzip();
            if !inputs.is_empty() {
                return Some((self.in_flight.insert(Batch { sent, answers }), inputs));
            }
            self.flow.on_ended(sent);
        }
    }

    fn answer(&mut self, key: usize, outputs: Result<Vec<O>, Fault>) {
        let Batch { sent, answers } = self.in_flight.remove(key);
        let now = self.client.now();
        match outputs {
            Ok(_) => self.flow.on_answered(sent, now),
            Err(_) => self.flow.on_ended(sent),
        }
        self.polling.on_answer(self.flow.jobs(), now);
        let mut outputs = outputs.map(Vec::into_iter);
        for answer in answers {
            let output = match &mut outputs {
                Ok(outputs) => outputs.next().ok_or(Fault::Malformed),
                Err(fault) => Err(fault.clone()),
            };
            if let Some((answer, _)) = answer {
                drop(answer.send(output));
            }
        }
    }

    /// Ends the waits that have lasted too long, and says when the next one could have.
    fn expire(&mut self) -> Time {
        let (now, timeout) = (self.client.now(), self.client.settings.timeout);
        let session = self.client.session().and_then(Result::ok);
        let silent_since = session.and_then(|it| it.check_silence(self.lane, timeout, now));
        let silent_since = silent_since.unwrap_or(now);

        let mut next = Time::NEVER;
        for answer in (self.in_flight.iter_mut()).flat_map(|(_, batch)| &mut batch.answers) {
            let due = |queued_at: &Time| silent_since.max(*queued_at) + timeout;
            match answer.take_if(|(_, queued_at)| due(queued_at) <= now) {
                Some((answer, _)) => {
                    self.client.count(&Fault::Timeout);
                    drop(answer.send(Err(Fault::Timeout)));
                }
                None => next = answer.iter().map(|(_, at)| due(at)).fold(next, Time::min),
            }
        }
        while let Some((due, why)) = self.flow.next_expiry(silent_since) {
            if now < due {
                return next.min(due);
            }
            let fault = match why {
                Expiry::Silence => Fault::Timeout,
                Expiry::Overload => Fault::Busy,
            };
            self.client.count(&fault);
            self.give_up_oldest(fault);
        }
        next
    }

    /// Says whether a job was waiting.
    fn give_up_oldest(&mut self, fault: Fault) -> bool {
        let oldest = self.flow.pop();
        oldest.map(|(_, answer)| answer.send(Err(fault))).is_some()
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Call")
    }
}
