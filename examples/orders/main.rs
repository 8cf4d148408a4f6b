//! An order's way from an HTTP request, through the outbox and Kafka, to a billing service that charges many at once.
//!
//! ```text
//! cargo run --features http,kafka --example orders -- shop localhost:9092 /tmp/shop
//! cargo run --features http,kafka --example orders -- billing localhost:9092 /tmp/billing
//! curl -i 127.0.0.1:8081/orders -H 'Authorization: Bearer alice-token' -H 'Idempotency-Key: "a1"' -d 450
//! ```
//!
//! The topics `orders` and `invoices` must exist. Send the request twice, or kill either service at any moment: each
//! order still gets one invoice.

mod billing;
mod shop;

use rdkafka::ClientConfig;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

type Error = Box<dyn std::error::Error + Send + Sync>;

const USAGE: &str = "usage: orders shop|billing BOOTSTRAP DIR";

#[tokio::main]
async fn main() -> Result<(), Error> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [service, bootstrap, dir] = &arguments[..] else { return Err(USAGE.into()) };
    let mut kafka = ClientConfig::new();
    kafka.set("bootstrap.servers", bootstrap);

    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    match service.as_str() {
        "shop" => shop::run(&kafka, dir.as_ref(), TcpListener::bind("127.0.0.1:8081").await?, shutdown).await,
        "billing" => Ok(billing::run(&kafka, dir.as_ref(), shutdown).await?),
        _ => Err(USAGE.into()),
    }
}
