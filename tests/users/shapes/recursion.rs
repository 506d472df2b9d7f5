use std::future::Future;
use std::pin::Pin;

use super::{answers, caches, isolated, revalidates};
use crate::library::{Source, cached};

#[tokio::test(start_paused = true)]
async fn recursion_over_other_keys_needs_no_box_and_caches_each_step() {
    #[cached(ttl = 10)]
    async fn fibonacci(n: u64) -> u64 {
        if n < 2 {
            n
        } else {
            fibonacci(n - 1).await + fibonacci(n - 2).await
        }
    }

    isolated(async {
        caches!(fibonacci(50), 12_586_269_025);
        answers(fibonacci(10), Source::Local, 55).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_load_that_needs_its_own_key_does_not_hang() {
    #[cached(ttl = 10, skip(depth))]
    async fn ping(id: u8, depth: u8) -> u8 {
        if depth == 0 {
            id
        } else {
            pong(id, depth - 1).await + 1
        }
    }
    #[cached(ttl = 10, skip(depth))]
    async fn pong(id: u8, depth: u8) -> u8 {
        ping(id, depth).await
    }

    isolated(async {
        let start = tokio::time::Instant::now();
        caches!(ping(10, 3), 13);
        assert!(start.elapsed().is_zero());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn recursion_in_the_background_spells_out_its_future() {
    #[cached(ttl = 10, stale_while_revalidate = 60)]
    fn depth(n: u8) -> Pin<Box<dyn Future<Output = u8> + Send>> {
        Box::pin(async move { if n == 0 { 0 } else { depth(n - 1).await + 1 } })
    }

    isolated(async {
        revalidates!(depth(3), 3);
    })
    .await;
}
