//! Stores each order from RabbitMQ once. The queues `orders` and `orders.dead` must exist.
//!
//!     AMQP_URL=amqp://127.0.0.1:5672/%2f cargo run --features amqp --example amqp

use firstseen::Store;
use firstseen::adapters::{Consumer, KeyFrom, Message, amqp::Amqp};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("AMQP_URL").or(Err("AMQP_URL is not set"))?;
    let broker = Amqp::queue("orders").dead_letter_queue("orders.dead").connect(&url).await?;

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
