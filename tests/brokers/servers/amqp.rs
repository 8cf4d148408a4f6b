use std::time::Duration;

use firstseen::adapters::BrokerError;
use firstseen::adapters::amqp::Amqp;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Queue};

use super::{Sent, Server, address, new_name};

pub struct RabbitMq {
    pub connection: Connection,
    pub channel: Channel,
}

impl RabbitMq {
    async fn declare(&self, queue: &str, passive: bool) -> Queue {
        let options = QueueDeclareOptions { passive, durable: true, ..Default::default() };
        self.channel.queue_declare(queue.into(), options, Default::default()).await.unwrap()
    }
}

impl Server for RabbitMq {
    type Broker = Amqp;

    async fn connect() -> Self {
        let connection = Connection::connect(&address("AMQP_URL"), Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        Self { connection, channel }
    }

    async fn create(&self, _redeliver: Duration) -> String {
        self.declare(&new_name(), false).await.name().to_string()
    }

    async fn delete(&self, queue: &str) {
        self.channel.queue_delete(queue.into(), Default::default()).await.unwrap();
    }

    async fn send(&self, queue: &str, messages: &[Sent]) {
        for batch in messages.chunks(5000) {
            let sent = batch.iter().map(async |Sent { key, payload }| {
                let mut headers = FieldTable::default();
                if let Some(key) = key {
                    headers.insert("Idempotency-Key".into(), AMQPValue::LongString(key.as_str().into()));
                }
                let properties = BasicProperties::default().with_headers(headers).with_delivery_mode(2);
                let (options, payload) = (Default::default(), payload.as_bytes());
                self.channel.basic_publish("".into(), queue.into(), options, payload, properties).await?.await
            });
            assert!(try_join_all(sent).await.unwrap().iter().all(lapin::Confirmation::is_ack));
        }
    }

    async fn open(&self, queue: &str, dead_letters: Option<&str>) -> Result<Amqp, BrokerError> {
        let queue = dead_letters.into_iter().fold(Amqp::queue(queue), |q, dead| q.dead_letter_queue(dead));
        queue.open(&self.connection).await
    }

    async fn backlog(&self, queue: &str) -> usize {
        // A consumer's messages are counted again once the queue has seen it go.
        loop {
            let queue = self.declare(queue, true).await;
            if queue.consumer_count() == 0 {
                return queue.message_count() as usize;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn consume_plainly(&self, queue: &str, mut count: usize, mut handler: impl FnMut(&[u8])) {
        let channel = self.connection.create_channel().await.unwrap();
        channel.basic_qos(2000, Default::default()).await.unwrap();
        let consumer = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        let mut batches = consumer.await.unwrap().ready_chunks(1000);
        while count > 0 {
            let batch: Vec<_> = batches.next().await.unwrap().into_iter().map(Result::unwrap).collect();
            batch.iter().for_each(|delivery| handler(&delivery.data));
            batch.last().unwrap().ack(BasicAckOptions { multiple: true }).await.unwrap();
            count -= batch.len();
        }
        channel.close(200, "done".into()).await.unwrap();
    }
}
