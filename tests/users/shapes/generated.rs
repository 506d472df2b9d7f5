use std::collections::HashMap;

use super::{caches, isolated, revalidates};
use crate::library::cached;

#[tokio::test(start_paused = true)]
async fn functions_from_one_macro_have_caches_of_their_own() {
    macro_rules! scaled {
        ($name:ident, $ttl:expr, $factor:expr) => {
            #[cached(ttl = $ttl * 2, stale_while_revalidate = 60, tags = ["n:{n}"])]
            async fn $name(n: u8) -> u8 {
                n * $factor
            }
        };
    }
    scaled!(double, 5, 2);
    scaled!(triple, 4 + 1, 1 + 2);

    isolated(async {
        caches!(double(2), 4);
        caches!(triple(2), 6);
        super::sleep(9).await;
        super::answers(triple(2), crate::library::Source::Local, 6).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn every_part_of_a_function_can_be_a_fragment() {
    macro_rules! method {
        ($ttl:expr, $local:literal, $name:ident($this:ident, $argument:ident: $ty:ty) -> $output:ty $body:block) => {
            #[cached(ttl = $ttl, stale_while_revalidate = 60, local = $local, key = ($this.0, $argument))]
            async fn $name(&$this, $argument: $ty) -> $output $body
        };
    }
    #[derive(Clone)]
    struct Base(usize);
    impl Base {
        method!(|_| 10, true, plus(self, text: &str) -> Result<usize, ()> { Ok(self.0 + text.len()) });
    }

    isolated(async {
        revalidates!(Base(1).plus("ab"), Ok(3));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_crate_names_the_library_by_path() {
    macro_rules! hourly {
        ($function:item) => {
            #[$crate::library::cached(ttl = "1h", crate = $crate::library)]
            $function
        };
    }
    hourly! {
        async fn square(n: u8) -> u8 { n * n }
    }

    isolated(async {
        caches!(square(3), 9);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_batch_compiles_as_a_method_and_in_the_background() {
    #[derive(Clone)]
    struct Offset(u8);
    impl Offset {
        #[cached(ttl = 10, batch = ids, key = (self.0, label, ids), stale_while_revalidate = 60)]
        async fn each(&self, label: &str, ids: &[u8]) -> Result<HashMap<u8, String>, String> {
            let item = |id: &u8| (*id, format!("{label}{}", id + self.0));
            Ok(ids.iter().map(item).collect())
        }
    }

    isolated(async {
        for (offset, expected) in [(1, "n2"), (2, "n3"), (1, "n2")] {
            assert_eq!(
                Offset(offset).each("n", &[1, 2]).await.unwrap()[&1],
                expected
            );
        }
    })
    .await;
}
