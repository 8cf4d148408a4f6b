//! Keys for JSON objects and arrays, which compare by their content and not by their spelling.

use std::borrow::Cow;

use firstseen::{Key, ids};
use memchr::memchr;

/// The id of a JSON value: the hash of its canonical form between two `0xff` bytes. It is not UTF-8, so it equals no
/// id that is text, and neither trimming nor `--ignore-case` changes it. A fingerprint would not do as the hash: two
/// records can be made to share one, and the second would be dropped.
pub fn json_id(canonical: &[u8]) -> [u8; 18] {
    let mut id = [0xff; 18];
    id[1..17].copy_from_slice(Key::of_payload(canonical).to_uuid().as_bytes());
    id
}

pub fn canonical(value: &[u8], ignores_case: bool) -> firstseen::Result<Vec<u8>> {
    let lowered = ignores_case.then(|| with_lowercase_strings(value)).flatten();
    ids::canonical_json(lowered.as_deref().unwrap_or(value))
}

/// The JSON with its string values in lower case. Names stay as they are. `None` if a string is malformed.
fn with_lowercase_strings(mut json: &[u8]) -> Option<Vec<u8>> {
    let mut lowered = Vec::with_capacity(json.len());
    while let Some(quote) = memchr(b'"', json) {
        lowered.extend_from_slice(&json[..quote]);
        let mut strings = serde_json::Deserializer::from_slice(&json[quote..]).into_iter::<Cow<'_, str>>();
        let string = strings.next()?.ok()?;
        json = &json[quote + strings.byte_offset()..];
        let is_name = json.trim_ascii_start().starts_with(b":");
        serde_json::to_writer(&mut lowered, &if is_name { string } else { string.to_lowercase().into() }).ok()?;
    }
    lowered.extend_from_slice(json);
    Some(lowered)
}
