use cache_layer::{Cache, cached};

#[derive(Clone)]
struct NoSerde;

struct NoClone;

#[cached(ttl = 60)]
async fn not_storable() -> Result<Option<NoSerde>, String> {
    Ok(None)
}

static DECLARED: Cache<u8, NoClone> = Cache::new("declared");

#[cached(ttl = 60, cache = DECLARED, refresh_ahead = 5)]
async fn nothing_derived(_id: u8) -> NoClone {
    NoClone
}

#[cached(ttl = 60, local = true)]
async fn not_clone() -> Option<NoClone> {
    None
}

fn main() {}
