use std::error::Error;
use std::io;
use std::sync::LazyLock;

use super::{caches, isolated, revalidates, sleep};
use crate::library::{Guard, Source, cached, with_status};

static DB: LazyLock<Guard> = LazyLock::new(|| Guard::builder("db").build().unwrap());

/// Whether each of two calls was answered with something that is kept.
macro_rules! sources {
    ($call:expr) => {
        [
            with_status($call).await.1.map(|status| status.source),
            with_status($call).await.1.map(|status| status.source),
        ]
    };
}

const KEPT: [Option<Source>; 2] = [Some(Source::Load), Some(Source::Local)];
const NOT_KEPT: [Option<Source>; 2] = [None, None];

#[tokio::test(start_paused = true)]
async fn result_and_option_are_recognised_through_any_alias() {
    struct NeitherCloneNorSerde;
    type Maybe<T> = Option<T>;
    type Answer = Result<Maybe<u8>, NeitherCloneNorSerde>;
    #[cached(ttl = 100, null_ttl = 10)]
    async fn aliased(id: u8) -> Answer {
        match id {
            0 => Err(NeitherCloneNorSerde),
            1 => Ok(None),
            _ => Ok(Some(id)),
        }
    }

    isolated(async {
        assert_eq!(sources!(aliased(0)), NOT_KEPT);
        assert_eq!([sources!(aliased(1)), sources!(aliased(2))], [KEPT; 2]);
        sleep(11).await;
        assert_eq!(sources!(aliased(1)), KEPT);
        assert_eq!(sources!(aliased(2)), [Some(Source::Local); 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn return_and_the_question_mark_mean_what_they_did() {
    #[cached(ttl = 10)]
    async fn parse(text: &str) -> io::Result<Box<[u8]>> {
        if text.is_empty() {
            return Ok(Box::new([0]));
        }
        Ok(Box::new([text.parse().map_err(io::Error::other)?]))
    }
    #[cached(ttl = 10)]
    async fn nothing() {}
    #[cached(ttl = 10)]
    async fn diverges(id: u8) -> Result<u8, &'static str> {
        return if id == 0 { Err("zero") } else { Ok(id) };
    }

    isolated(async {
        assert_eq!([sources!(parse("")), sources!(parse("1"))], [KEPT; 2]);
        assert_eq!(sources!(parse("x")), NOT_KEPT);
        assert_eq!(sources!(diverges(0)), NOT_KEPT);
        caches!(nothing(), ());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_that_is_not_send_leaves_the_future_send() {
    #[cached(ttl = 10, guard = DB, failure = any)]
    async fn guarded(text: &str) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }
    #[cached(ttl = 10, fallback = Ok(u8::try_from(text.len())?))]
    async fn lenient(text: String) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }
    #[cached(
        ttl = 10,
        stale_while_revalidate = 60,
        stale_if_error = 60,
        soft_timeout = 1
    )]
    async fn detached(text: &str) -> Result<u8, Box<dyn Error>> {
        Ok(text.parse()?)
    }

    isolated(async {
        caches!(async { guarded("1").await.ok() }, Some(1));
        assert!(guarded("x").await.is_err());
        assert_eq!(lenient("abc".into()).await.ok(), Some(3));
        revalidates!(async { detached("2").await.ok() }, Some(2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_usual_catch_all_errors_can_report_a_refusal() {
    #[cached(ttl = 10, refresh_ahead = 1, guard = DB, failure = |error| error.root_cause().is::<io::Error>())]
    async fn with_anyhow(text: &str) -> anyhow::Result<Option<u8>> {
        Ok(Some(text.parse()?))
    }
    #[cached(ttl = 10, refresh_ahead = 1, guard = &DB, failure = any)]
    async fn with_box(text: &str) -> Result<u8, Box<dyn Error + Send + Sync>> {
        Ok(text.parse()?)
    }

    isolated(async {
        assert_eq!(
            [sources!(with_anyhow("1")), sources!(with_box("1"))],
            [KEPT; 2]
        );
        assert_eq!(
            [sources!(with_anyhow("x")), sources!(with_box("x"))],
            [NOT_KEPT; 2]
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_may_borrow_from_an_argument() {
    #[cached(ttl = 10)]
    async fn parse(text: &str) -> Result<u8, &str> {
        text.parse().map_err(|_| text)
    }

    isolated(async {
        caches!(parse("1"), Ok(1));
        assert_eq!(parse(&String::from("x")).await, Err("x"));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_the_very_error_that_absent_builds_is_an_absence() {
    #[derive(Debug, PartialEq)]
    enum Failure {
        Message(String),
        Code { code: i32, id: u8 },
    }
    #[cached(ttl = 10, absent = Failure::Message(format!("no user {id}")))]
    async fn user(id: u8) -> Result<u8, Failure> {
        Err(Failure::Message(
            if id == 0 { "no user 0" } else { "timed out" }.into(),
        ))
    }
    #[cached(ttl = 10, refresh_ahead = 1, absent = Failure::Code { code: -1, id })]
    async fn order(id: u8, code: i32) -> Result<u8, Failure> {
        Err(Failure::Code { code, id })
    }

    isolated(async {
        caches!(user(0), Err(Failure::Message("no user 0".into())));
        assert_eq!(sources!(user(1)), NOT_KEPT);
        caches!(order(7, -1), Err(Failure::Code { code: -1, id: 7 }));
        assert_eq!(sources!(order(7, -2)), NOT_KEPT);
    })
    .await;
}
