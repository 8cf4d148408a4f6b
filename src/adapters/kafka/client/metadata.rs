//! What any client can ask about a topic.

use std::ops::Range;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::adapters::BrokerError;

/// How long one request may take.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

/// A request for offsets waits for its broker to the end, even if another has become the leader meanwhile.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) struct TopicShape {
    pub partitions: u32,
    /// The fewest replicas that any partition is assigned, whether or not they are online.
    pub replicas: usize,
}

/// The offsets that a partition has now.
pub(crate) fn offsets<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    partition: i32,
) -> Result<Range<i64>, BrokerError> {
    use RDKafkaErrorCode::{LeaderNotAvailable, UnknownPartition, UnknownTopicOrPartition};
    let cause = match client.fetch_watermarks(topic, partition, OFFSETS_TIMEOUT) {
        Ok((low, high)) => return Ok(low..high),
        // A partition that has no leader, or has only just been added, gives the errors of a missing topic.
        Err(KafkaError::MetadataFetch(UnknownPartition | UnknownTopicOrPartition)) => {
            shape(client, topic).map(|_| KafkaError::MetadataFetch(LeaderNotAvailable))?
        }
        Err(cause) => cause,
    };
    Err(BrokerError::new(format!("read partition {partition} of {topic:?}"), cause))
}

pub(crate) fn shape<C: ClientContext>(client: &Client<C>, topic: &str) -> Result<TopicShape, BrokerError> {
    shape_within(client, topic, TIMEOUT)
}

pub(super) fn shape_within<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<TopicShape, BrokerError> {
    let shape = client.fetch_metadata(Some(topic), timeout).and_then(|metadata| {
        let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::BadMessage))?;
        topic.error().map_or(Ok(()), |code| Err(KafkaError::MetadataFetch(code.into())))?;
        let replicas = topic.partitions().iter().map(|partition| partition.replicas().len()).min().unwrap_or(0);
        Ok(TopicShape { partitions: topic.partitions().len() as u32, replicas })
    });
    shape.map_err(|cause| BrokerError::new(format!("use topic {topic:?}"), cause))
}
