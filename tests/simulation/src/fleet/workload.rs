//! The calls that one process makes. They arrive at their own pace, however slow the answers are.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::{Method, Request};
use cache_layer::relay::Hold;
use cache_layer::{Invalidation, Source, Switch, refresh, with_status};
use cache_layer_checker::{Answer, What};
use fastrand::Rng;
use futures_util::future::{BoxFuture, poll_immediate};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::baskets::{self, Basket, Orders};
use super::origin::{Db, Failure, Row};
use super::tables::{self, GROUP, Pages, Quotes, Table};
use super::tables::{LASTING, MEMBERS, PRICES, PRODUCTS, QUOTES, SESSIONS, STOCK};
use crate::Process;

const PRODUCT_COUNT: u16 = 48;

/// The calls of one burst.
const BURST: u64 = 100;

/// The most keys that a process goes on reading.
const HOT_KEYS: usize = 32;

/// Their hits take many times as long as others, so only one round in eight reads them.
const COSTLY_HITS: [Table; 3] = [Table::Prices, Table::Pages, Table::Baskets];

pub(super) struct Client {
    db: Db,
    process: Process,
    quotes: Quotes,
    pages: Pages,
    orders: Orders,
    /// The keys that it was last asked for, but for those that it has missed since.
    hot: Mutex<VecDeque<(Table, u16)>>,
}

impl Client {
    pub(super) fn start(db: Db, process: &Process, place: usize) {
        if db.fleet.plan.tables.contains(&Table::Members) {
            process.spawn(tables::maintain_filter(db.clone()));
        }
        let client = Self {
            quotes: tables::quotes(&db, &process.store),
            pages: tables::pages(&db, &process.store),
            orders: baskets::orders(&db, &process.store),
            process: process.clone(),
            hot: Mutex::default(),
            db,
        };
        let client = Arc::new(client);
        let fleet = &client.db.fleet;
        fleet.clients.lock().insert(place, Arc::downgrade(&client));
        process.spawn(client.clone().make_calls());
        process.spawn(client.clone().read_hot_keys());
        process.spawn(client.clone().watch_fleet());
    }

    /// Now and then an operator looks at the fleet, and steers it, from this process.
    async fn watch_fleet(self: Arc<Self>) {
        let fleet = &self.db.fleet;
        let (mut rng, processes) = (fleet.world.rng(), u64::from(fleet.plan.processes));
        loop {
            sleep(Duration::from_millis(rng.u64(..20_000 * processes))).await;
            if fleet.is_over() {
                return;
            }
            if let Ok(seen) = self.process.store.fleet().await {
                let own = seen.iter().filter(|it| it.id == seen[0].id);
                assert_eq!(own.count(), 1, "a process is listed once");
            }
            // Neither changes what calls may do, so the promises must hold through them.
            drop(self.process.store.switch_everywhere(Switch::On).await);
            let guard = &self.db.guard;
            guard.reconfigure(guard.settings()).expect("valid limits");
        }
    }

    async fn make_calls(self: Arc<Self>) {
        let fleet = &self.db.fleet;
        let (plan, mut rng) = (&fleet.plan, fleet.world.rng());
        let interval = 1_000_000 * u64::from(plan.processes) / plan.calls_per_second;
        let mut pause = 0;
        while !fleet.is_over() {
            let table = plan.tables[rng.usize(..plan.tables.len())];
            let calls = if rng.u64(..5 * BURST) == 0 { BURST } else { 1 };
            for _ in 0..calls {
                let writes = rng.u64(..plan.calls_per_write) == 0;
                let key = self.pick(table);
                self.process.spawn(self.clone().call(table, key, writes));
                if writes && rng.u8(..3) == 0 {
                    self.write_again(table, key, &mut rng);
                }
            }
            pause += rng.u64(..=2 * interval);
            if pause >= 1000 {
                sleep(Duration::from_millis(pause / 1000)).await;
                pause %= 1000;
            }
        }
    }

