//! The names of keys and channels.
//!
//! A cache's name never starts with `#`, so that marks the keys that are not entries.

use std::fmt::Display;

use super::message::Target;
use crate::key::Path;

#[derive(Debug)]
pub(crate) struct Names {
    namespace: String,
}

impl Names {
    pub(crate) fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
        }
    }

    pub(crate) fn entry(&self, path: &Path) -> String {
        self.entry_parts(path).concat()
    }

    pub(crate) fn entry_parts<'a>(&'a self, path: &'a Path) -> [&'a str; 3] {
        [&self.namespace, ":", path.as_str()]
    }

    /// The key of the target's version.
    pub(crate) fn version(&self, target: &Target) -> String {
        match target {
            Target::Key(path) => [&self.namespace, ":#key:", path.as_str()].concat(),
            Target::Tag(tag) => [&self.namespace, ":#tag:", tag].concat(),
            Target::Cache(cache) => [&self.namespace, ":#cache:", cache].concat(),
            Target::Store => [&self.namespace, ":#store"].concat(),
        }
    }

    /// A key or channel of the library's own.
    pub(crate) fn own(&self, name: impl Display) -> String {
        format!("{}:#{name}", self.namespace)
    }

    pub(crate) fn filter(&self, cache: &str) -> String {
        self.own(format_args!("filter:{cache}"))
    }

    /// The key that shows whether Redis has lost its data.
    pub(crate) fn epoch(&self) -> String {
        self.own("epoch")
    }

    /// The channel that every process hears.
    pub(crate) fn events(&self) -> String {
        self.own("events")
    }

    /// The channel whose subscribers can read a run of invalidations. Nothing is published on it.
    pub(crate) fn runs(&self) -> String {
        self.own("runs")
    }

    /// With a process's id appended, the channel that only that process hears.
    pub(crate) fn inbox(&self) -> String {
        self.own("inbox:")
    }
}
