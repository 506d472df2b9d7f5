//! Entries that are built on other entries: an order is a layer over a basket, which reads rows.

use cache_layer::{Cache, CacheLayer, Source, Store, add_tag, cached, with_status};
use cache_layer_checker::{Nanos, RowId};
use serde::{Deserialize, Serialize};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, service_fn};

use super::origin::Db;
use super::tables::{self, GROUP, LASTING, Table};

/// The tables that a basket reads.
pub(super) const INPUTS: [Table; 5] = [
    Table::Products,
    Table::Stock,
    Table::Members,
    Table::Sessions,
    Table::Prices,
];

static ORDERS: Cache<u16, Basket> = Cache::new("order");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Basket {
    /// Each row that it shows, with its version.
    pub(super) rows: Vec<(RowId, u32)>,
    /// When it was built, if that was on a stale copy.
    pub(super) stale_at: Option<Nanos>,
}

#[cached(ttl = "1d", skip(db), dependencies = db.fleet.plan.has_dependencies)]
pub(super) async fn basket(db: Db, id: u16) -> Basket {
    let own = Table::Baskets.row(id);
    let mut rows = vec![(own, db.version(own))];
    let group = id / GROUP;
    let ids = Vec::from_iter(group * GROUP..(group + 1) * GROUP);
    let (products, stock, member) = tokio::join!(
        tables::products(&db, group, ids),
        tables::stock(&db, id),
        tables::member(&db, id),
    );
    let mut found = Vec::from_iter(products.into_values().chain([stock]).chain(member));
    let mut stale_at = None;
    match id % 4 {
        1 => found.push(tables::session(&db, id).await),
        3 => {
            let (price, status) = with_status(tables::price(&db, id)).await;
            found.extend(price.ok());
            stale_at = status
                .filter(|it| it.source == Source::Stale)
                .map(|_| db.now());
        }
        _ => {}
    }
    add_tag(format_args!("basket:{id}"));
    rows.extend(found.iter().map(|row| (row.id, row.version)));
    rows.sort_unstable();
    Basket { rows, stale_at }
}

pub(super) type Orders = BoxCloneSyncService<u16, Basket, BoxError>;

pub(super) fn orders(db: &Db, store: &Store) -> Orders {
    let layer = CacheLayer::new(ORDERS.clone(), |id: &u16| Some(*id));
    let layer = layer.dependencies(db.fleet.plan.has_dependencies);
    let db = db.clone();
    let service = service_fn(move |id| {
        let db = db.clone();
        async move { Ok::<_, BoxError>(basket(db, id).await) }
    });
    Orders::new(layer.store(store.clone()).policy(LASTING).layer(service))
}
