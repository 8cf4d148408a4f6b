//! The keys that an operator has changed through the mailbox, for a Kafka consumer to publish.

use std::mem;

use parking_lot::Mutex;

use crate::key::Key;

#[derive(Default)]
pub(crate) struct AmendedKeys(Mutex<Vec<Key>>);

impl AmendedKeys {
    pub fn add(&self, key: Key) {
        self.0.lock().push(key);
    }

    pub fn has_any(&self) -> bool {
        !self.0.lock().is_empty()
    }

    pub fn take(&self) -> Vec<Key> {
        mem::take(&mut self.0.lock())
    }
}
