//! Leaving a changelog that re-routes.

use std::ops::ControlFlow;

use crate::Record;
use crate::adapters::kafka::changelog::Cursor;
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};

const MARK_POSITION: &str = "changelog/rerouted";

/// It starts each partition of an export, and says that the partitions were not chosen by record keys.
pub(super) fn mark() -> Record {
    Record::Position(MARK_POSITION.into(), 1)
}

pub(super) fn is_mark(record: &Record) -> bool {
    matches!(record, Record::Position(name, _) if name == MARK_POSITION)
}

/// Fails if a copy has not been handled. Its original counts as done, so a consumer of another changelog would miss it.
pub(super) fn require_drained(setup: &Setup, partition: i32, cursor: &Cursor) -> Result<(), ConsumerError> {
    let topic = setup.topics.rerouted_name();
    let reader = setup.clients.scanner(&topic, partition, Isolation::Committed)?;
    let (offsets, mut is_drained) = (reader.offsets()?, true);
    // The offsets alone do not tell, as transaction markers have some.
    reader.scan(cursor.next_offset.max(offsets.start)..offsets.end, |_| {
        is_drained = false;
        Ok(ControlFlow::Break(()))
    })?;
    let cause = format!("{topic:?} has records that are not handled yet; run the consumers until they have caught up");
    if is_drained { Ok(()) } else { Err(BrokerError::new(format!("export partition {partition}"), cause).into()) }
}
