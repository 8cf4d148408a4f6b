//! Finding out which partitioner is in use, so that a wrong guess puts nothing on a wrong partition.

use std::collections::HashSet;
use std::ops::ControlFlow;

use rdkafka::Message;

use crate::Record;
use crate::adapters::kafka::changelog::{STATED_POSITION, Votes};
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::partitioner::{Candidates, Partitioner};
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;
use crate::adapters::{BrokerError, ConsumerError};

/// How many of each partition's newest records are looked at.
const SAMPLE_RECORDS: i64 = 500;
/// With fewer record keys, a wrong partitioner could fit by chance.
const CONVINCING_KEYS: usize = 32;
/// A few records may come from a stray producer.
const CONVINCING_PERCENT: usize = 90;

/// The partitioners that the producers may be using, going by the topic's newest records. Empty if that is not known.
pub(super) fn of_producers(setup: &Setup) -> Result<Candidates, ConsumerError> {
    let (count, stated) = (setup.facts.source_partitions, setup.options.partitioner);
    let mut sample = HashSet::new();
    if count > 1 && stated != Some(Partitioner::Custom) {
        let mut reader = setup.clients.scanner(&setup.topics.source, 0, Isolation::Uncommitted)?;
        for partition in 0..count.cast_signed() {
            reader = reader.switch_partition(partition);
            let offsets = reader.offsets()?;
            reader.scan(offsets.start.max(offsets.end - SAMPLE_RECORDS)..offsets.end, |record| {
                sample.extend(record.key().map(|key| (key.to_vec(), partition)));
                Ok(ControlFlow::Continue(()))
            })?;
        }
    }
    let evident = Candidates::ALL.filter(|partitioner| {
        let fitting = sample.iter().filter(|(key, at)| partitioner.partition(key, count) == Some(*at)).count();
        sample.len() >= CONVINCING_KEYS && 100 * fitting >= CONVINCING_PERCENT * sample.len()
    });
    match stated {
        Some(stated) if evident.first().is_none() => Ok(Candidates::only(stated)),
        _ => Ok(confirm(stated, evident, "the topic's newest records")?),
    }
}

/// The partitioners by which the consumers accept records. Empty if they accept any record.
pub(super) fn of_consumers(setup: &Setup) -> Result<Candidates, ConsumerError> {
    let mut known = Candidates::ALL;
    let reader = setup.clients.scanner(setup.topics.log(Log::State), 0, Isolation::Committed)?;
    reader.scan(reader.offsets()?, |record| {
        if let Ok(Record::Position(name, bits)) = Record::decode(record.key().unwrap_or_default(), record.payload())
            && name == STATED_POSITION
        {
            known = Candidates::from_bits(bits as u8);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if known == Candidates::ALL {
        known = Votes::agreed(setup)?;
    }
    match setup.options.partitioner {
        Some(stated) if known == Candidates::ALL => Ok(Candidates::only(stated)),
        stated => Ok(confirm(stated, known, "the consumers")?),
    }
}

/// The partition of a record key, if all the candidates choose the same one.
pub(super) fn agreed_partition(candidates: Candidates, record_key: &[u8], count: u32) -> Option<i32> {
    let first = candidates.first()?.partition(record_key, count);
    first.filter(|_| candidates.filter(|it| it.partition(record_key, count) == first) == candidates)
}

/// Narrows what `witness` has shown to the stated partitioner, and fails if that is ruled out.
fn confirm(stated: Option<Partitioner>, known: Candidates, witness: &str) -> Result<Candidates, BrokerError> {
    let Some(stated) = stated else { return Ok(known) };
    let only = Candidates::only(stated);
    if known.narrowed_to(only) == only {
        return Ok(only);
    }
    let cause = format!("{witness} follow {}", known.first().unwrap_or(Partitioner::Custom).setting());
    Err(BrokerError::new(format!("route by the partitioner {stated:?}"), cause))
}
