//! One spelling for each JSON value, so that equal values hash alike.

use std::collections::BTreeMap;
use std::io;

use serde_json::value::RawValue;
use serde_json::{from_str, to_writer};

use crate::error::{Error, ErrorKind, Result};

const MAX_DEPTH: u32 = 128;

/// The JSON with sorted fields, no spaces and the fewest escapes. Numbers stay as they are written.
///
/// ```
/// use firstseen::ids::canonical_json;
///
/// assert_eq!(canonical_json(br#"{ "to": "b\u006fb", "amount": 5.0 }"#)?, br#"{"amount":5.0,"to":"bob"}"#);
/// # Ok::<(), firstseen::Error>(())
/// ```
///
/// # Errors
///
/// [`ErrorKind::InvalidInput`] if it is not JSON, or is nested more than 128 deep.
pub fn canonical_json(json: &[u8]) -> Result<Vec<u8>> {
    let mut canonical = Vec::with_capacity(json.len());
    serde_json::from_slice(json)
        .and_then(|value| write_canonical(value, MAX_DEPTH, &mut canonical))
        .map_err(|cause| Error::new(ErrorKind::InvalidInput, format!("the payload is not JSON: {cause}")))?;
    Ok(canonical)
}

/// Going through raw values keeps numbers from being rounded.
fn write_canonical(value: &RawValue, depth_left: u32, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let too_deep = || serde_json::Error::io(io::Error::other("it is nested too deeply"));
    let (text, inner_depth) = (value.get(), depth_left.checked_sub(1).ok_or_else(too_deep));
    match text.as_bytes()[0] {
        b'{' => {
            let inner_depth = inner_depth?;
            out.push(b'{');
            for (index, (name, field)) in from_str::<BTreeMap<String, &RawValue>>(text)?.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                to_writer(&mut *out, &name)?;
                out.push(b':');
                write_canonical(field, inner_depth, out)?;
            }
            out.push(b'}');
        }
        b'[' => {
            let inner_depth = inner_depth?;
            out.push(b'[');
            for (index, item) in from_str::<Vec<&RawValue>>(text)?.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write_canonical(item, inner_depth, out)?;
            }
            out.push(b']');
        }
        b'"' if text.contains('\\') => to_writer(out, &from_str::<String>(text)?)?,
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Ok(())
}
