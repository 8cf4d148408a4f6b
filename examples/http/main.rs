//! An API whose `POST /orders` is safe to retry.
//!
//! ```text
//! cargo run --features http --example http -- /tmp/orders
//! curl -i 127.0.0.1:8081/orders -H 'Authorization: Bearer alice-token' -H 'Idempotency-Key: "a1"' -d 'two coffees'
//! ```
//!
//! Send that twice. A second argument sets the address, and `nginx.conf` routes to two instances.

use std::error::Error;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::routing::post;
use axum::{Router, middleware};
use firstseen::adapters::http::{Attempt, IdempotencyLayer};
use firstseen::{Key, Store};
use tokio::net::TcpListener;

#[derive(Clone)]
struct Account(&'static str);

/// Stands in for a database, where each order has the key that it was placed under.
type Orders = Arc<Mutex<Vec<Key>>>;

fn app(store: &Store) -> Router {
    let once = IdempotencyLayer::new(store, |request| request.extensions.get::<Account>().map(|account| account.0));
    Router::new()
        .route("/orders", post(place_order))
        .route_layer(once)
        // The layer that is added last runs first.
        .route_layer(middleware::map_request(authenticate))
        .with_state(Orders::default())
}

async fn authenticate(mut request: Request) -> Result<Request, StatusCode> {
    let account = match request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()) {
        Some(b"Bearer alice-token") => Account("alice"),
        Some(b"Bearer bob-token") => Account("bob"),
        _ => return Err(StatusCode::UNAUTHORIZED),
    };
    request.extensions_mut().insert(account);
    Ok(request)
}

async fn place_order(State(orders): State<Orders>, attempt: Attempt, items: String) -> (StatusCode, String) {
    let mut orders = orders.lock().unwrap();
    let earlier = attempt.in_doubt().then(|| orders.iter().position(|&key| key == attempt.key())).flatten();
    let index = earlier.unwrap_or_else(|| {
        orders.push(attempt.key());
        orders.len() - 1
    });
    (StatusCode::CREATED, format!("order {}: {items}\n", index + 1))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let store = Store::open(arguments.next().ok_or("usage: http DIR [ADDRESS]")?)?;
    let listener = TcpListener::bind(arguments.next().as_deref().unwrap_or("127.0.0.1:8081")).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app(&store)).await?)
}

#[tokio::test]
async fn places_each_order_once() -> Result<(), Box<dyn Error>> {
    use axum::body::{Body, to_bytes};
    use tower::Service;

    let dir = tempfile::tempdir()?;
    let mut app = app(&Store::open(&dir)?);
    let (first, second) = ("order 1: tea\n", "order 2: tea\n");
    for (name, answer) in [("alice", first), ("bob", second), ("alice", first), ("eve", "")] {
        let request = Request::post("/orders").header("authorization", format!("Bearer {name}-token"));
        let response = app.call(request.header("idempotency-key", "a1").body(Body::from("tea"))?).await?;
        assert_eq!(to_bytes(response.into_body(), 100).await?, answer);
    }
    Ok(())
}
