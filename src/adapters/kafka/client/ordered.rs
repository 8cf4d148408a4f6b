//! A producer for one topic, on which no record overtakes one that fails.
//!
//! An idempotent producer keeps order through retries, but goes on past a record that is refused or times out. This one
//! stops at a refusal and has no timeout for single records. After any error it must be dropped, and its successor must
//! start again with the first record that is not known to have arrived.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::ToBytes;
use rdkafka::producer::{BaseRecord, Producer as _};

use super::errors::{Cause, TIMED_OUT};
use super::metadata::TIMEOUT;
use super::{Clients, Producer, set_defaults};
use crate::adapters::BrokerError;
use crate::adapters::consumer::Shutdown;

/// A poll always takes its whole time.
const DELIVERY_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct OrderedProducer {
    producer: Producer,
    clients: Clients,
    topic: String,
}

impl OrderedProducer {
    /// Fails if librdkafka refuses the settings. It does not wait for the cluster.
    pub fn check_settings(clients: &Clients) -> Result<(), BrokerError> {
        create(clients).map(drop)
    }

    /// Fails if the cluster cannot be reached, or has no such topic.
    pub fn connect(clients: Clients, topic: &str, shutdown: &Shutdown) -> Result<Self, BrokerError> {
        let producer = create(&clients)?;
        clients.connect_with(&producer, topic, shutdown)?;
        Ok(Self { producer, clients, topic: topic.to_owned() })
    }

    pub fn send(
        &self,
        mut record: BaseRecord<'_, impl ToBytes + ?Sized, [u8], usize>,
        shutdown: &Shutdown,
    ) -> Result<(), BrokerError> {
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), refused))
                    if self.producer.in_flight_count() > 0 =>
                {
                    record = refused;
                    self.flush(shutdown)?;
                }
                // An earlier record's report may name the real cause.
                Err((cause, _)) => return self.flush(shutdown).and(Err(self.failed(cause))),
            }
        }
    }

    /// Waits until Kafka has every record.
    pub fn flush(&self, shutdown: &Shutdown) -> Result<(), BrokerError> {
        let (deliveries, start) = (&self.producer.context().listener, Instant::now());
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(DELIVERY_WAIT);
            self.clients.check_login()?;
            // A producer that has stopped may never report on the records that it still has.
            if let Some((_, cause)) = self.producer.client().fatal_error() {
                return Err(deliveries.take_failure().unwrap_or_else(|| self.failed(cause)));
            }
            if start.elapsed() >= TIMEOUT || shutdown.is_requested() {
                return Err(self.clients.explain(self.failed(TIMED_OUT)));
            }
        }
        match deliveries.take_failure() {
            None if !deliveries.any_failed() => Ok(()),
            None => Err(self.failed(KafkaError::MessageProduction(RDKafkaErrorCode::Fatal))),
            Some(failure) => Err(failure),
        }
    }

    fn failed(&self, cause: impl Into<Cause>) -> BrokerError {
        BrokerError::new(format!("write to topic {:?}", self.topic), cause)
    }
}

fn create(clients: &Clients) -> Result<Producer, BrokerError> {
    let mut config = clients.producer_config();
    // The records come in batches already.
    set_defaults(&mut config, [("linger.ms", "1")]);
    config.remove("delivery.timeout.ms").set("message.timeout.ms", "0").set("enable.gapless.guarantee", "true");
    clients.producer(&config)
}