    /// Has any process write the key while the loads that follow a first write may be running.
    fn write_again(&self, table: Table, key: u16, rng: &mut Rng) {
        let fleet = &self.db.fleet;
        let place = rng.usize(..usize::from(fleet.plan.processes));
        let Some(client) = fleet.clients.lock().get(&place).and_then(Weak::upgrade) else {
            return;
        };
        let latency = fleet.plan.network.latency.as_millis() as u64;
        let pause = Duration::from_millis(rng.u64(..=5 * latency + 5));
        client.process.clone().spawn(async move {
            sleep(pause).await;
            client.call(table, key, true).await;
        });
    }

    /// Reads each hot key in turn, with a pause after each round. That shows when a copy goes, and
    /// has a miss follow closely on its invalidation.
    fn read_hot_keys(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let fleet = &self.db.fleet;
            let (plan, mut rng, mut round) = (&fleet.plan, fleet.world.rng(), Vec::new());
            let interval = 1_000_000 * u64::from(plan.processes) / plan.hot_reads_per_second;
            while !fleet.is_over() {
                round.clear();
                let is_full = rng.u8(..8) == 0;
                let is_read = |(table, _): &(Table, u16)| is_full || !COSTLY_HITS.contains(table);
                round.extend(self.hot.lock().iter().copied().filter(is_read));
                let micros = rng.u64(..=2 * interval * round.len().max(HOT_KEYS / 4) as u64);
                sleep(Duration::from_millis(1.max(micros / 1000))).await;
                for &(table, key) in &round {
                    let mut read = pin!(self.read_again(table, key));
                    if poll_immediate(&mut read).await.is_none() {
                        // This task waits for the answer, and another takes its place.
                        self.hot.lock().retain(|hot| *hot != (table, key));
                        self.process.spawn(self.clone().read_hot_keys());
                        return read.await;
                    }
                }
            }
        })
    }

    fn note_hot(&self, table: Table, key: u16) {
        let mut hot = self.hot.lock();
        if !hot.contains(&(table, key)) {
            hot.truncate(HOT_KEYS - 1);
            hot.push_front((table, key));
        }
    }

    /// Half of the calls go to a few keys, for the races. The other keys are written seldom, so
    /// that an old value would stay for long enough to be seen.
    fn pick(&self, table: Table) -> u16 {
        let count = match table {
            Table::Products | Table::Sessions => PRODUCT_COUNT,
            Table::Members => tables::MEMBER_COUNT,
            Table::Articles => return self.db.below(self.db.fleet.plan.articles),
            Table::Rates | Table::Reports => 3,
            Table::Prices | Table::Stock | Table::Quotes | Table::Pages | Table::Baskets => 8,
        };
        self.db.below([count, 2][usize::from(self.db.below(2))])
    }

    async fn call(self: Arc<Self>, table: Table, key: u16, writes: bool) {
        if writes {
            Box::pin(self.write(table, key)).await;
        }
        match self.db.below(40) {
            0..4 if table == Table::Products => Box::pin(self.read_group(key / GROUP)).await,
            4 if table == Table::Baskets => {
                let patience = Duration::from_millis(self.db.below(20).into());
                drop(Box::pin(timeout(patience, self.read_basket(key))).await);
            }
            _ if table == Table::Baskets => Box::pin(self.read_basket(key)).await,
            4 => Box::pin(self.read_impatiently(table, key)).await,
            _ => self.read(table, key).await,
        }
        self.note_hot(table, key);
    }

    /// Asks for no status unless the answer may be stale, since a call that does takes the full
    /// read path even for a hit.
    async fn read_again(&self, table: Table, key: u16) {
        match table {
            Table::Baskets => Box::pin(self.read_basket(key)).await,
            Table::Prices => Box::pin(self.read(table, key)).await,
            _ => {
                let began = self.db.now();
                let answer = self.get(table, key).await;
                (self.db).record_call(began, [What::Read(table.row(key), answer)]);
            }
        }
    }

    async fn read(&self, table: Table, key: u16) {
        let began = self.db.now();
        let answer = match with_status(self.get(table, key)).await {
            (Answer::Fresh(row, version), Some(status)) if status.source == Source::Stale => {
                Answer::Stale(row, version)
            }
            (answer, _) => answer,
        };
        (self.db).record_call(began, [What::Read(table.row(key), answer)]);
    }

    /// Reads a basket, alone or inside an order.
    async fn read_basket(&self, key: u16) {
        let (began, is_outer) = (self.db.now(), self.db.below(2) == 1);
        let read = async {
            match is_outer {
                false => baskets::basket(self.db.clone(), key).await,
                true => self.orders.clone().oneshot(key).await.expect("an order"),
            }
        };
        let (Basket { rows, stale_at }, status) = with_status(read).await;
        let is_stale = status.is_some_and(|status| status.source == Source::Stale);
        let inputs = rows.into_iter().map(|(row, version)| match is_stale {
            true => What::Input(row, Answer::Stale(row, version)),
            false => What::Input(row, Answer::Fresh(row, version)),
        });
        let basis = stale_at.map(|built_at| What::BuiltOnStale {
            built_at,
            is_labelled: is_stale,
            is_outer,
        });
        self.db.record_call(began, inputs.chain(basis));
    }

    async fn read_impatiently(&self, table: Table, key: u16) {
        let (began, patience) = (self.db.now(), self.db.below(20).into());
        let read = timeout(Duration::from_millis(patience), self.read(table, key));
        if read.await.is_err() {
            (self.db).record_call(began, [What::Read(table.row(key), Answer::Cancelled)]);
        }
    }

    async fn read_group(&self, group: u16) {
        let (began, keys) = (self.db.now(), group * GROUP..(group + 1) * GROUP);
        let mut rows = tables::products(&self.db, group, keys.clone().collect()).await;
        let reads = keys.map(|key| {
            let answer = self.product_answer(key, rows.remove(&key));
            What::Read(Table::Products.row(key), answer)
        });
        self.db.record_call(began, reads);
    }

    /// An absence shows no version, so it is taken for the latest that it can have been.
    fn product_answer(&self, key: u16, found: Option<Row>) -> Answer {
        let row = Table::Products.row(key);
        match found {
            Some(found) => fresh(&found),
            None => tables::last_absence(self.db.version(row))
                .map_or(Answer::Denied, |version| Answer::Fresh(row, version)),
        }
    }

    async fn get(&self, table: Table, key: u16) -> Answer {
        let db = &self.db;
        match table {
            Table::Products => {
                self.product_answer(key, tables::product(db, key / GROUP, key).await)
            }
            Table::Prices => match tables::price(db, key).await {
                Ok(row) => fresh(&row),
                Err(Failure::Origin(process, at)) => Answer::Failed(process, at),
                Err(Failure::Refused) => Answer::Refused,
            },
            Table::Stock => fresh(&tables::stock(db, key).await),
            Table::Members => match tables::member(db, key).await {
                Some(row) => fresh(&row),
                None if key.is_multiple_of(2) => Answer::Denied,
                None => Answer::Fresh(table.row(key), 0),
            },
            Table::Quotes => {
                let row = self.quotes.clone().oneshot(key).await;
                fresh(&row.expect("a quote"))
            }
            Table::Pages => {
                let page = self.request(Method::GET, key).await;
                let parse = |(row, version): (&str, &str)| {
                    Some(Answer::Fresh(row.parse().ok()?, version.parse().ok()?))
                };
                page.split_once(' ').and_then(parse).expect("a page")
            }
            Table::Sessions => fresh(&tables::session(db, key).await),
            Table::Baskets => unreachable!("a basket is several rows"),
            Table::Rates => fresh(&tables::rate(db, key).await),
            Table::Reports => fresh(&tables::report(db, key).await),
            Table::Articles => {
                let row = tables::article(db, key).await;
                db.note_copy(&row);
                fresh(&row)
            }
        }
    }

    async fn request(&self, method: Method, key: u16) -> String {
        let request = Request::builder().method(method).uri(format!("/{key}"));
        let request = request.body(Body::empty()).expect("a valid request");
        let Ok(response) = self.pages.clone().oneshot(request).await;
        let body = to_bytes(response.into_body(), usize::MAX).await;
        String::from_utf8_lossy(&body.expect("a whole body")).into_owned()
    }

    /// Commits, and tells the cache in one of the ways that the table has.
    async fn write(&self, table: Table, key: u16) {
        let (db, store) = (&self.db, &self.process.store);
        let (one, group) = (key..key + 1, key / GROUP);
        match (table, db.below(100)) {
            (Table::Members, _) if db.fleet.plan.forgets_writes => drop(db.commit(table.row(key))),
            (Table::Products, 0) => {
                let all = 0..PRODUCT_COUNT;
                self.commit(table, all, PRODUCTS.clear()).await;
            }
            (Table::Products, 1..20) => {
                let keys = group * GROUP..(group + 1) * GROUP;
                let tag = format!("group:{group}");
                self.commit(table, keys, store.invalidate_tag(tag)).await;
            }
            (Table::Products, 20..30) => {
                let keys = group * GROUP..(group + 1) * GROUP;
                let changes = Invalidation::new().keys(&PRODUCTS, &Vec::from_iter(keys.clone()));
                self.commit(table, keys, changes.apply()).await;
            }
            (Table::Products, 90..) => {
                let changes = Invalidation::new().key(&PRODUCTS, &key);
                let hold = Hold::new(&changes);
                let seen = async {
                    sleep(Duration::from_millis(20)).await;
                    let delivered = changes.apply().await;
                    drop(hold);
                    delivered
                };
                self.commit(table, one, seen).await;
            }
            (Table::Products | Table::Members, 30..55) => {
                let reload = async { Ok::<_, ()>(refresh(self.get(table, key)).await) };
                self.commit(table, one, reload).await;
            }
            (Table::Products, _) => self.commit(table, one, PRODUCTS.invalidate(&key)).await,
            (Table::Members, _) => self.commit(table, one, MEMBERS.invalidate(&key)).await,
            (Table::Prices, _) => self.commit(table, one, PRICES.invalidate(&key)).await,
            (Table::Quotes, _) => self.commit(table, one, QUOTES.invalidate(&key)).await,
            (Table::Sessions, _) => self.commit(table, one, SESSIONS.invalidate(&key)).await,
            (Table::Stock, _) => {
                // Two calls of `set` must not overtake each other.
                if let Ok(_lock) = db.fleet.stock_lock.try_lock() {
                    let set = async { STOCK.set(&key, db.row(table.row(key)), LASTING).await };
                    self.commit(table, one, set).await;
                }
            }
            (Table::Pages, 0..50) => {
                let tag = format!("page/{key}");
                self.commit(table, one, store.invalidate_tag(tag)).await;
            }
            (Table::Pages, _) => {
                let put = async { Ok::<_, ()>(self.request(Method::PUT, key).await) };
                self.commit(table, one, put).await;
            }
            (Table::Baskets, 0..20) => {
                let tag = format!("basket:{key}");
                self.commit(table, one, store.invalidate_tag(tag)).await;
            }
            (Table::Baskets, _) => {
                let input = baskets::INPUTS[usize::from(db.below(baskets::INPUTS.len() as u16))];
                Box::pin(self.write(input, key)).await;
            }
            (Table::Rates | Table::Reports | Table::Articles, _) => {}
        }
    }

    async fn commit<T, E>(
        &self,
        table: Table,
        keys: impl Iterator<Item = u16>,
        tell: impl Future<Output = Result<T, E>>,
    ) {
        let rows = keys.map(|key| table.row(key));
        let versions: Vec<_> = rows.map(|row| (row, self.db.commit(row))).collect();
        let mut write = Write {
            db: &self.db,
            began: self.db.now(),
            versions,
            is_ok: false,
        };
        write.is_ok = tell.await.is_ok();
    }
}

/// Records a write however it ends: one whose process is killed may still fence a load.
struct Write<'a> {
    db: &'a Db,
    began: u64,
    versions: Vec<(u16, u32)>,
    is_ok: bool,
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let rows = self.versions.iter();
        let writes = rows.map(|&(row, version)| What::Write(row, version, self.is_ok));
        self.db.record_call(self.began, writes);
    }
}

fn fresh(row: &Row) -> Answer {
    Answer::Fresh(row.id, row.version)
}
