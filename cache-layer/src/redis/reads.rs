//! Reads entries with their versions.
//!
//! Reads that arrive together go as one `MGET`, in which a key that they share, such as their
//! cache's version, stands once. Where an entry may be large, only its head is read at first. That
//! confirms a copy, or says which lane the value should take.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::command::{Arg, Reply};
use super::invalidations::Invalidations;
use super::queue::{COMMAND_BYTES, Kind, MAX_SMALL, Queue};
use super::session::{Lane, Session};
use super::{Client, Fault};
use crate::clock::Time;
use crate::format::entry::{Envelope, HEAD, UNTAGGED};
use crate::format::epoch::Epoch;
use crate::format::message::Target;
use crate::format::offset::Offset;
use crate::format::version::Version;
use crate::key::Path;

/// The most reads that share a command.
const MAX_COMBINED: usize = 128;

/// About what a version's name and its reply take.
const VERSION_BYTES: usize = 96;

/// The size of the largest entry that this process has seen in one cache, or zero before any.
#[derive(Debug, Default)]
pub(crate) struct EntrySize(AtomicUsize);

impl EntrySize {
    pub(crate) fn observe(&self, bytes: usize) {
        if bytes > self.0.load(Relaxed) {
            self.0.fetch_max(bytes, Relaxed);
        }
    }
}

/// An entry that a call wants.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) path: &'a Path,
    /// Everything other than its key by which it can be invalidated.
    pub(crate) scopes: &'a Arc<[Target]>,
    pub(crate) size: &'a EntrySize,
    /// The call has a copy, which the entry's head may confirm.
    pub(crate) has_copy: bool,
    pub(crate) began_at: Time,
}

/// An entry, with the current versions of everything that could have invalidated it.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) envelope: Envelope,
    pub(crate) versions: SmallVec<[Version; UNTAGGED]>,
    /// Read with the entry if the call has a copy, and else at the last heartbeat.
    pub(crate) epoch: Option<NonZeroU32>,
    /// Whether every invalidation that the server takes is sure to be heard here.
    pub(crate) hears_all: bool,
}

#[derive(Debug)]
pub(crate) struct Reads {
    client: Arc<Client>,
    invalidations: Arc<Invalidations>,
    small: Queue<Read, Share>,
    large: Queue<Read, Share>,
}

#[derive(Debug)]
struct Read {
    key: Arg,
    scopes: Arc<[Target]>,
    part: Part,
    checks_epoch: bool,
}

/// How much of an entry is read with the versions.
#[derive(Clone, Copy, Debug)]
enum Part {
    Nothing,
    Head,
    /// It is expected to have this length.
    Whole(usize),
}

/// What Redis answered to the reads of one command.
///
/// It is in one piece because memory that one thread allocates is dear for another to free. The
/// entries are left for their callers to decode, since all share the link's thread.
#[derive(Debug)]
struct Replies {
    entries: Vec<u8>,
    versions: Vec<Version>,
    offset: Offset,
    epoch: Option<NonZeroU32>,
    hears_all: bool,
    master: u64,
}

/// One read's part of some [`Replies`].
#[derive(Debug)]
struct Share {
    replies: Arc<Replies>,
    entry: Found<Range<usize>>,
    versions: Range<usize>,
}

/// An entry or its head, and the length of the whole.
type Found<Bytes> = Option<(Bytes, usize)>;

impl Reads {
    pub(super) fn start(client: &Arc<Client>, invalidations: &Arc<Invalidations>) -> Self {
        let queue = |lane, combined| {
            let owner = client.clone();
            let read = move |session, reads| read_together(owner.clone(), session, lane, reads);
            Queue::start(client, (lane, Kind::Question), combined, read)
        };
        Self {
            client: client.clone(),
            invalidations: invalidations.clone(),
            small: queue(Lane::Small, MAX_COMBINED),
            large: queue(Lane::Large, 1),
        }
    }

    /// Reads an entry, but perhaps not its value: see [`Envelope::unread`].
    pub(crate) fn read(&self, query: Query<'_>) -> impl Future<Output = Result<Reading, Fault>> {
        let size = query.size.0.load(Relaxed);
        let is_cheap = (1..=if query.has_copy { HEAD } else { MAX_SMALL }).contains(&size);
        self.send(
            query,
            if is_cheap {
                Part::Whole(size)
            } else {
                Part::Head
            },
        )
    }

    /// Reads an entry's head, or all of it if its header is longer than that.
    pub(crate) async fn read_header(&self, query: Query<'_>) -> Result<Reading, Fault> {
        let head = self.read(query).await?;
        match head.envelope.unread {
            Some(length) if head.envelope.record.is_none() => self.fetch(query, length).await,
            _ => Ok(head),
        }
    }

    /// Reads the whole of an entry that had this length a moment ago.
    pub(crate) async fn fetch(&self, query: Query<'_>, length: usize) -> Result<Reading, Fault> {
        self.send(query, Part::Whole(length)).await
    }

    /// Until Redis has this process's invalidations of an entry, it may hold what they dropped.
    /// Gives how long that took, if there were any.
    pub(crate) async fn await_invalidations(
        &self,
        path: &Path,
        scopes: &[Target],
    ) -> Result<Option<Duration>, Fault> {
        let Some(delivery) = self.invalidations.pending(path, scopes)? else {
            return Ok(None);
        };
        let (client, began_at) = (&self.client, self.client.now());
        Box::pin(client.within(client.settings.timeout, delivery.outcome())).await??;
        Ok(Some(client.now().since(began_at)))
    }

