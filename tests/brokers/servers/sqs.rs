use std::time::Duration;

use aws_sdk_sqs::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_sqs::types::{
    DeleteMessageBatchRequestEntry, MessageAttributeValue, QueueAttributeName, SendMessageBatchRequestEntry,
};
use aws_sdk_sqs::{Client, Config};
use firstseen::adapters::BrokerError;
use firstseen::adapters::sqs::Sqs;

use super::{Sent, Server, address, new_name};

pub struct Moto(pub Client);

impl Moto {
    pub async fn url(&self, queue: &str) -> String {
        self.0.get_queue_url().queue_name(queue).send().await.unwrap().queue_url.unwrap()
    }
}

pub fn text(value: &str) -> MessageAttributeValue {
    MessageAttributeValue::builder().data_type("String").string_value(value).build().unwrap()
}

impl Server for Moto {
    type Broker = Sqs;

    async fn connect() -> Self {
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url(address("SQS_ENDPOINT"))
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("dummy", "dummy", None, None, "test"))
            .http_client(aws_smithy_http_client::Builder::new().build_http());
        Self(Client::from_conf(config.build()))
    }

    async fn create(&self, redeliver: Duration) -> String {
        let (name, seconds) = (new_name(), redeliver.as_secs().to_string());
        let create = self.0.create_queue().queue_name(&name);
        create.attributes(QueueAttributeName::VisibilityTimeout, seconds).send().await.unwrap();
        name
    }

    async fn delete(&self, queue: &str) {
        self.0.delete_queue().queue_url(self.url(queue).await).send().await.unwrap();
    }

    async fn send(&self, queue: &str, messages: &[Sent]) {
        let url = self.url(queue).await;
        for batch in messages.chunks(10) {
            let mut request = self.0.send_message_batch().queue_url(&url);
            for (at, Sent { key, payload }) in batch.iter().enumerate() {
                let entry = SendMessageBatchRequestEntry::builder().id(at.to_string()).message_body(payload);
                let entry = key.iter().fold(entry, |e, key| e.message_attributes("Idempotency-Key", text(key)));
                request = request.entries(entry.build().unwrap());
            }
            assert_eq!(request.send().await.unwrap().failed(), []);
        }
    }

    async fn open(&self, queue: &str, dead_letters: Option<&str>) -> Result<Sqs, BrokerError> {
        let queue = dead_letters.into_iter().fold(Sqs::queue(queue), |q, dead| q.dead_letter_queue(dead));
        queue.open(&self.0).await
    }

    async fn backlog(&self, queue: &str) -> usize {
        let request = self.0.get_queue_attributes().queue_url(self.url(queue).await);
        let request = request
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessages)
            .attribute_names(QueueAttributeName::ApproximateNumberOfMessagesNotVisible);
        let counts = request.send().await.unwrap().attributes.unwrap();
        counts.values().map(|count| count.parse::<usize>().unwrap()).sum()
    }

    async fn consume_plainly(&self, queue: &str, mut count: usize, mut handler: impl FnMut(&[u8])) {
        let url = self.url(queue).await;
        let receive = self.0.receive_message().queue_url(&url).max_number_of_messages(10);
        let receive = receive.wait_time_seconds(20).message_attribute_names("All");
        while count > 0 {
            let mut delete = self.0.delete_message_batch().queue_url(&url);
            for message in receive.clone().send().await.unwrap().messages.unwrap() {
                handler(message.body().unwrap().as_bytes());
                let entry = DeleteMessageBatchRequestEntry::builder().id(count.to_string());
                delete = delete.entries(entry.set_receipt_handle(message.receipt_handle).build().unwrap());
                count -= 1;
            }
            delete.send().await.unwrap();
        }
    }
}
