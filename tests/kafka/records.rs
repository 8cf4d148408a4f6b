//! Copying a changelog's records out of Kafka and back.

use rdkafka::Message;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::cluster::{self, PATIENCE, Topic};

pub struct RawRecord {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

pub fn read_all(topic: &Topic) -> Vec<RawRecord> {
    let mut records = Vec::new();
    topic.read(|record| {
        let [key, value] = [record.key(), record.payload()].map(|it| it.map(<[u8]>::to_vec));
        records.push(RawRecord { partition: record.partition(), key, value });
    });
    records
}

/// Creates the keys topic or the state topic, by its name, with these records.
pub fn create_log(topic: &Topic, records: &[RawRecord]) {
    let setting = if topic.name.ends_with("-keys") { ("retention.ms", "-1") } else { ("cleanup.policy", "compact") };
    Topic::create(&topic.name, topic.partitions, &[setting]);
    let producer: BaseProducer = cluster::config().set("enable.idempotence", "true").create().unwrap();
    for RawRecord { partition, key, value } in records {
        let record = BaseRecord::to(&topic.name).partition(*partition);
        producer.send(BaseRecord { key: key.as_ref(), payload: value.as_ref(), ..record }).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}
