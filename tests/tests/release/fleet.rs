//! Golden bytes of the switch, cursors and the fleet's reports, written from `docs/format.md`.

use std::time::Duration;

use cache_layer::Switch;
use cache_layer::relay::Cursor;
use cache_layer_tests::{Redis, eventually, eventually_async};

use crate::format::planted;

const POSITIONS: [(Switch, &str); 3] = [
    (Switch::Off, "off"),
    (Switch::LocalOnly, "local_only"),
    (Switch::On, "on"),
];

/// The start of 2026, in microseconds.
const NEW_YEAR: u64 = 1_767_225_600_000_000;

async fn now_in_millis(redis: &Redis) -> u64 {
    let (seconds, micros): (u64, u64) = redis.query("TIME").await;
    seconds * 1000 + micros / 1000
}

#[tokio::test]
async fn the_switch_is_read_and_written() {
    let (redis, store) = planted().await;
    for (time, (switch, name)) in (NEW_YEAR..).zip(POSITIONS) {
        let setting = format!("{time} {name}");
        redis.run(("SET", "shop:#switch", setting)).await;
        eventually(name, || store.snapshot().switch == switch).await;
    }
    for (switch, name) in POSITIONS {
        store.switch_everywhere(switch).await.unwrap();
        let setting: String = redis.query(("GET", "shop:#switch")).await;
        let (time, position) = setting.split_once(' ').unwrap();
        assert_eq!(position, name);
        assert!((NEW_YEAR + 3..NEW_YEAR * 2).contains(&time.parse().unwrap()));
    }
    assert_eq!(redis.query::<i64>(("PTTL", "shop:#switch")).await, -1);
}

#[tokio::test]
async fn a_cursor_and_its_turn_are_read_and_written() {
    let (redis, store) = planted().await;
    let (position, turn) = ("shop:#cursor:a%20log:0", "shop:#cursor:a%20log:turn");
    redis.run(("SET", position, "41")).await;
    redis.run(("SET", turn, "12345", "PX", 600_000)).await;
    let mut cursor = Cursor::new(&store, "a log").unwrap();
    let found = cursor.check(true).await.unwrap();
    assert_eq!((found.position, found.has_turn), (Some(41), false));

    cursor.advance(42).await.unwrap();
    assert_eq!(redis.query::<String>(("GET", position)).await, "42");
    assert_eq!(redis.query::<i64>(("PTTL", position)).await, -1);

    redis.run(("DEL", turn)).await;
    assert!(cursor.check(true).await.unwrap().has_turn);
    let token: String = redis.query(("GET", turn)).await;
    assert!(token.parse::<u64>().is_ok(), "{token}");
}

/// A report with the fields of this release, a part of its counts, and a field of a later one.
const REPORT: [&[u8]; 8] = [
    b"\x88\xa4host\xa5web-1",
    b"\xa3pid\x2a",
    b"\xa6uptime\x82\xa4secs\x3c\xa5nanos\x00",
    b"\xa8troubles\x91\xaaredis_gone",
    b"\xa6switch\xaalocal_only",
    b"\xa9hit_ratio\xcb\x3f\xe0\x00\x00\x00\x00\x00\x00",
    b"\xa6recent\x82\xa5calls\x08\xaalocal_hits\x04",
    b"\xa5later\xc3",
];

#[tokio::test]
async fn a_report_is_read() {
    let (redis, store) = planted().await;
    let time = format!("{} ", now_in_millis(&redis).await - 5000);
    let field = [time.as_bytes(), &REPORT.concat()].concat();
    redis
        .run(("HSET", "shop:#fleet", "F0000000000000aa", field))
        .await;

    let other = store.fleet().await.unwrap().remove(1);
    assert_eq!(other.id, "F0000000000000aa");
    assert_eq!((&*other.host, other.pid), ("web-1", 42));
    assert_eq!(other.uptime, Duration::from_secs(60));
    assert!(other.report_age >= Duration::from_secs(5));
    assert_eq!(other.troubles, ["redis_gone"]);
    assert_eq!(other.switch, Switch::LocalOnly);
    assert_eq!(other.hit_ratio, Some(0.5));
    assert_eq!((other.recent.calls, other.recent.local_hits), (8, 4));
}

#[tokio::test]
async fn a_roll_call_is_answered_with_a_report() {
    let (redis, store) = planted().await;
    let (began, call) = (now_in_millis(&redis).await, "1 - free #fleet:call");
    redis.run(("PUBLISH", "shop:#events", call)).await;
    eventually_async("it reports", || {
        redis.query::<bool>(("EXISTS", "shop:#fleet"))
    })
    .await;

    let name = store.fleet().await.unwrap().remove(0).id;
    assert!(name.starts_with('F'), "{name}");
    let called: String = redis.query(("HGET", "shop:#fleet", "call")).await;
    assert!(called.trim_end().parse::<u64>().unwrap() >= began);
    let field: Vec<u8> = redis.query(("HGET", "shop:#fleet", name)).await;
    let (time, report) = field.split_at(field.iter().position(|it| *it == b' ').unwrap());
    assert!(str::from_utf8(time).unwrap().parse::<u64>().unwrap() >= began);
    for part in [
        &b"\xa4host"[..],
        b"\xa3pid",
        b"\xa6uptime\x82\xa4secs",
        b"\xa8troubles\x90",
        b"\xa6switch\xa2on",
        b"\xa9hit_ratio\xc0",
        b"\xa6recent",
        b"\xa5calls\x00",
    ] {
        let has_it = report.windows(part.len()).any(|it| it == part);
        assert!(has_it, "{}", part.escape_ascii());
    }
}
