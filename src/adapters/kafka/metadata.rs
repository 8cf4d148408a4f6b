//! What any client can ask about a topic.

use std::ops::Range;

use rdkafka::ClientContext;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::TIMEOUT;
use crate::adapters::BrokerError;

/// The offsets that a partition has now.
pub(super) fn offsets<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    partition: i32,
) -> Result<Range<i64>, BrokerError> {
    let failed = |cause| BrokerError::new(format!("read partition {partition} of {topic:?}"), cause);
    client.fetch_watermarks(topic, partition, TIMEOUT).map(|(low, high)| low..high).map_err(failed)
}

pub(super) fn partitions<C: ClientContext>(client: &Client<C>, topic: &str) -> Result<u32, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::BadMessage))?;
    match topic.error() {
        Some(code) => Err(KafkaError::MetadataFetch(code.into())),
        None => Ok(topic.partitions().len() as u32),
    }
}
