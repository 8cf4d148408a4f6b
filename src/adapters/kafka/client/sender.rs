//! Sending records outside any transaction.

use std::time::Instant;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::deliveries::Deliveries;
use super::errors::TIMED_OUT;
use super::login::Context;
use super::metadata::{self, TIMEOUT};
use crate::adapters::BrokerError;
use crate::adapters::kafka::threads::JOIN_TICK;

pub(crate) struct Sender<'a> {
    producer: BaseProducer<Context<Deliveries>>,
    topic: &'a str,
}

impl<'a> Sender<'a> {
    pub(super) fn new(producer: BaseProducer<Context<Deliveries>>, topic: &'a str) -> Result<Self, BrokerError> {
        // Asking connects, without which an idempotent producer waits half a second for a retry.
        metadata::shape(producer.client(), topic)?;
        Ok(Self { producer, topic })
    }

    /// An empty record for one partition of the topic.
    pub fn record<'r>(&self, partition: i32) -> BaseRecord<'r, [u8], [u8], usize>
    where
        'a: 'r,
    {
        BaseRecord::with_opaque_to(self.topic, Deliveries::UNTRACKED).partition(partition)
    }

    pub fn send(&self, mut record: BaseRecord<'_, [u8], [u8], usize>) -> Result<(), BrokerError> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused)) => record = refused,
                Err((cause, _)) => return Err(self.failed(cause)),
            }
            self.flush()?;
        }
    }

    /// Waits until Kafka has every record, for as long as some are being delivered.
    pub fn flush(&self) -> Result<(), BrokerError> {
        let (mut last_delivery, mut waiting) = (Instant::now(), self.producer.in_flight_count());
        while self.producer.flush(JOIN_TICK).is_err() {
            if self.producer.in_flight_count() < waiting {
                (last_delivery, waiting) = (Instant::now(), self.producer.in_flight_count());
            } else if last_delivery.elapsed() >= TIMEOUT {
                return Err(self.failed(TIMED_OUT));
            }
        }
        self.producer.context().listener.take_failure().map_or(Ok(()), Err)
    }

    fn failed(&self, cause: KafkaError) -> BrokerError {
        BrokerError::new(format!("write to topic {:?}", self.topic), cause)
    }
}
