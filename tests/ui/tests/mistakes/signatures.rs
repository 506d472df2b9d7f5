use cache_layer::cached;

#[cached(ttl = 60)]
fn not_async() -> u8 {
    1
}

// The function is still there for its callers.
fn caller() -> u8 {
    not_async()
}

#[cached(ttl = 60)]
struct NotAFunction;

struct Shop(u8);

impl Shop {
    #[cached(ttl = 60)]
    async fn self_left_out(&self) -> u8 {
        self.0
    }

    #[cached(ttl = 60, refresh_ahead = 5, skip(self))]
    async fn exclusive_in_the_background(&mut self) -> u8 {
        self.0
    }
}

#[cached(ttl = 60, key = id)]
async fn argument_left_out(tenant: u8, id: u8) -> u8 {
    tenant + id
}

#[cached(ttl = 60, skip(pool))]
async fn no_such_argument(db: u8) -> u8 {
    db
}

#[cached(ttl = 60)]
async fn bare_parameter<T: Default>() -> T {
    T::default()
}

#[cached(ttl = 60)]
async fn opaque() -> impl Sized {}

fn main() {}
