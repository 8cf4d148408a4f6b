//! The records of the keys topic. It is never compacted, so one Kafka record holds many keys.
//!
//! A chunk is the format, a [`Trail`] and then entries: a name's length in one byte, the name, one
//! more than the value's length in four bytes (zero for no value), and the value.

use zerocopy::{FromBytes, IntoBytes};

use super::checkpoint::{FORMAT, Trail};
use crate::Record;

/// A chunk takes no more entries once it has this much.
const FULL_BYTES: usize = 512 << 10;

/// Packs the key records among `records`, and moves `trail` past the chunks.
pub(super) fn pack(records: &[Record], trail: &mut Trail, retention_ms: u64, now_ms: u64) -> Vec<Vec<u8>> {
    let mut chunks: Vec<Vec<u8>> = Vec::new();
    for record in records {
        let Record::Key(key, _) = record else { continue };
        if chunks.last().is_none_or(|chunk| chunk.len() >= FULL_BYTES) {
            chunks.push([&[FORMAT], trail.as_bytes()].concat());
            trail.chunks += 1;
            (trail.written_ms, trail.retention_ms) = (now_ms.into(), retention_ms.into());
        }
        trail.add_key(*key);

        let (chunk, (name, value)) = (chunks.last_mut().expect("there is one"), record.encode());
        chunk.push(name.len() as u8);
        chunk.extend_from_slice(&name);
        chunk.extend_from_slice(&value.as_ref().map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
        chunk.extend_from_slice(&value.unwrap_or_default());
    }
    chunks
}

/// The trail before a chunk, and its records. `None` if it is malformed.
pub(super) fn unpack(chunk: &[u8]) -> Option<(Trail, Vec<Record>)> {
    let (trail, mut rest) = Trail::read_from_prefix(chunk.strip_prefix(&[FORMAT])?).ok()?;
    let mut records = Vec::new();
    while let Some(&name_len) = rest.split_off_first() {
        let name = rest.split_off(..usize::from(name_len))?;
        let value = match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?).checked_sub(1) {
            Some(len) => Some(rest.split_off(..len as usize)?),
            None => None,
        };
        records.push(Record::decode(name, value).ok()?);
    }
    Some((trail, records))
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
    fn each_chunk_holds_its_keys_and_the_trail_before_it() {
        let forgotten = Record::Key(Key::new("c").unwrap(), Status::Forgotten);
        let records = [completed("a", 0), Record::Sequence(9), completed("b", FULL_BYTES), forgotten];
        let mut trail = Trail::new_zeroed();
        let chunks = pack(&records, &mut trail, 1000, 77);

        let [first, second] = [0, 1].map(|at| unpack(&chunks[at]).unwrap());
        assert_eq!(first, (Trail::new_zeroed(), vec![records[0].clone(), records[2].clone()]));
        assert_eq!(second, (Trail { chunks: 1.into(), ..trail }, vec![records[3].clone()]));
        assert_eq!((trail.chunks.get(), trail.written_ms.get()), (2, 77));
    }

    #[test]
    fn a_chunk_that_is_cut_within_an_entry_is_malformed() {
        let chunk = pack(&[completed("a", 9)], &mut Trail::new_zeroed(), 1000, 77).remove(0);
        let whole: Vec<_> = (0..=chunk.len()).filter(|&len| unpack(&chunk[..len]).is_some()).collect();
        assert_eq!(whole, [1 + size_of::<Trail>(), chunk.len()]);
    }
}
