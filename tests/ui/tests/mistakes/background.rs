use cache_layer::cached;

struct Connection(u8);

impl Connection {
    #[cached(ttl = 60, stale_while_revalidate = 5, skip(self))]
    async fn receiver(&self) -> u8 {
        self.0
    }
}

trait Database: Sync {
    fn count(&self) -> u8;
}

#[cached(ttl = 60, refresh_ahead = 5, skip(db))]
async fn object(db: &dyn Database) -> u8 {
    db.count()
}

fn main() {}
