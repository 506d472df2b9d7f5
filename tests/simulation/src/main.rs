//! Runs seeds of the simulation, and prints what broke.

use std::num::NonZeroU64;
use std::panic::catch_unwind;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use cache_layer_simulation::fleet::{self, Plan, Totals};
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

const USAGE: &str = "\
usage: tests/simulate [OPTION]...
  --seed N     the first seed (1)
  --runs M     how many seeds (1)
  --jobs J     how many seeds run at once, which changes no result (1)
  --seconds S  the simulated length of each run (the seed's choice)
  --skip P     leave out the rule of promise P
  --fail-fast  stop at the first seed that fails
  --verbose    print each seed's plan and checks";

struct Options {
    seed: u64,
    runs: u64,
    jobs: NonZeroU64,
    seconds: Option<u64>,
    skipped: Vec<u64>,
    fails_fast: bool,
    is_verbose: bool,
}

fn parse(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let mut options = Options {
        seed: 1,
        runs: 1,
        jobs: NonZeroU64::MIN,
        seconds: None,
        skipped: Vec::new(),
        fails_fast: false,
        is_verbose: false,
    };
    while let Some(name) = args.next() {
        let mut number = || args.next()?.parse().ok();
        match name.as_str() {
            "--seed" => options.seed = number()?,
            "--runs" => options.runs = number()?,
            "--jobs" => options.jobs = NonZeroU64::new(number()?)?,
            "--seconds" => options.seconds = Some(number()?),
            "--skip" => options.skipped.push(number()?),
            "--fail-fast" => options.fails_fast = true,
            "--verbose" => options.is_verbose = true,
            _ => return None,
        }
    }
    Some(options)
}

/// Runs one seed, and adds it to `totals`.
fn run(seed: u64, options: &Options, totals: &Mutex<Totals>) {
    let mut plan = Plan::new(seed);
    if let Some(seconds) = options.seconds {
        plan = plan.lasting(Duration::from_secs(seconds));
    }
    let Ok(mut run) = catch_unwind(|| fleet::run(&plan)) else {
        println!("{plan}\nseed {seed} panicked\n");
        totals.lock().violations += 1;
        return;
    };
    let violations = &mut run.report.violations;
    violations.retain(|broken| !options.skipped.contains(&broken.promise.into()));
    if options.is_verbose || !violations.is_empty() {
        println!("{run}");
    }
    totals.lock().add(&run);
}

fn main() -> ExitCode {
    let Some(options) = parse(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let (totals, began) = (Mutex::new(Totals::default()), Instant::now());
    let seeds = Mutex::new((0..options.runs).map(|run| options.seed.wrapping_add(run)));
    let next_seed = || {
        let has_failed = options.fails_fast && totals.lock().violations > 0;
        seeds.lock().next().filter(|_| !has_failed)
    };
    let reported = Mutex::new(began);
    let job = || {
        while let Some(seed) = next_seed() {
            run(seed, &options, &totals);
            let mut reported = reported.lock();
            if reported.elapsed() >= PROGRESS_INTERVAL {
                *reported = Instant::now();
                let (totals, seconds) = (totals.lock(), began.elapsed().as_secs());
                eprintln!("after {seconds} s and {} seeds: {totals}", totals.runs);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..options.jobs.get() {
            let builder = thread::Builder::new().stack_size(STACK_BYTES);
            builder.spawn_scoped(scope, job).expect("a thread");
        }
        job();
    });
    let totals = totals.into_inner();
    println!("{totals:#}");
    ExitCode::from(u8::from(totals.violations > 0))
}
