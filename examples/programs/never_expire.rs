//! A key that never expires, so that no reader ever waits for it. It is refreshed after each
//! write, and on a timer for the writes that this program does not see.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use cache_layer::{cached, refresh};
use tokio::time::sleep;

/// Stands for a row in a database.
static DISCOUNT: AtomicU32 = AtomicU32::new(10);

#[cached(ttl = forever)]
async fn discount() -> u32 {
    sleep(Duration::from_millis(100)).await;
    DISCOUNT.load(Relaxed)
}

async fn set_discount(percent: u32) {
    DISCOUNT.store(percent, Relaxed);
    // Unlike an invalidation, this leaves readers the old value until the new one is there.
    refresh(discount()).await;
}

#[tokio::main]
async fn main() {
    println!("at the start: {}%", discount().await);
    tokio::spawn(async {
        loop {
            sleep(Duration::from_secs(1)).await;
            refresh(discount()).await;
        }
    });

    set_discount(20).await;
    println!("after our own write: {}%", discount().await);

    DISCOUNT.store(30, Relaxed);
    println!("after another program's write: {}%", discount().await);
    while discount().await != 30 {
        sleep(Duration::from_millis(50)).await;
    }
    println!("after the timer: {}%", discount().await);
}
