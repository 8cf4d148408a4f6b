//! Keeps account balances from a Kafka topic of deposits, exactly once, on any number of machines.
//!
//!     cargo run --features kafka --example kafka -- BOOTSTRAP DIR
//!
//! Each record of `deposits` has an account as its key, an amount as its value, and an
//! `Idempotency-Key` header. Each new balance goes to `balances`. Both topics must exist.

use firstseen::Outcome;
use firstseen::adapters::kafka::KafkaConsumer;
use firstseen::adapters::{KeyFrom, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (bootstrap, dir) = arguments.next().zip(arguments.next()).ok_or("usage: kafka BOOTSTRAP DIR")?;
    let mut config = rdkafka::ClientConfig::new();
    config.set("bootstrap.servers", bootstrap).set("group.id", "ledger");

    let consumer = KafkaConsumer::new(&config, "deposits", dir, KeyFrom::idempotency_header());
    let consumer = consumer.on_outcome(|message, outcome| match outcome {
        Outcome::Processed(done) => println!("{}: balance {}", message.offset(), done.result().escape_ascii()),
        other => println!("{}: {other:?}", message.offset()),
    });
    let run = consumer.run(tokio::signal::ctrl_c(), async |message, work| {
        let account = str::from_utf8(message.id().ok_or("the record has no key")?)?;
        let amount: i64 = str::from_utf8(message.payload())?.trim().parse()?;
        let before: i64 = match work.state().get(account)? {
            Some(text) => str::from_utf8(&text)?.parse()?,
            None => 0,
        };
        let balance = before.checked_add(amount).ok_or("the balance would overflow")?.to_string();
        work.state().put(account, &balance)?;
        work.send("balances", &balance)?;
        Ok(balance)
    });
    Ok(run.await?)
}
