//! What a producer's delivery reports have said.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::ProducerContext;
use rdkafka::{ClientContext, Message};

#[derive(Default)]
pub(super) struct Deliveries {
    /// For the tag of each changelog topic, the offset after the last record delivered.
    ends: [AtomicI64; 2],
    any_failed: AtomicBool,
    /// The first record of this transaction to fail for a cause of its own.
    failure: Mutex<Option<(String, KafkaError)>>,
}

impl Deliveries {
    /// Forgets the last transaction's failures.
    pub fn begin(&self) {
        self.any_failed.store(false, Ordering::Relaxed);
        self.take_failure();
    }

    /// The offset of the last record that was delivered with this tag.
    pub fn last_offset(&self, tag: usize) -> Option<u64> {
        (self.ends[tag].load(Ordering::Relaxed) - 1).try_into().ok()
    }

    pub fn any_failed(&self) -> bool {
        self.any_failed.load(Ordering::Relaxed)
    }

    pub fn take_failure(&self) -> Option<(String, KafkaError)> {
        self.failure.lock().take()
    }

    pub fn note_failure(&self, topic: &str, error: &KafkaError) {
        use RDKafkaErrorCode::{Fatal, PurgeInflight, PurgeQueue, State};
        self.any_failed.store(true, Ordering::Relaxed);
        // These only follow from an earlier failure.
        if !matches!(error.rdkafka_error_code(), Some(Fatal | PurgeInflight | PurgeQueue | State)) {
            self.failure.lock().get_or_insert_with(|| (topic.to_owned(), error.clone()));
        }
    }
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, tag: usize) {
        match (report, self.ends.get(tag)) {
            (Ok(record), Some(end)) => _ = end.fetch_max(record.offset() + 1, Ordering::Relaxed),
            (Ok(_), None) => {}
            (Err((error, record)), _) => self.note_failure(record.topic(), error),
        }
    }
}
