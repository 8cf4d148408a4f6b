//! Stores each order from NATS JetStream once. The stream `ORDERS` must have a pull consumer
//! `billing`, and another stream must store `dead.orders`.
//!
//!     NATS_URL=nats://127.0.0.1:4222 cargo run --features nats --example nats

use firstseen::Store;
use firstseen::adapters::{Consumer, KeyFrom, Message, nats::Nats};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("NATS_URL").or(Err("NATS_URL is not set"))?;
    let jetstream = async_nats::jetstream::new(async_nats::connect(url).await?);
    let broker = Nats::consumer("ORDERS", "billing").dead_letter_subject("dead.orders").open(&jetstream).await?;

    let store = Store::open("orders.firstseen")?;
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
    let run = consumer.run(broker, tokio::signal::ctrl_c(), async |message, work| {
        let name = format!("order/{}", work.key());
        work.state().put(&name, message.payload())?;
        println!("{name}: {}", message.payload().escape_ascii());
        Ok("accepted")
    });
    Ok(run.await?)
}
