//! The figures of `INFO commandstats`.

use std::collections::BTreeMap;

/// How often a server ran each command.
///
/// Commands inside scripts count too. `INFO` and `CONFIG`, which do the counting, are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandCounts(BTreeMap<String, u64>);

impl CommandCounts {
    pub(super) fn parse(info: &str) -> Self {
        let mut counts = BTreeMap::new();
        for (name, calls) in info.lines().filter_map(parse_line) {
            if calls > 0 && !matches!(name, "info" | "config") {
                *counts.entry(name.to_owned()).or_default() += calls;
            }
        }
        Self(counts)
    }

    /// The calls of one command, with all its subcommands.
    pub fn of(&self, command: &str) -> u64 {
        self.0.get(&command.to_lowercase()).copied().unwrap_or(0)
    }

    /// The calls of all commands.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

/// Reads a line such as `cmdstat_client|list:calls=2,usec=31`.
fn parse_line(line: &str) -> Option<(&str, u64)> {
    let (name, fields) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
    let calls = fields.split(',').next()?.parse().ok()?;
    Some((name.split('|').next()?, calls))
}
