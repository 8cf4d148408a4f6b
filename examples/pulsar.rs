//! Stores each order from Pulsar once. The topics `orders` and `orders.dead` must exist.
//!
//!     PULSAR_URL=pulsar://127.0.0.1:6650 cargo run --features pulsar --example pulsar

use firstseen::Store;
use firstseen::adapters::{Consumer, KeyFrom, Message, pulsar::Pulsar};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("PULSAR_URL").or(Err("PULSAR_URL is not set"))?;
    let client = pulsar::Pulsar::builder(url, pulsar::TokioExecutor).build().await?;
    let broker = Pulsar::subscription("orders", "billing").dead_letter_topic("orders.dead").open(&client).await?;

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
