//! The parsers of what callers hand in: records, keys and JSON.

use crate::commit::Change;
use crate::simulation::disk::SimulatedDisk;
use crate::simulation::harness::tiny_store;
use crate::{Error, Key, Record};

/// Passes the input to the parser that its first byte picks. What parses must survive a round trip.
pub fn records(input: &[u8]) {
    match input {
        [0, rest @ ..] => key(rest),
        [1, rest @ ..] => changes(rest),
        #[cfg(feature = "json")]
        [2, rest @ ..] => json(rest),
        [3, name @ ..] => record(name, None),
        [length, rest @ ..] => {
            let (name, value) = rest.split_at(rest.len().min(usize::from(length % 32)));
            record(name, Some(value));
        }
        [] => {}
    }
}

fn key(text: &[u8]) {
    let spelled = uuid::Uuid::try_parse_ascii(text).ok();
    let Ok(key) = Key::new(text) else {
        // `Key::new` knows a few more spellings, of the nil UUID too.
        return assert!(text.is_empty() || text.iter().filter(|&&byte| byte == b'0').count() == 32);
    };
    assert!(spelled.is_none_or(|uuid| uuid == key.to_uuid()));
    assert_eq!(Key::new(key.to_string()).ok(), Some(key));
    assert_eq!(key.scoped(text).time(), key.time());
}

fn changes(bytes: &[u8]) {
    let mut encoded = Vec::new();
    let decoded = Change::decode_each(bytes, |change| match change {
        Change::Expiring { id, value, replaces } => {
            Change::put_expiring(&mut encoded, id, value.as_ref().map(std::slice::from_ref), replaces);
        }
        Change::Persistent { key, value } => {
            Change::put_persistent(&mut encoded, key, value.as_ref().map(std::slice::from_ref))
        }
    });
    assert!(if decoded.is_some() { encoded == bytes } else { bytes.starts_with(&encoded) });
}

fn record(name: &[u8], value: Option<&[u8]>) {
    let Ok(record) = Record::decode(name, value) else { return };
    let (name, value) = record.encode();
    assert_eq!(Record::decode(&name, value.as_deref()).ok().as_ref(), Some(&record));

    let (disk, builder) = (SimulatedDisk::new(0), tiny_store(0, 256, 2048));
    let open = || builder.open_folder(disk.folder()).expect("nothing that can be imported damages a store");
    if open().import([record.clone()]).is_ok() {
        let mut exported = Vec::new();
        let keep = |it| {
            exported.push(it);
            Ok::<_, Error>(())
        };
        open().export(keep).expect("what was imported can be exported");
        let is_persistent = matches!(record, Record::Key(..) | Record::State(_, Some(_)) | Record::Outbox(_));
        assert!(!is_persistent || exported.contains(&record), "{record:?} became {exported:?}");
    }
}

#[cfg(feature = "json")]
fn json(payload: &[u8]) {
    use crate::Fingerprint;

    let fingerprint = Fingerprint::of_json(payload).ok();
    assert_eq!(Fingerprint::of_json([b" ", payload, b"\n"].concat()).ok(), fingerprint);
    // Written out again, a document has other spacing, escapes and order. Numbers may change.
    let Ok(value) = serde_json::from_slice::<serde_json::Value>(payload) else { return };
    let pretty = Fingerprint::of_json(format!("{value:#}")).expect("it is JSON");
    assert_eq!(Fingerprint::of_json(value.to_string()).ok(), Some(pretty));
    assert!(has_number(&value) || fingerprint == Some(pretty));
}

#[cfg(feature = "json")]
fn has_number(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Array(items) => items.iter().any(has_number),
        serde_json::Value::Object(fields) => fields.values().any(has_number),
        other => other.is_number(),
    }
}
