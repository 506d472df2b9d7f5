use cache_layer::{Guard, cached};

#[cached(ttl = 60, guard = db, failure = any, skip(db))]
async fn no_result(db: &Guard) -> u8 {
    1
}

struct Failure;

#[cached(ttl = 60, guard = db, failure = any, skip(db))]
async fn no_conversion(db: &Guard) -> Result<u8, Failure> {
    Err(Failure)
}

#[cached(ttl = 60, validate = id > 0)]
async fn no_none(id: u8) -> u8 {
    id
}

const HOUR: &str = "1h";

#[cached(ttl = HOUR)]
async fn not_a_duration() {}

fn main() {}
