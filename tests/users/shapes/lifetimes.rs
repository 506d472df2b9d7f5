// Types with a lifetime in them, even an unwritten `'static`, make `Send` hard to prove.

use std::borrow::Cow;
use std::collections::HashMap;
use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use super::{caches, isolated, revalidates};
use crate::library::{Cache, cached};

type BoxError = Box<dyn Error + Send + Sync>;
type Text = Cow<'static, str>;

#[tokio::test(start_paused = true)]
async fn values_with_lifetimes_leave_the_future_send() {
    static TEXTS: Cache<String, Option<Text>> = Cache::new("text");

    #[cached(ttl = |text| text.len(), cache = TEXTS)]
    async fn text(id: &str) -> Result<Option<Text>, BoxError> {
        Ok(Some(id.to_owned().into()))
    }
    #[cached(ttl = 10, stale_while_revalidate = 60, local = true)]
    async fn object(id: u8) -> Result<Arc<dyn Display + Send + Sync>, BoxError> {
        Ok(Arc::new(id))
    }

    isolated(async {
        caches!(async { text("abc").await.unwrap() }, Some("abc".into()));
        revalidates!(async { object(1).await.unwrap().to_string() }, "1".into());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn keys_with_lifetimes_leave_the_future_send() {
    #[derive(Clone, PartialEq, Eq, Hash, serde::Serialize)]
    struct Table(&'static str);

    #[cached(ttl = 10)]
    async fn inline(table: Table, pair: (Text, u8)) -> usize {
        table.0.len() + pair.0.len()
    }
    #[cached(ttl = 10, stale_while_revalidate = 60)]
    async fn detached(table: &Table) -> usize {
        table.0.len()
    }

    isolated(async {
        caches!(inline(Table("a"), ("b".into(), 1)), 2);
        revalidates!(detached(&Table("a")), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn batches_with_lifetimes_leave_the_future_send() {
    #[cached(ttl = 10, batch = ids)]
    async fn inline(prefix: &str, ids: &[u8]) -> Result<HashMap<u8, Text>, BoxError> {
        Ok(ids
            .iter()
            .map(|id| (*id, format!("{prefix}{id}").into()))
            .collect())
    }
    #[cached(ttl = 10, batch = ids, refresh_ahead = 1)]
    async fn detached(ids: Vec<u8>) -> Result<HashMap<u8, Text>, Box<dyn Error>> {
        Ok(ids.into_iter().map(|id| (id, "x".into())).collect())
    }

    isolated(async {
        assert_eq!(inline("n", &[1]).await.unwrap()[&1], "n1");
        assert_eq!(detached(vec![1]).await.unwrap()[&1], "x");
    })
    .await;
}
