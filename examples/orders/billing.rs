//! Charges each order at a slow gateway, keeps each account's total, and publishes invoices.

use std::path::Path;
use std::time::Duration;

use firstseen::adapters::kafka::{KafkaConsumer, Partitioner};
use firstseen::adapters::{ConsumerError, KeyFrom, Message};
use firstseen::{Failure, Key, Outgoing};
use rdkafka::ClientConfig;

pub async fn run(kafka: &ClientConfig, dir: &Path, shutdown: impl Future) -> Result<(), ConsumerError> {
    let mut kafka = kafka.clone();
    kafka.set("group.id", "billing");
    // Different accounts are charged side by side, and each account's orders in sequence.
    let consumer = KafkaConsumer::new(&kafka, "orders", dir, KeyFrom::idempotency_header())
        .partitioner(Partitioner::Murmur2)
        .concurrency(200)
        .concurrency(200)
        .handler_timeout(Duration::from_secs(10));
    let run = consumer.run(shutdown, async |order, work| {
        let account = str::from_utf8(order.id().ok_or("the record has no key")?)?;
        let cents: u64 = str::from_utf8(order.payload())?.parse().map_err(Failure::dead_letter)?;
        charge(work.key(), account, cents).await.map_err(Failure::passing)?;

        let before: u64 = match work.state().get(account)? {
            Some(text) => str::from_utf8(&text)?.parse()?,
            None => 0,
        };
        let total = before + cents;
        work.state().put(account, total.to_string())?;

        let mut invoice = Outgoing::new("invoices", format!("{account} paid {cents}, and {total} in all"));
        if let Some(trace) = order.header("traceparent") {
            invoice = invoice.header("traceparent", String::from_utf8_lossy(&trace));
        }
        work.send_message(invoice)?;
        Ok("charged")
    });
    run.await
}

/// Stands in for a gateway that takes an idempotency key, and so may be called again after a crash. With one that
/// takes none, look for the earlier charge first if `work.in_doubt()`.
async fn charge(idempotency_key: Key, account: &str, cents: u64) -> std::io::Result<()> {
    tokio::time::sleep(Duration::from_millis(50)).await;
    println!("charged {account} {cents} cents under {idempotency_key}");
    Ok(())
}
