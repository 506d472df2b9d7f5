//! What is wrong between this process and Redis.

use std::time::Duration;

use super::{Finding, MANY, Signs, Trouble, finding};
use crate::observe::{LinkSnapshot, LinkState};
use crate::redis::Link;

const MINUTE: Duration = Duration::from_secs(60);

/// `loads` is the number of recent loads that went on without Redis because it failed.
pub(super) fn findings(link: Option<&Link>, loads: u64) -> impl Iterator<Item = Finding> + use<> {
    let lacks_messages = link.is_some_and(|link| link.client.lacks_messages());
    let link = &LinkSnapshot::of(link);
    let refusing = refusals(link);
    [
        (Trouble::RedisGone, absence(link, loads, refusing.is_some())),
        (Trouble::RedisRefusing, refusing),
        (Trouble::MessagesMissing, silence(lacks_messages)),
    ]
    .into_iter()
    .filter_map(|(trouble, signs)| finding(trouble, None, signs))
}

fn absence(link: &LinkSnapshot, loads: u64, is_refusing: bool) -> Signs {
    let state = match &link.error {
        Some(error) if link.state == LinkState::Down => error,
        _ if loads >= MANY && !is_refusing => "Redis has been failing",
        _ => return None,
    };
    Some((
        format!("{state}; {loads} loads went on without it{}", queued(link)),
        "restore Redis, or have it fail over with `redis_sentinel` or `redis_cluster`; meanwhile a \
         `guard` caps the loads, and a longer `local_ttl` makes fewer",
    ))
}

fn refusals(link: &LinkSnapshot) -> Signs {
    let last = link.last_refusal.as_ref().filter(|it| it.age < MINUTE)?;
    let cure = match last.kind.as_str() {
        "login" => "correct the user or password, in the URL or on the server",
        "denied" => "grant the user what was denied; `ACL LOG` lists it",
        "full" => "raise Redis's `maxmemory`, or give it a `maxmemory-policy` that evicts",
        _ => {
            "see what Redis's log says of it; a replica, a failed save and a slow script all refuse"
        }
    };
    let (age, message) = (last.age.as_secs(), &last.message);
    let evidence = format!("{age} s ago Redis answered {message:?}{}", queued(link));
    Some((evidence, cure))
}

fn silence(lacks_messages: bool) -> Signs {
    lacks_messages.then(|| {
        (
            "Redis is up and its messages do not arrive, so a copy that another process \
             invalidates is served here for up to `local_ttl`"
                .to_owned(),
            "grant the user `&NAMESPACE:* +publish +subscribe`, and see that any proxy passes \
             pub/sub on; meanwhile a shorter `local_ttl` bounds the old copies",
        )
    })
}

fn queued(link: &LinkSnapshot) -> String {
    match link.invalidations.queued {
        0 => String::new(),
        1 => "; an invalidation is waiting for it".to_owned(),
        queued => format!("; {queued} invalidations are waiting for it"),
    }
}
