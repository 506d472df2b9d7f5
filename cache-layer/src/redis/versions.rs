//! Creates the versions that an entry records, and makes them outlast it.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::command::{Command, Script, millis_until};
use super::session::{Lane, Session};
use super::{Client, Fault};
use crate::clock::Time;
use crate::format::entry::UNTAGGED;
use crate::format::message::Target;
use crate::format::version::{MAX_SETTLING, Version};

pub(super) static ABANDON: Script = Script::new(include_str!("lua/abandon.lua"));
static VERSION: Script = Script::new(include_str!("lua/version.lua"));

/// The versions being created, so that the loads of a cold start send one command between them.
#[derive(Debug, Default)]
pub(super) struct Creations(Mutex<HashMap<Target, Weak<Creation>>>);

/// The version, and whether there was none before.
type Creation = OnceCell<(Version, bool)>;

impl Creations {
    fn join(&self, scope: &Target) -> Arc<Creation> {
        let mut creations = self.0.lock();
        if let Some(creation) = creations.get(scope).and_then(Weak::upgrade) {
            return creation;
        }
        if creations.len() == creations.capacity() {
            creations.retain(|_, creation| creation.strong_count() > 0);
            // With room for as many again, the next sweep is as far off as this one was long.
            let live = creations.len();
            creations.reserve(live);
        }
        let creation = Arc::default();
        creations.insert(scope.clone(), Arc::downgrade(&creation));
        creation
    }
}

/// The version of each of one load's scopes.
#[derive(Debug)]
pub(super) struct Versions {
    scopes: Arc<[Target]>,
    versions: Box<[Version]>,
    /// The places of the tags that were created for this load, and that nothing needs yet.
    new_tags: Vec<usize>,
    /// If they have not been read yet, only the tags are taken to be missing.
    is_read: bool,
}

impl Versions {
    pub(super) fn new(scopes: Arc<[Target]>, versions: Box<[Version]>) -> Self {
        Self {
            scopes,
            versions,
            new_tags: Vec::new(),
            is_read: true,
        }
    }

    /// For a claim that goes with the read. A new key often has new tags, and seldom a new cache.
    pub(super) fn unread(scopes: Arc<[Target]>) -> Self {
        let versions = scopes.iter().map(|_| Version::MISSING).collect();
        Self {
            is_read: false,
            ..Self::new(scopes, versions)
        }
    }

    /// Takes those that it lacks from what was `read`, and says whether it has all now.
    pub(super) fn merge(&mut self, read: &[Version]) -> bool {
        self.is_read = true;
        let pairs = self.versions.iter_mut().zip(read);
        (pairs.filter(|(own, _)| own.id().is_none())).for_each(|(own, read)| *own = *read);
        self.versions.iter().all(|version| version.id().is_some())
    }

    pub(super) fn all(&self) -> &[Version] {
        &self.versions
    }

    /// Creates those that are missing, to last beyond `until`.
    pub(super) async fn create(
        &mut self,
        client: &Client,
        session: &Session,
        until: Time,
    ) -> Result<(), Fault> {
        let mut creations = Vec::new();
        for (place, scope) in self.scopes.iter().enumerate() {
            if self.versions[place].id().is_none() && (self.is_read || place >= UNTAGGED) {
                creations.push(async move {
                    let creation = session.creations.join(scope);
                    let created =
                        creation.get_or_try_init(|| create(client, session, scope, until));
                    Ok::<_, Fault>((place, *created.await?))
                });
            }
        }
        for (place, (version, is_new)) in try_join_all(creations).await? {
            self.versions[place] = version;
            if is_new && matches!(self.scopes[place], Target::Tag(_)) {
                self.new_tags.push(place);
            }
        }
        Ok(())
    }

    /// Makes them outlive an entry that is kept until `until`.
    pub(super) async fn extend(
        &self,
        client: &Client,
        session: &Session,
        lane: Lane,
        until: Time,
    ) -> Result<(), Fault> {
        let mut extensions = Vec::new();
        for (scope, version) in self.scopes.iter().zip(&*self.versions) {
            if version.lasts_until < until {
                extensions.push(session.run(lane, &VERSION, command(client, scope, "", until)));
            }
        }
        try_join_all(extensions).await.map(drop)
    }

    /// Some entry needs the new tags, so they are not to be abandoned.
    pub(super) fn keep(&mut self) {
        self.new_tags.clear();
    }

    /// The commands that have the tags of a load which stored nothing go within a lease.
    pub(super) fn abandon(&self, client: &Client) -> impl Iterator<Item = Command> {
        self.new_tags.iter().map(|&place| {
            let (version, lease) = (&self.versions[place], client.settings.lease);
            ABANDON
                .on(&client.names.version(&self.scopes[place]))
                .arg(format_args!("{:x}", version.id().unwrap_or(0)))
                .arg(client.offset().to_redis(version.lasts_until).0)
                .arg(client.offset().to_redis(client.now() + lease).0)
                .arg(lease.as_millis())
        })
    }
}

async fn create(
    client: &Client,
    session: &Session,
    scope: &Target,
    until: Time,
) -> Result<(Version, bool), Fault> {
    // Callers choose tags, so a new one outlasts only its load until a store extends it.
    let until = match scope {
        Target::Tag(_) => until.min(client.now() + client.settings.max_load_time / 2),
        _ => until,
    };
    acquire(client, session, scope, until).await
}

/// The target's version, which is created or extended so that it lasts beyond `until`, and whether
/// it was created.
pub(super) async fn acquire(
    client: &Client,
    session: &Session,
    target: &Target,
    until: Time,
) -> Result<(Version, bool), Fault> {
    let id = client.env().rng().u64(1..);
    let command = command(client, target, &format!("{id:x}"), until);
    let reply = session.run(Lane::Small, &VERSION, command).await?;
    let version = (reply.text()).and_then(|text| Version::decode(text, client.offset()));
    (version.and_then(|version| Some((version, version.id()? == id)))).ok_or(Fault::Malformed)
}

fn command(client: &Client, scope: &Target, new: &str, until: Time) -> Command {
    // Twice what is needed, so that most stores find the version long enough as it is.
    let now = client.now();
    let lasts = until + until.since(now) + MAX_SETTLING;
    VERSION
        .on(&client.names.version(scope))
        .arg(new)
        .arg(client.offset().to_redis(lasts).0)
        .arg(millis_until(lasts, now))
}
