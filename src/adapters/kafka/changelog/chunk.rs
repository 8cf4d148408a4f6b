//! The records of the keys topic. It is never compacted, so one Kafka record holds many keys.
//!
//! A chunk is the format, a [`KeysSummary`] and then entries: a name's length in one byte, the name, one
//! more than the value's length in four bytes (zero for no value), and the value.

use zerocopy::{FromBytes, IntoBytes};

use super::checkpoint::{FORMAT, KeysSummary};
use crate::Record;
use crate::retention::Retention;

/// Only a chunk of one entry is larger. It is well within Kafka's default limit for a record.
const FULL_BYTES: usize = 512 << 10;

/// Packs the key records among `records`, and adds the chunks to `summary`.
pub(super) fn pack(records: &[Record], summary: &mut KeysSummary, retention: Retention, now_ms: u64) -> Vec<Vec<u8>> {
    let (mut chunks, plausible_ms) = (Vec::<Vec<u8>>::new(), retention.plausible_key_times(now_ms));
    for record in records {
        let Record::Key(key, _) = record else { continue };
        let (name, value) = record.encode();
        if chunks.last().is_none_or(|chunk| chunk.len() + value.as_ref().map_or(0, Vec::len) >= FULL_BYTES) {
            chunks.push([&[FORMAT], summary.as_bytes()].concat());
            summary.add_chunk(retention, now_ms);
        }
        summary.add_key(*key, &plausible_ms);

        let chunk = chunks.last_mut().expect("there is one");
        chunk.push(name.len() as u8);
        chunk.extend_from_slice(&name);
        chunk.extend_from_slice(&value.as_ref().map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
        chunk.extend_from_slice(&value.unwrap_or_default());
    }
    chunks
}

/// The summary of the chunks before this one, and this one's records. `None` if it is malformed.
pub(super) fn unpack(chunk: &[u8]) -> Option<(KeysSummary, Vec<Record>)> {
    let (summary, mut rest) = KeysSummary::read_from_prefix(chunk.strip_prefix(&[FORMAT])?).ok()?;
    let mut records = Vec::new();
    while let Some(&name_len) = rest.split_off_first() {
        let name = rest.split_off(..usize::from(name_len))?;
        let value = match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).checked_sub(1) {
            Some(len) => Some(rest.split_off(..len as usize)?),
            None => None,
        };
        records.push(Record::decode(name, value).ok()?);
    }
    Some((summary, records))
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::{Completion, CompletionKind, Key, Status};

    fn completed(id: &str, result_len: usize) -> Record {
        let completion = Completion::new(CompletionKind::Success, vec![1; result_len]);
        Record::Key(Key::new(id).unwrap(), Status::Completed { fingerprint: None, attempts: 1, completion })
    }

    #[test]
    fn each_chunk_holds_its_keys_and_the_summary_before_it() {
        let forgotten = Record::Key(Key::new("c").unwrap(), Status::Forgotten);
        let records = [completed("a", 0), Record::Sequence(9), forgotten, completed("b", FULL_BYTES)];
        let mut summary = KeysSummary::new_zeroed();
        let chunks = pack(&records, &mut summary, Retention::FOREVER, 77);

        let [first, second] = [0, 1].map(|at| unpack(&chunks[at]).unwrap());
        assert_eq!(first, (KeysSummary::new_zeroed(), vec![records[0].clone(), records[2].clone()]));
        assert_eq!(second, (KeysSummary { chunks: 1.into(), ..summary }, vec![records[3].clone()]));
        assert_eq!((summary.chunks.get(), summary.written_ms.get()), (2, 77));
    }

    #[test]
    fn a_chunk_that_is_cut_within_an_entry_is_malformed() {
        let chunk = pack(&[completed("a", 9)], &mut KeysSummary::new_zeroed(), Retention::FOREVER, 77).remove(0);
        let whole: Vec<_> = (0..=chunk.len()).filter(|&len| unpack(&chunk[..len]).is_some()).collect();
        assert_eq!(whole, [1 + size_of::<KeysSummary>(), chunk.len()]);
    }
}
