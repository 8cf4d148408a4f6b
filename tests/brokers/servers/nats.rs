use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context, stream};
use firstseen::adapters::BrokerError;
use firstseen::adapters::nats::Nats;
use futures_util::StreamExt;

use super::{Sent, Server, address, new_name};

/// A queue here is a stream, its one subject and its consumer, all with the same name.
pub struct JetStream(pub Context);

impl JetStream {
    async fn consumer(&self, queue: &str) -> PullConsumer {
        self.0.get_consumer_from_stream(queue, queue).await.unwrap()
    }
}

impl Server for JetStream {
    type Broker = Nats;

    async fn connect() -> Self {
        Self(jetstream::new(async_nats::connect(address("NATS_URL")).await.unwrap()))
    }

    async fn create(&self, redeliver: Duration) -> String {
        let name = new_name();
        let stream = stream::Config { name: name.clone(), ..Default::default() };
        let consumer = pull::Config {
            durable_name: Some(name.clone()),
            ack_wait: redeliver,
            max_ack_pending: 10_000,
            ..Default::default()
        };
        self.0.create_stream(stream).await.unwrap().create_consumer(consumer).await.unwrap();
        name
    }

    async fn delete(&self, queue: &str) {
        self.0.delete_stream(queue).await.unwrap();
    }

    async fn send(&self, queue: &str, messages: &[Sent]) {
        for batch in messages.chunks(1000) {
            let mut receipts = Vec::new();
            for Sent { key, payload } in batch.iter().cloned() {
                let message = PublishMessage::build().payload(payload.into());
                let message = key.into_iter().fold(message, |m, key| m.header("Idempotency-Key", key));
                receipts.push(self.0.send_publish(queue.to_owned(), message).await.unwrap());
            }
            for receipt in receipts {
                receipt.await.unwrap();
            }
        }
    }

    async fn open(&self, queue: &str, dead_letters: Option<&str>) -> Result<Nats, BrokerError> {
        let consumer = Nats::consumer(queue, queue);
        dead_letters.into_iter().fold(consumer, |c, dead| c.dead_letter_subject(dead)).open(&self.0).await
    }

    async fn backlog(&self, queue: &str) -> usize {
        let consumer = self.consumer(queue).await;
        consumer.cached_info().num_pending as usize + consumer.cached_info().num_ack_pending
    }

    async fn consume_plainly(&self, queue: &str, count: usize, mut handler: impl FnMut(&[u8])) {
        let consumer = self.consumer(queue).await;
        let messages = consumer.stream().max_messages_per_batch(1000).messages().await.unwrap();
        let mut messages = messages.take(count).map(Result::unwrap);
        while let Some(message) = messages.next().await {
            handler(&message.payload);
            message.ack().await.unwrap();
        }
        self.0.client().flush().await.unwrap();
    }
}
