//! A page and a few routes for operators.

mod controls;
mod history;
mod page;
mod shared;
mod typed;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::task::{JoinError, spawn_blocking};

use self::history::{History, Sample};
use self::shared::Shared;
use super::{Inspection, ProcessSnapshot, Snapshot};
use crate::{Error, ErrorKind, Store};

type Authorize = dyn Fn(&Parts) -> bool + Send + Sync;

/// An axum router that shows a store to operators: a page with the diagnosis, live charts, the
/// caches and the fleet, and the [`Snapshot`] as JSON.
///
/// Whoever reaches it can read keys and the text of the origin's errors, so serve it on a private
/// port or behind your own authentication. It changes nothing without [`controls`](Self::controls).
///
/// ```
/// use axum::Router;
/// use cache_layer::{Admin, Store};
///
/// let app: Router = Router::new().nest("/cache", Admin::new(Store::current()).router());
/// ```
#[derive(Clone)]
#[must_use = "nothing is served before `router`"]
pub struct Admin {
    store: Store,
    authorize: Option<Arc<Authorize>>,
}

/// What the routes share.
#[derive(Clone)]
struct Routes {
    admin: Admin,
    history: Arc<History>,
    snapshot: Shared<Result<Snapshot, Failure>>,
    fleet: Shared<Result<Vec<ProcessSnapshot>, Failure>>,
}

impl Admin {
    /// An admin for `store`, which is read-only until it is given [`controls`](Self::controls).
    pub fn new(store: Store) -> Self {
        Self {
            store,
            authorize: None,
        }
    }

    /// Turns on the controls, for the requests that `authorize` accepts: invalidating, clearing,
    /// the switch and the breakers.
    ///
    /// It is asked before each control, and whenever the page asks whether to show them. Each
    /// control is logged, and none is taken from a page of another origin.
    ///
    /// ```
    /// use cache_layer::{Admin, Store};
    ///
    /// /// Your authentication middleware inserts this.
    /// #[derive(Clone)]
    /// struct OnCall;
    ///
    /// let admin = Admin::new(Store::current())
    ///     .controls(|request| request.extensions.get::<OnCall>().is_some());
    /// ```
    pub fn controls(self, authorize: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        Self {
            authorize: Some(Arc::new(authorize)),
            ..self
        }
    }

    /// The routes, which work under any prefix.
    ///
    /// Until the router is dropped, a thread keeps the last five minutes for the charts.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let history = History::start(self.store.clone());
        Router::new()
            .route("/", get(page::serve))
            .route("/snapshot", get(snapshot))
            .route("/fleet", get(fleet))
            .route("/key", get(key))
            .route("/live", get(live))
            .route("/control", post(controls::serve))
            .layer(middleware::map_response(keep_private))
            .with_state(Routes {
                admin: self,
                history,
                snapshot: Shared::default(),
                fleet: Shared::default(),
            })
    }

    fn allows(&self, request: &Parts) -> bool {
        (self.authorize.as_ref()).is_some_and(|authorize| authorize(request))
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin")
            .field("store", &self.store)
            .field("has_controls", &self.authorize.is_some())
            .finish()
    }
}

async fn keep_private(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Why a request was not carried out, as plain text.
#[derive(Clone)]
struct Failure(StatusCode, String);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, error.to_string())
    }
}

impl From<JoinError> for Failure {
    fn from(_: JoinError) -> Self {
        let text = "a key panicked, or the runtime is shutting down";
        Self(StatusCode::INTERNAL_SERVER_ERROR, text.to_owned())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

async fn snapshot(State(routes): State<Routes>) -> Result<Json<Snapshot>, Failure> {
    let store = routes.admin.store;
    // It walks the local tiers, which takes a while if they are large.
    let work = async { Ok(spawn_blocking(move || store.snapshot()).await?) };
    routes.snapshot.get(work).await?.map(Json)
}

async fn fleet(State(routes): State<Routes>) -> Result<Json<Vec<ProcessSnapshot>>, Failure> {
    let store = routes.admin.store;
    let work = async move { Ok(store.fleet().await?) };
    routes.fleet.get(work).await?.map(Json)
}

#[derive(Deserialize)]
struct KeyQuery {
    key: String,
}

#[derive(Serialize)]
struct Found {
    /// As a snapshot would name it.
    key: String,
    inspection: Inspection,
}

async fn key(
    State(routes): State<Routes>,
    Query(query): Query<KeyQuery>,
) -> Result<Json<Found>, Failure> {
    let store = &routes.admin.store;
    let key = typed::key(store.namespace(), &query.key);
    let inspection = store.inspect(&key).await?;
    Ok(Json(Found { key, inspection }))
}

#[derive(Deserialize)]
struct LiveQuery {
    #[serde(default)]
    after: u64,
}

/// What the page asks for each second. It is not API.
#[derive(Serialize)]
struct Live {
    /// Without the hottest keys.
    snapshot: Snapshot,
    errors: Vec<LastError>,
    /// Tells one process's samples from another's.
    source: u32,
    samples: Vec<Sample>,
    may_control: bool,
}

#[derive(Serialize)]
struct LastError {
    cache: String,
    text: String,
    age: Duration,
}

async fn live(
    State(Routes { admin, history, .. }): State<Routes>,
    Query(query): Query<LiveQuery>,
    request: Parts,
) -> Json<Live> {
    let store = &admin.store;
    let errors = store.caches().into_iter().filter_map(|cache| {
        let (at, text) = cache.counters.origin.last_error()?;
        let (cache, age) = (cache.name.clone(), store.clock().now().since(at));
        Some(LastError { cache, text, age })
    });
    Json(Live {
        snapshot: Snapshot::take(store, |_, _| Vec::new()),
        errors: errors.collect(),
        source: history.id,
        samples: history.after(query.after),
        may_control: admin.allows(&request),
    })
}
