//! Interleaved rounds, and the table that reports them.

use std::pin::Pin;
use std::time::Instant;

type Round<'a> = Box<dyn FnMut() -> Pin<Box<dyn Future<Output = f64> + 'a>> + 'a>;

/// Contenders that do the same work. The first is the one that the others are compared to.
pub(crate) struct Contest<'a> {
    title: String,
    contenders: Vec<(String, Round<'a>)>,
}

impl<'a> Contest<'a> {
    pub(crate) fn new(title: impl Into<String>) -> Self {
        Self {
            title: title.into(),
            contenders: Vec::new(),
        }
    }

    /// `round` does the work once and gives its figure.
    pub(crate) fn enter<F>(
        mut self,
        name: impl Into<String>,
        mut round: impl FnMut() -> F + 'a,
    ) -> Self
    where
        F: Future<Output = f64> + 'a,
    {
        self.contenders
            .push((name.into(), Box::new(move || Box::pin(round()))));
        self
    }

    /// Runs one round to warm up and then `rounds` more, taking turns so that noise falls on all.
    pub(crate) async fn run(mut self, rounds: usize) {
        let mut figures = vec![Vec::new(); self.contenders.len()];
        for round in 0..=rounds {
            for ((_, work), figures) in self.contenders.iter_mut().zip(&mut figures) {
                let figure = work().await;
                figures.extend((round > 0).then_some(figure));
            }
        }
        println!(
            "\n{}\n  {:<34} {:>11} {:>23} {:>6}",
            self.title, "", "median", "least to most", "ratio"
        );
        for ((name, _), own) in self.contenders.iter().zip(&figures) {
            let ratios = own
                .iter()
                .zip(&figures[0])
                .map(|(own, first)| own / first)
                .collect();
            let ([least, median, most], [_, ratio, _]) = (spread(own.clone()), spread(ratios));
            println!(
                "  {name:<34} {median:>11.2} {:>23} {ratio:>6.2}",
                format!("{least:.2} to {most:.2}")
            );
        }
    }
}

/// The least, the median and the most.
pub(crate) fn spread(mut figures: Vec<f64>) -> [f64; 3] {
    figures.sort_by(f64::total_cmp);
    [0, figures.len() / 2, figures.len() - 1].map(|place| figures[place])
}

/// Runs `tasks` tasks at once, and gives the seconds until the last has ended.
pub(crate) async fn time_tasks<F>(tasks: usize, task: impl FnMut(usize) -> F) -> f64
where
    F: Future<Output = ()> + Send + 'static,
{
    let began = Instant::now();
    let handles: Vec<_> = (0..tasks).map(task).map(tokio::spawn).collect();
    for handle in handles {
        handle.await.expect("the task does not panic");
    }
    began.elapsed().as_secs_f64()
}

/// The allocations that this thread makes for each of many calls that are ready at once.
pub(crate) fn allocations<F: Future>(mut call: impl FnMut() -> F) -> f64 {
    const CALLS: u32 = 10_000;
    let mut run = || {
        for _ in 0..CALLS {
            futures_util::FutureExt::now_or_never(tokio::task::unconstrained(call()))
                .expect("the call is ready at once");
        }
    };
    run();
    allocation_counter::measure(run).count_total as f64 / f64::from(CALLS)
}
