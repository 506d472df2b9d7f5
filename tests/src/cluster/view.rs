//! The reply to `CLUSTER NODES`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// What one node believes about all of them. Nodes go by their ports.
#[derive(Debug, PartialEq)]
pub(super) struct View(BTreeMap<u16, Node>);

#[derive(Debug, PartialEq)]
struct Node {
    id: String,
    master_id: String,
    is_suspect: bool,
    slots: Vec<RangeInclusive<u16>>,
}

impl View {
    pub(super) fn parse(reply: &str) -> Option<Self> {
        reply
            .lines()
            .map(parse_line)
            .collect::<Option<_>>()
            .map(Self)
    }

    pub(super) fn masters(&self) -> impl Iterator<Item = u16> {
        self.find(|node| !node.slots.is_empty())
    }

    pub(super) fn owner(&self, slot: u16) -> u16 {
        self.find(|node| node.slots.iter().any(|range| range.contains(&slot)))
            .next()
            .expect("a master for every slot")
    }

    pub(super) fn replica_of(&self, master: u16) -> Option<u16> {
        self.find(|node| node.master_id == self.0[&master].id)
            .next()
    }

    pub(super) fn suspects_nobody(&self) -> bool {
        self.find(|node| node.is_suspect).next().is_none()
    }

    fn find(&self, wanted: impl Fn(&Node) -> bool) -> impl Iterator<Item = u16> {
        self.0
            .iter()
            .filter_map(move |(&port, node)| wanted(node).then_some(port))
    }
}

/// Reads `id host:port@bus flags master ping pong epoch link slots..`.
fn parse_line(line: &str) -> Option<(u16, Node)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [id, address, flags, master_id, _, _, _, _, slots @ ..] = &fields[..] else {
        return None;
    };
    let (_host, port) = address.split_once('@')?.0.rsplit_once(':')?;
    let node = Node {
        id: id.to_string(),
        master_id: master_id.to_string(),
        is_suspect: flags.contains("fail") || flags.contains("handshake"),
        // This leaves out the notes on slots in motion, such as `[93->-id]`.
        slots: slots.iter().copied().filter_map(parse_range).collect(),
    };
    Some((port.parse().ok()?, node))
}

fn parse_range(range: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
