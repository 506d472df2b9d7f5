use std::future::Future;
use std::sync::Arc;

use async_trait::async_trait;
use tracing::instrument;

use super::{caches, isolated, revalidates};
use crate::library::cached;

#[derive(Clone, Debug)]
struct Number<const N: u8>;

#[tokio::test(start_paused = true)]
async fn native_traits_cache_for_each_implementor() {
    trait Native {
        const BASE: u8;
        type Error;

        async fn required(&self, n: u8) -> Result<u8, Self::Error>;

        #[cached(ttl = 10, skip(self))]
        async fn inherited(&self, n: u8) -> u8 {
            Self::BASE + n
        }

        #[cached(ttl = 10, stale_while_revalidate = 60, skip(self))]
        fn spelled_out(&self, text: &str) -> impl Future<Output = Option<u8>> + Send
        where
            Self: Clone + Send + Sync + 'static,
        {
            async move { self.required_now(text) }
        }

        fn required_now(&self, text: &str) -> Option<u8> {
            Some(Self::BASE + text.parse::<u8>().ok()?)
        }
    }
    impl<const N: u8> Native for Number<N> {
        const BASE: u8 = N;
        type Error = String;

        #[cached(ttl = 10, stale_while_revalidate = 60, skip(self))]
        async fn required(&self, n: u8) -> Result<u8, Self::Error> {
            Ok(N * n)
        }
    }

    isolated(async {
        revalidates!(Number::<2>.required(5), Ok(10));
        revalidates!(Number::<3>.required(5), Ok(15));
        caches!(Number::<2>.inherited(5), 7);
        caches!(Number::<3>.inherited(5), 8);
        revalidates!(Number::<2>.spelled_out("5"), Some(7));
    })
    .await;
}

#[async_trait]
trait Boxed: Send + Sync {
    fn base(&self) -> u8;

    async fn borrowed(&self, text: &str, pair: &(u8, u8)) -> Option<String>;
    async fn patterns(&self, pair: (u8, u8), n: u8, unused: f32) -> u8;
    async fn detached(self: Arc<Self>, pair: (u8, u8), n: u8, text: &str) -> String;
    async fn exclusive(&mut self, n: u8);
    async fn traced_above(&self, pair: (u8, u8), unused: f32) -> u8;
    async fn traced_below(&self, pair: (u8, u8)) -> u8;

    #[cached(ttl = 10, skip(self))]
    async fn provided(&self, n: u8) -> Result<u8, String> {
        Ok(self.base() + n)
    }
}

#[async_trait]
impl<const N: u8> Boxed for Number<N> {
    fn base(&self) -> u8 {
        N
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, key = (self.base(), text, a, b))]
    async fn borrowed(&self, text: &str, (a, b): &(u8, u8)) -> Option<String> {
        Some(format!("{text}{}", self.base() + a + b))
    }

    #[cached(ttl = 10, skip(self), tags = ["b:{b}"])]
    async fn patterns(&self, (a, mut b): (u8, u8), mut n: u8, _: f32) -> u8 {
        (b, n) = (b + 1, n + 1);
        a + b + n
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, skip(self))]
    async fn detached(self: Arc<Self>, (a, mut b): (u8, u8), mut n: u8, text: &str) -> String {
        (b, n) = (b + 1, n + 1);
        format!("{text}{}", self.base() + a + b + n)
    }

    #[cached(ttl = 10, skip(self))]
    async fn exclusive(&mut self, n: u8) {
        assert_eq!(self.base(), n);
    }

    #[instrument]
    #[cached(ttl = 10, stale_while_revalidate = 60, skip(self))]
    async fn traced_above(&self, (a, b): (u8, u8), _: f32) -> u8 {
        self.base() + a + b
    }

    #[cached(ttl = 10, stale_while_revalidate = 60, skip(self))]
    #[instrument(skip_all)]
    async fn traced_below(&self, (a, b): (u8, u8)) -> u8 {
        self.base() + a + b
    }
}

#[tokio::test(start_paused = true)]
async fn async_trait_methods_take_every_kind_of_argument() {
    isolated(async {
        let object: Arc<dyn Boxed> = Arc::new(Number::<1>);
        revalidates!(object.borrowed("t", &(2, 3)), Some("t6".into()));
        caches!(object.patterns((1, 1), 1, 0.5), 5);
        caches!(object.patterns((1, 2), 1, 0.5), 6);
        revalidates!(object.clone().detached((1, 1), 1, "t"), "t6".into());
        revalidates!(object.clone().detached((2, 1), 1, "t"), "t7".into());
        caches!(Number::<4>.exclusive(4), ());
        caches!(object.provided(1), Ok(2));
        caches!(Number::<2>.provided(1), Ok(3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_pattern_stays_in_the_key_under_async_trait_and_instrument() {
    isolated(async {
        for b in [1, 2] {
            revalidates!(Number::<1>.traced_above((1, b), 0.5), 2 + b);
            revalidates!(Number::<1>.traced_below((1, b)), 2 + b);
        }
    })
    .await;
}
