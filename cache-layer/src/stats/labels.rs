//! The labels of metrics, bounded in number, and the one metric that calls record themselves.

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use foldhash::HashSet;
use metrics::{Key, Label, Level, Metadata, with_recorder};
use parking_lot::Mutex;

/// Names of stores, caches and guards beyond this many share the label [`OTHER`].
const MAX_NAMES: usize = 1000;
const OTHER: &str = "#other";

static NAMES: LazyLock<Mutex<HashSet<[String; 2]>>> = LazyLock::new(Mutex::default);

/// The histogram of one cache's loads. Making a key takes longer than the rest of the count, so
/// the first is kept.
#[derive(Debug, Default)]
pub(crate) struct LoadTimes(OnceLock<First>);

#[derive(Debug)]
struct First {
    namespace: String,
    guard: Option<String>,
    key: Key,
}

impl LoadTimes {
    pub(crate) fn record(&self, namespace: &str, cache: &str, guard: Option<&str>, took: Duration) {
        static METADATA: Metadata<'_> =
            Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

        let new_key = || {
            let mut labels = cache_labels(namespace, cache);
            labels.push(guard.map_or(Label::new("guard", ""), guard_label));
            Key::from_parts("cache_layer_load_duration_seconds", labels)
        };
        let first = self.0.get_or_init(|| First {
            namespace: namespace.to_owned(),
            guard: guard.map(str::to_owned),
            key: new_key(),
        });
        let key = match first.namespace == namespace && first.guard.as_deref() == guard {
            true => &first.key,
            false => &new_key(),
        };
        with_recorder(|recorder| recorder.register_histogram(key, &METADATA)).record(took);
    }
}

fn bounded(scope: &str, name: &str) -> [String; 2] {
    let pair = [scope.to_owned(), name.to_owned()];
    let mut names = NAMES.lock();
    if !names.contains(&pair) {
        if names.len() >= MAX_NAMES {
            return [OTHER.to_owned(), OTHER.to_owned()];
        }
        names.insert(pair.clone());
    }
    pair
}

pub(crate) fn cache_labels(namespace: &str, cache: &str) -> Vec<Label> {
    let [namespace, cache] = bounded(namespace, cache);
    vec![
        Label::new("namespace", namespace),
        Label::new("cache", cache),
    ]
}

pub(crate) fn guard_label(guard: &str) -> Label {
    // No namespace begins with `#`.
    let [_, name] = bounded("#guard", guard);
    Label::new("guard", name)
}
