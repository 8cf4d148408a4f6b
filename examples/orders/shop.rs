//! Takes orders over HTTP, and publishes each to the topic `orders`. It goes on taking them while Kafka is down.

use std::error::Error;
use std::path::Path;

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use axum::{Extension, Router, middleware};
use firstseen::adapters::http::{IdempotencyLayer, RequestWork};
use firstseen::adapters::kafka::KafkaRelay;
use firstseen::{ErrorKind, Outgoing, Store};
use rdkafka::ClientConfig;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

#[derive(Clone)]
struct Account(&'static str);

pub async fn run(
    kafka: &ClientConfig,
    dir: &Path,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let store = Store::open(dir)?;
    let once = IdempotencyLayer::new(&store, |request| request.extensions.get::<Account>().map(|account| account.0));
    let app = Router::new()
        .route("/orders", post(place_order))
        .route_layer(once)
        .route_layer(middleware::map_request(authenticate));

    // The relay stops after the server, so that it publishes the last orders too.
    let (serving, served) = oneshot::channel::<()>();
    let server = async move {
        let _until_it_ends = serving;
        Ok::<_, Box<dyn Error + Send + Sync>>(axum::serve(listener, app).with_graceful_shutdown(shutdown).await?)
    };
    let relay = async { Ok(KafkaRelay::new(kafka, &store.outbox()).run(served).await?) };
    tokio::try_join!(server, relay).map(drop)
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

/// The body is the price in cents. The event and the response are one commit.
async fn place_order(
    Extension(Account(account)): Extension<Account>,
    headers: HeaderMap,
    mut work: RequestWork,
    body: String,
) -> Result<(StatusCode, String), StatusCode> {
    let cents: u32 = body.trim().parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    let order = work.key().to_string();
    // A CloudEvent in binary mode. The record key keeps each account's orders in sequence.
    let mut event = Outgoing::new("orders", cents.to_string())
        .key(account)
        .header("ce_specversion", "1.0")
        .header("ce_type", "order.placed")
        .header("ce_source", "/shop")
        .header("ce_id", &order);
    if let Some(trace) = headers.get("traceparent").and_then(|value| value.to_str().ok()) {
        event = event.header("traceparent", trace);
    }
    work.send_message(event).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput | ErrorKind::TooLarge => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    })?;
    Ok((StatusCode::ACCEPTED, format!("order {order}\n")))
}
