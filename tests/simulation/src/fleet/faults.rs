//! Causes faults at random moments. Each runs as a task of its own, so they overlap.

use std::sync::Arc;
use std::time::Duration;

use cache_layer_checker::{Episode, Fault, Span, What, nanos};
use fastrand::Rng;
use tokio::time::sleep;

use super::Fleet;
use super::plan::{CLOCK_STEP, MAX_DELAY, spread};
use crate::{ClientKind, Impairment, Snapshot};

pub(super) const REDIS_FAULTS: &[Fault] = &[
    Fault::Disconnect,
    Fault::Flush,
    Fault::Evict,
    Fault::FreezeMaster,
    Fault::RestartEmpty,
    Fault::LossyFailover,
];

pub(super) const PROCESS_FAULTS: &[Fault] = &[
    Fault::KillProcess,
    Fault::FreezeProcess,
    Fault::CutLink,
    Fault::StallLink,
    Fault::HalfOpenLink,
    Fault::StallReplies,
    Fault::StallMessages,
    Fault::LoseMessages,
    Fault::DelayLink,
];

const MAX_FAULT_MILLIS: u64 = 4000;

/// A heartbeat is sent within a second, and given another.
const HALF_OPEN_TIME: Duration = Duration::from_secs(2);

pub(super) async fn cause_faults(fleet: Arc<Fleet>) {
    let (plan, mut rng) = (&fleet.plan, fleet.world.rng());
    let interval = plan.fault_interval.as_millis() as u64;
    loop {
        sleep(Duration::from_millis(rng.u64(..2 * interval))).await;
        if fleet.is_over() {
            return;
        }
        let fault = plan.faults[rng.usize(..plan.faults.len())];
        let hold = Duration::from_millis(spread(&mut rng, 60, MAX_FAULT_MILLIS));
        if REDIS_FAULTS.contains(&fault) {
            (fleet.world).spawn(break_redis(fleet.clone(), fault, hold, rng.fork()));
            continue;
        }
        let mut places: Vec<_> = (0..usize::from(plan.processes)).collect();
        rng.shuffle(&mut places);
        let count = match rng.u8(..4) {
            0 => rng.usize(1..=places.len()),
            _ => 1,
        };
        for &place in &places[..count] {
            (fleet.world).spawn(break_process(fleet.clone(), fault, hold, place));
        }
    }
}

async fn break_redis(fleet: Arc<Fleet>, fault: Fault, hold: Duration, mut rng: Rng) {
    let (redis, began) = (&fleet.world.redis, fleet.history.now());
    match fault {
        Fault::Disconnect if rng.bool() => redis.kill_clients(ClientKind::PubSub),
        Fault::Disconnect => redis.kill_clients(ClientKind::Normal),
        Fault::Flush => redis.run("FLUSHALL", &[]),
        Fault::Evict => {
            let one_in = spread(&mut rng, 2, 50);
            let keys = redis.keys("").into_iter();
            (keys.filter(|_| rng.u64(..one_in) == 0)).for_each(|key| redis.evict(&key));
        }
        Fault::FreezeMaster => {
            let _frozen = redis.freeze();
            sleep(hold).await;
        }
        Fault::RestartEmpty => redis.fail_over(Snapshot::default()),
        Fault::LossyFailover => {
            // There is one replica, so one failover at a time.
            let Ok(_replica) = fleet.replica.try_lock() else {
                return;
            };
            let replicated = redis.snapshot();
            sleep(hold / 2).await;
            redis.fail_over(replicated);
            let step = CLOCK_STEP.as_millis() as i64;
            redis.shift_clock(rng.i64(-step..=step));
        }
        _ => unreachable!("{fault:?} is not a fault of Redis"),
    }
    let span = fleet.history.since(began);
    fleet.history.episodes.lock().push(Episode {
        fault,
        span,
        victim: None,
        silence: (fault == Fault::FreezeMaster).then_some(span),
    });
}

async fn break_process(fleet: Arc<Fleet>, fault: Fault, hold: Duration, place: usize) {
    let (victim, process) = fleet.process_at(place);
    let (history, began) = (&fleet.history, fleet.history.now());
    let impair = async |impairment| {
        let _impaired = process.link.impair(impairment);
        sleep(hold).await;
    };
    let mut aftermath = Duration::ZERO;
    match fault {
        Fault::KillProcess => {
            process.kill();
            let successor = fleet.start_process(place);
            history.episodes.lock().push(Episode {
                fault: Fault::StartProcess,
                span: history.since(began),
                victim: Some(successor),
                silence: None,
            });
            fleet.start_calls(place);
        }
        Fault::FreezeProcess => {
            let _frozen = process.freeze();
            sleep(hold).await;
            history.record(victim, history.since(began), What::Stall);
        }
        Fault::HalfOpenLink => {
            process.link.leave_half_open();
            aftermath = HALF_OPEN_TIME;
        }
        Fault::CutLink => impair(Impairment::Cut).await,
        Fault::StallLink => impair(Impairment::Stall).await,
        Fault::StallReplies => impair(Impairment::StallReplies).await,
        Fault::StallMessages => impair(Impairment::StallMessages).await,
        Fault::LoseMessages => impair(Impairment::LoseMessages).await,
        Fault::DelayLink => {
            let millis = (MAX_DELAY.as_millis() * hold.as_millis()) as u64 / MAX_FAULT_MILLIS;
            let delay = Duration::from_millis(millis);
            impair(Impairment::Delay(delay)).await;
            aftermath = 2 * delay;
        }
        _ => unreachable!("{fault:?} is not a fault of one process"),
    }
    let span = history.since(began);
    let is_silent = matches!(
        fault,
        Fault::CutLink | Fault::StallLink | Fault::StallReplies
    );
    history.episodes.lock().push(Episode {
        fault,
        span: Span(span.0, span.1 + nanos(aftermath)),
        victim: Some(victim),
        silence: is_silent.then_some(span),
    });
}
