use std::time::Duration;

use firstseen::Store;
use firstseen::adapters::{Broker, Consumer, KeyFrom, Message, Room, amqp::Amqp, nats::Nats, pulsar::Pulsar, sqs::Sqs};
use tempfile::TempDir;
use tokio::sync::RwLock;

use crate::servers::{Sent, Server};

/// Longer than any test, so that only the adapter brings a message back.
pub const NEVER: Duration = Duration::from_secs(600);

/// After this long a test has hung.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Every test holds this. One that disturbs a whole server holds it alone.
pub static SERVERS: RwLock<()> = RwLock::const_new(());

pub fn sent(key: &str, payload: &str) -> Sent {
    Sent { key: Some(key.into()), payload: payload.into() }
}

/// A new store, which poisons a key after two attempts, and a consumer on it.
pub fn setup() -> (TempDir, Store, Consumer) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::builder().max_attempts(2).open(&dir).unwrap();
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
    (dir, store, consumer)
}

/// Takes at least `count` messages off a queue.
pub async fn take<S: Server>(server: &S, queue: &str, count: usize) -> Vec<<S::Broker as Broker>::Message> {
    let (mut broker, mut messages) = (server.open(queue, None).await.unwrap(), Vec::new());
    while messages.len() < count {
        messages.extend(broker.receive(up_to(1000)).await.unwrap());
    }
    broker.close().await.unwrap();
    messages
}

pub fn up_to(messages: usize) -> Room {
    Room { messages, bytes: usize::MAX }
}

pub fn header(message: &(impl Message + ?Sized), name: &str) -> String {
    String::from_utf8(message.header(name).unwrap_or_default().into_owned()).unwrap()
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Compiles only if a run on each adapter can be spawned.
#[expect(dead_code)]
fn spawn_each(consumer: Consumer, amqp: Amqp, nats: Nats, pulsar: Pulsar, sqs: Sqs) {
    tokio::spawn(async move {
        consumer.run(amqp, async {}, async |message, _| Ok(message.payload().to_vec())).await?;
        consumer.run(nats, async {}, async |message, _| Ok(message.payload().to_vec())).await?;
        consumer.run(pulsar, async {}, async |message, _| Ok(message.payload().to_vec())).await?;
        consumer.run(sqs, async {}, async |message, _| Ok(message.payload().to_vec())).await
    });
}
