//! The shop's gRPC services. They share their caches and their guard with the HTTP routes.

use std::time::Duration;

use cache_layer::{CacheLayer, Policy};
use sqlx::SqlitePool;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tower::Layer;

use self::proto::catalog_server::{Catalog, CatalogServer};
use self::proto::orders_server::{Orders, OrdersServer};
use self::proto::{Product, ProductId, Sales};
use super::{DB, ShopError, catalog, db};

/// The code generated from `proto/shop.proto`.
#[allow(missing_docs, reason = "generated")]
pub mod proto {
    tonic::include_proto!("shop");
}

/// `Catalog` calls a cached function. `Orders` reads the database every time, behind the guard,
/// and falls back on its last good reply.
pub fn routes(db: SqlitePool) -> Routes {
    let shop = Shop { db };
    let fallback_only = Policy::new(Duration::ZERO).stale_if_error(Duration::from_secs(3600));
    let orders = CacheLayer::grpc("orders")
        .method_with("/shop.Orders/GetSales", fallback_only)
        .guard(DB.clone())
        .layer(OrdersServer::new(shop.clone()));
    Routes::new(CatalogServer::new(shop)).add_service(orders)
}

#[derive(Clone)]
struct Shop {
    db: SqlitePool,
}

#[tonic::async_trait]
impl Catalog for Shop {
    async fn get_product(&self, request: Request<ProductId>) -> Result<Response<Product>, Status> {
        let product = catalog::product(&self.db, request.get_ref().id).await?;
        let product = product.ok_or(ShopError::NotFound)?;
        Ok(Response::new(Product {
            id: product.id,
            name: product.name,
            category: product.category,
            cents: product.cents,
        }))
    }
}

#[tonic::async_trait]
impl Orders for Shop {
    async fn get_sales(&self, request: Request<ProductId>) -> Result<Response<Sales>, Status> {
        let units = db::units_sold(&self.db, request.get_ref().id).await;
        let units = units.map_err(ShopError::from)?;
        Ok(Response::new(Sales { units }))
    }
}
