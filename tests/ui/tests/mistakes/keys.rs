use cache_layer::{Cache, cached};

struct Tenant(u8);

#[cached(ttl = 60)]
async fn not_a_key(tenant: &Tenant, id: u8) -> u8 {
    tenant.0 + id
}

#[cached(ttl = 60)]
async fn float(price: f64) -> u8 {
    price as u8
}

static SIZES: Cache<Vec<u8>, usize> = Cache::new("size");

#[cached(ttl = 60, cache = SIZES)]
async fn unordered(ids: std::collections::HashSet<u8>) -> usize {
    ids.len()
}

fn main() {}
