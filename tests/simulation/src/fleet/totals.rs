//! The sum of several runs, and what it is made of.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use cache_layer_checker::Fault;

use super::Run;

/// The sum of several runs, in any order. It prints as one line, and with `{:#}` after a breakdown.
#[derive(Debug, Default)]
pub struct Totals {
    /// How many there were.
    pub runs: u64,
    /// Of all promises.
    pub violations: usize,
    reads: u64,
    writes: u64,
    /// The stores' own counts, in which each key of a batch and each nested call is a lookup.
    lookups: BTreeMap<&'static str, u64>,
    /// By promise.
    checks: BTreeMap<u8, u64>,
    /// One that hits several processes counts for each.
    faults: BTreeMap<String, u64>,
    /// How many runs had each fault, table and extreme.
    coverage: BTreeMap<String, u64>,
    digest: u64,
}

impl Totals {
    /// Adds a run.
    pub fn add(&mut self, run: &Run) {
        self.runs += 1;
        self.violations += run.report.violations.len();
        self.reads += run.log.reads;
        self.writes += run.log.writes;
        self.digest = self.digest.wrapping_add(run.digest);
        for it in &run.counts {
            let stale = it.stale_while_revalidate
                + it.stale_on_error
                + it.stale_on_refusal
                + it.stale_on_timeout;
            let lookups = [
                ("local hits", it.local_hits),
                ("Redis hits", it.redis_hits),
                ("merged", it.merged),
                ("stale", stale),
                ("filtered", it.filtered),
                ("loads", it.loads),
            ];
            add_to(&mut self.lookups, lookups);
        }
        add_to(&mut self.checks, run.report.checked.clone());

        let faults = run.episodes.iter().map(|episode| episode.fault);
        let faults = faults.filter(|fault| *fault != Fault::StartProcess);
        let faults = Vec::from_iter(faults.map(|fault| format!("{fault:?}")));
        let features = BTreeSet::from_iter(run.plan.features().chain(faults.clone()));
        add_to(&mut self.faults, faults.into_iter().map(|it| (it, 1)));
        add_to(&mut self.coverage, features.into_iter().map(|it| (it, 1)));
    }
}

fn add_to<K: Ord>(sums: &mut BTreeMap<K, u64>, counts: impl IntoIterator<Item = (K, u64)>) {
    for (name, count) in counts {
        *sums.entry(name).or_default() += count;
    }
}

fn list(sums: &BTreeMap<impl fmt::Display, u64>) -> String {
    Vec::from_iter(sums.iter().map(|(name, sum)| format!("{name}: {sum}"))).join(", ")
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (reads, writes) = (self.reads, self.writes);
        if f.alternate() {
            writeln!(f, "operations         reads: {reads}, writes: {writes}")?;
            writeln!(f, "the stores counted {}", list(&self.lookups))?;
            writeln!(f, "checks by promise  {}", list(&self.checks))?;
            writeln!(f, "faults             {}", list(&self.faults))?;
            let (runs, coverage) = (self.runs, list(&self.coverage));
            writeln!(f, "seeds              all: {runs}, {coverage}")?;
        }
        write!(
            f,
            "{} operations, {} faults, {} violations, digest {:016x}",
            reads + writes,
            self.faults.values().sum::<u64>(),
            self.violations,
            self.digest
        )
    }
}
