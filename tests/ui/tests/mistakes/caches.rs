use cache_layer::{Cache, cached};

static NAMES: Cache<u64, String> = Cache::new("name");

#[cached(ttl = 60, cache = NAMES)]
async fn other_key(id: u32) -> String {
    id.to_string()
}

#[cached(ttl = 60, cache = NAMES)]
async fn other_value(id: u64) -> Option<String> {
    Some(id.to_string())
}

fn main() {}