    /// Reads only the versions of the query's scopes.
    pub(crate) async fn versions(&self, query: Query<'_>) -> Result<Vec<Version>, Fault> {
        Ok(self.send(query, Part::Nothing).await?.versions.into_vec())
    }

    async fn send(&self, query: Query<'_>, part: Part) -> Result<Reading, Fault> {
        let client = &self.client;
        let bytes = match part {
            Part::Nothing => query.scopes.len() * VERSION_BYTES,
            Part::Head => HEAD,
            Part::Whole(length) => length,
        };
        let queue = if bytes > MAX_SMALL {
            &self.large
        } else {
            &self.small
        };
        let mut may_repeat = true;
        let share = loop {
            let master = client.master();
            self.await_invalidations(query.path, query.scopes).await?;
            let mut key = Arg::new();
            for part in client.names.entry_parts(query.path) {
                key.extend_from_slice(part.as_bytes());
            }
            let read = Read {
                key,
                scopes: query.scopes.clone(),
                part,
                checks_epoch: query.has_copy,
            };
            let fault = match queue
                .push(read, bytes + COMMAND_BYTES, query.began_at)
                .await
            {
                Ok(share) if share.replies.master == master => break share,
                Ok(_) => Fault::Moved,
                Err(fault) => fault,
            };
            if !fault.is_passing() || !std::mem::take(&mut may_repeat) {
                return Err(fault);
            }
        };
        let replies = &*share.replies;
        let envelope = share.entry.map(|(range, length)| {
            query.size.observe(length);
            Envelope::decode(&replies.entries[range], length, replies.offset)
        });
        Ok(Reading {
            envelope: envelope.unwrap_or_default(),
            versions: SmallVec::from_slice(&replies.versions[share.versions]),
            epoch: replies.epoch,
            hears_all: replies.hears_all,
        })
    }
}

async fn read_together(
    client: Arc<Client>,
    session: Arc<Session>,
    lane: Lane,
    mut reads: Vec<Read>,
) -> Result<Vec<Share>, Fault> {
    let (mut heads, mut keys) = (Vec::new(), Vec::with_capacity(reads.len() + 3));
    for read in &mut reads {
        let list = match read.part {
            Part::Nothing => continue,
            Part::Head => &mut heads,
            Part::Whole(_) => &mut keys,
        };
        list.push(std::mem::take(&mut read.key));
    }
    // Reads of one cache tend to come in runs, which share their scopes and so their versions.
    let mut runs: Vec<_> = reads.iter().map(|read| &read.scopes).collect();
    runs.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let mut places = HashMap::default();
    for scope in runs.iter().flat_map(|scopes| scopes.iter()) {
        places.entry(scope).or_insert_with(|| {
            keys.push(client.names.version(scope).into_bytes().into());
            keys.len() - 1
        });
    }
    let epoch_place = keys.len();
    if reads.iter().any(|read| read.checks_epoch) {
        keys.push(client.names.epoch().into_bytes().into());
    }

    let connection = session.connection(lane);
    let (heads, replies) = session.watch(connection.get(heads, HEAD, keys)).await?;
    let offset = client.offset();
    let epoch = match replies.get(epoch_place) {
        Some(reply) => reply.text().and_then(Epoch::decode).map(|epoch| epoch.id),
        None => client.epoch(),
    };
    let version = |scope| Version::decode(replies.get(places[scope])?.text()?, offset);
    let scopes = runs.iter().flat_map(|scopes| scopes.iter());
    let versions = (scopes.map(|it| version(it).unwrap_or(Version::MISSING))).collect();

    let (mut heads, mut wholes) = (heads.into_iter(), replies.into_iter());
    let found = reads.iter().map(|read| match read.part {
        Part::Nothing => None,
        Part::Head => heads.next().flatten(),
        Part::Whole(_) => (wholes.next().and_then(Reply::into_bytes)).map(|bytes| {
            let length = bytes.len();
            (bytes, length)
        }),
    });
    let (entries, ranges) = concatenate(found.collect());
    let replies = Arc::new(Replies {
        entries,
        versions,
        offset,
        epoch,
        hears_all: session.subscription().is_some() && !connection.is_cluster(),
        master: session.master,
    });

    let (mut shares, mut ranges) = (Vec::with_capacity(reads.len()), ranges.into_iter());
    let mut versions = 0..0;
    for run in reads.chunk_by(|one, other| Arc::ptr_eq(&one.scopes, &other.scopes)) {
        versions = versions.end..versions.end + run[0].scopes.len();
        shares.extend(ranges.by_ref().take(run.len()).map(|entry| Share {
            replies: replies.clone(),
            entry,
            versions: versions.clone(),
        }));
    }
    Ok(shares)
}

/// Puts a range of one buffer in the place of each entry's bytes.
fn concatenate(entries: Vec<Found<Vec<u8>>>) -> (Vec<u8>, Vec<Found<Range<usize>>>) {
    let total: usize = entries.iter().flatten().map(|(bytes, _)| bytes.len()).sum();
    let mut all = Vec::new();
    let mut append = |(mut bytes, length): (Vec<u8>, usize)| {
        let start = all.len();
        if start == 0 {
            // A large entry comes alone, and so is not copied.
            bytes.reserve_exact(total - bytes.len());
            all = bytes;
        } else {
            all.append(&mut bytes);
        }
        (start..all.len(), length)
    };
    let ranges = entries.into_iter().map(|it| it.map(&mut append)).collect();
    (all, ranges)
}
