use std::time::Duration;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `Duration` or a whole number of seconds"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Duration;
}

#[diagnostic::do_not_recommend]
impl IntoDuration for Duration {
    fn into_duration(self) -> Duration {
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoDuration for &Duration {
    fn into_duration(self) -> Duration {
        *self
    }
}

macro_rules! seconds {
    ($($int:ty)+) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoDuration for $int {
            /// A time that has already passed is zero.
            fn into_duration(self) -> Duration {
                Duration::from_secs(self.try_into().unwrap_or(0))
            }
        }

        #[diagnostic::do_not_recommend]
        impl IntoDuration for &$int {
            fn into_duration(self) -> Duration {
                (*self).into_duration()
            }
        }
    )+};
}

seconds!(u8 u16 u32 u64 usize i32 i64);

pub fn duration(duration: impl IntoDuration) -> Duration {
    duration.into_duration()
}
