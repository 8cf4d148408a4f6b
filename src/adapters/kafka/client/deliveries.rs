//! What a producer's delivery reports have said.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::DeliveryResult;

use crate::adapters::BrokerError;

/// Each record is sent with a tag. The offsets of those with the tags 0 and 1 are tracked.
#[derive(Default)]
pub(crate) struct Deliveries {
    /// For each tracked tag, the offset after the last record delivered.
    ends: [AtomicI64; 2],
    any_failed: AtomicBool,
    /// The first record of this transaction to fail for a cause of its own.
    failure: Mutex<Option<BrokerError>>,
}

impl Deliveries {
    /// The tag of a record whose offset is of no interest.
    pub const UNTRACKED: usize = usize::MAX;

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

    pub fn take_failure(&self) -> Option<BrokerError> {
        self.failure.lock().take()
    }

    pub fn note_failure(&self, topic: &str, error: &KafkaError) {
        use RDKafkaErrorCode::{Fatal, PurgeInflight, PurgeQueue, State};
        self.any_failed.store(true, Ordering::Relaxed);
        // These only follow from an earlier failure.
        if !matches!(error.rdkafka_error_code(), Some(Fatal | PurgeInflight | PurgeQueue | State)) {
            self.failure
                .lock()
                .get_or_insert_with(|| BrokerError::new(format!("write to topic {topic:?}"), error.clone()));
        }
    }

    pub(super) fn note_report(&self, report: &DeliveryResult<'_>, tag: usize) {
        match (report, self.ends.get(tag)) {
            (Ok(record), Some(end)) => _ = end.fetch_max(record.offset() + 1, Ordering::Relaxed),
            (Ok(_), None) => {}
            (Err((error, record)), _) => self.note_failure(record.topic(), error),
        }
    }
}
