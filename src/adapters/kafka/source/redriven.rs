//! Letting a dead letter that an operator has sent again run again.

use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::topics::Topics;
use crate::{ErrorKind, Key, Record, Result, Store};

/// The offset below which re-driven messages have had their attempts given back. It stays in the local
/// store, like the count of crashes.
const REVIVED_POSITION: &str = "changelog/revived";

/// Gives a poisoned or expired key its attempts back, once for each re-driven message. If it were done at
/// each delivery, a message that kills the process would never be poisoned again.
pub(crate) fn revive(store: &Store, topics: &Topics, message: &KafkaMessage, key: Key) -> Result<()> {
    let offset = message.position().cast_unsigned();
    let name = match message.input() {
        0 => REVIVED_POSITION.to_owned(),
        input => format!("{REVIVED_POSITION}/{}", topics.inputs[input]),
    };
    if store.position(&name)?.is_some_and(|revived_below| offset < revived_below) {
        return Ok(());
    }
    match store.retry(key) {
        // An earlier copy has the key, so it is not poisoned.
        Err(error) if error.kind() == ErrorKind::InFlight => {}
        retried => _ = retried?,
    }
    store.import([Record::Position(name, offset + 1)])
}
