//! The tests' own view of the cluster. The benchmark shares it.

use std::thread;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

pub const PATIENCE: Duration = Duration::from_secs(90);

/// For requests that may go to a node that has been killed.
pub const RETRY_AFTER: Duration = Duration::from_secs(2);

pub fn config() -> ClientConfig {
    let address = std::env::var("KAFKA_BOOTSTRAP").expect("run this under scripts/kafka/with-node");
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address);
    config
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Makes an admin request, and waits for its answer.
pub fn admin<T>(
    request: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> Result<T, KafkaError>,
) -> T {
    let (client, options) = (config().create().unwrap(), AdminOptions::new());
    let mut answer = Box::pin(request(&client, &options));
    wait_for("an admin request", || answer.as_mut().now_or_never()).unwrap()
}

pub struct Topic {
    pub name: String,
    pub partitions: i32,
}

impl Topic {
    pub fn create(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::replicated(name, partitions, TopicReplication::Fixed(1), settings)
    }

    pub fn replicated(name: &str, partitions: i32, replicas: TopicReplication<'_>, settings: &[(&str, &str)]) -> Self {
        let topic = NewTopic::new(name, partitions, replicas);
        let topic = settings.iter().fold(topic, |topic, (name, value)| topic.set(name, value));
        admin(async |admin, options| admin.create_topics([&topic], options).await).remove(0).unwrap();
        let (topic, watcher) = (Self { name: name.to_owned(), partitions }, Watcher::new("watcher"));
        let has_leader = |partition| watcher.0.fetch_watermarks(name, partition, PATIENCE).is_ok();
        wait_for("the topic's leaders", || (0..partitions).all(has_leader).then_some(()));
        topic
    }

    /// Writes records of a key, an `Idempotency-Key` header and a payload.
    pub fn send(&self, records: impl IntoIterator<Item = (String, Option<String>, Vec<u8>)>) {
        self.send_with(&config(), records);
    }

    pub fn send_with(
        &self,
        config: &ClientConfig,
        records: impl IntoIterator<Item = (String, Option<String>, Vec<u8>)>,
    ) {
        let producer: BaseProducer = config.clone().set("enable.idempotence", "true").create().unwrap();
        for (key, id, payload) in records {
            let headers = OwnedHeaders::new().insert(Header { key: "Idempotency-Key", value: id.as_ref() });
            let mut record = BaseRecord::to(&self.name).key(&key).payload(&payload).headers(headers);
            while let Err((error, refused)) = producer.send(record) {
                assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
                producer.poll(Duration::from_millis(5));
                record = refused;
            }
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// Passes every committed record to `visit`.
    pub fn read(&self, mut visit: impl FnMut(&BorrowedMessage<'_>)) {
        let mut config = config();
        config.set("group.id", "watcher").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("fetch.wait.max.ms", "10").set("fetch.queue.backoff.ms", "10");
        let consumer: BaseConsumer = config.create().unwrap();
        consumer.assign(&self.at(Offset::Beginning)).unwrap();
        let mut unread = self.partitions;
        while unread > 0 {
            match consumer.poll(PATIENCE).expect("the end of the topic") {
                Err(KafkaError::PartitionEOF(_)) => unread -= 1,
                record => visit(&record.unwrap()),
            }
        }
    }

    pub fn at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        (0..self.partitions).for_each(|partition| list.add_partition_offset(&self.name, partition, offset).unwrap());
        list
    }
}

/// Looks at a group's offsets without joining it.
pub struct Watcher(BaseConsumer);

impl Watcher {
    pub fn new(group: &str) -> Self {
        // Otherwise it would wait for open transactions.
        Self(config().set("group.id", group).set("isolation.level", "read_uncommitted").create().unwrap())
    }

    /// The sum of the group's offsets.
    pub fn committed(&self, topic: &Topic) -> i64 {
        let list =
            wait_for("the group's offsets", || self.0.committed_offsets(topic.at(Offset::Invalid), RETRY_AFTER).ok());
        list.elements().iter().map(|it| it.offset().to_raw().unwrap().max(0)).sum()
    }

    /// The sums of the first offsets, and of those after the last.
    pub fn extent(&self, topic: &Topic) -> (i64, i64) {
        let try_ask = |partition| {
            let marks = self.0.fetch_watermarks(&topic.name, partition, RETRY_AFTER);
            // The client may know of a leader that has died, until it asks again.
            marks.inspect_err(|_| drop(self.0.fetch_metadata(Some(&topic.name), RETRY_AFTER))).ok()
        };
        let ask = |partition| wait_for("the leader", || try_ask(partition));
        let marks = (0..topic.partitions).map(ask);
        marks.fold((0, 0), |sums, (low, high)| (sums.0 + low, sums.1 + high))
    }
}
