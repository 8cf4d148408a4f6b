//! Stores each order from an SQS emulator once. The queues `orders` and `orders-dead` must exist.
//! On AWS, make the client with `Client::new(&aws_config::load_from_env().await)` instead.
//!
//!     SQS_ENDPOINT=http://127.0.0.1:5000 cargo run --features sqs --example sqs

use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use firstseen::Store;
use firstseen::adapters::{Consumer, KeyFrom, Message, sqs::Sqs};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = aws_sdk_sqs::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(std::env::var("SQS_ENDPOINT").or(Err("SQS_ENDPOINT is not set"))?)
        .region(Region::new("us-east-1"))
        .credentials_provider(Credentials::new("dummy", "dummy", None, None, "example"))
        .http_client(aws_smithy_http_client::Builder::new().build_http());
    let client = aws_sdk_sqs::Client::from_conf(config.build());
    let broker = Sqs::queue("orders").dead_letter_queue("orders-dead").open(&client).await?;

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
