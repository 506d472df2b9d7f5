use std::any::type_name;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{caches, isolated, revalidates};
use crate::library::{Key, Storable, cached, with_status};

#[tokio::test(start_paused = true)]
async fn instantiations_of_a_function_share_nothing() {
    #[cached(ttl = 10)]
    async fn describe<T, const N: usize>() -> String {
        format!("{} {N}", type_name::<T>())
    }
    #[cached(ttl = 10, stale_while_revalidate = 60)]
    async fn parse<T>(text: &str) -> Option<T>
    where
        T: FromStr + Serialize + DeserializeOwned + Clone + Send + Sync + 'static,
    {
        text.parse().ok()
    }
    #[cached(ttl = 10, stale_while_revalidate = 60)]
    async fn echo<T: Key + Storable>(borrowed: &T, owned: T) -> (T, T) {
        (borrowed.clone(), owned)
    }

    isolated(async {
        caches!(describe::<u8, 1>(), "u8 1".into());
        caches!(describe::<i8, 1>(), "i8 1".into());
        caches!(describe::<u8, 2>(), "u8 2".into());
        revalidates!(parse::<u16>("300"), Some(300));
        caches!(parse::<u8>("300"), None);
        revalidates!(echo(&1, 2), (1, 2));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn instantiations_of_an_impl_share_nothing() {
    struct Table<T>(PhantomData<T>);
    impl<T> Table<T> {
        #[cached(ttl = 10)]
        async fn name() -> String {
            type_name::<T>().into()
        }
    }

    isolated(async {
        caches!(Table::<u8>::name(), "u8".into());
        caches!(Table::<i8>::name(), "i8".into());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn closures_as_type_arguments_share_nothing() {
    #[cached(ttl = 10, skip(make))]
    async fn made(make: impl Fn() -> u8) -> u8 {
        make()
    }

    isolated(async {
        assert_eq!([made(|| 1).await, made(|| 2).await], [1, 2]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_error_behind_a_parameter_of_the_impl_is_not_cached() {
    struct Constant<T>(T);
    impl<T: Storable> Constant<T> {
        #[cached(ttl = 10, skip(self))]
        async fn get(&self) -> T {
            self.0.clone()
        }
    }

    isolated(async {
        assert_eq!(Constant(Err::<u8, u8>(1)).get().await, Err(1));
        assert_eq!(with_status(Constant(Ok::<u8, u8>(2)).get()).await.0, Ok(2));
        caches!(Constant(3).get(), 3);
    })
    .await;
}
