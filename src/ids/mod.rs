//! Ids as they are written in text and JSON.
//!
//! The consumers and the command both compile this module, so that a message has the same key through
//! either and none of it is public. It must import nothing from the crate.

pub mod json;
pub mod numbers;

/// The id without the white space around it. Text that is pasted from a web page brings no-break spaces along.
#[inline]
pub fn trimmed(id: &[u8]) -> &[u8] {
    match id.trim_ascii() {
        id @ ([0x80..=0xff, ..] | [.., 0x80..=0xff]) => str::from_utf8(id).map_or(id, |id| id.trim().as_bytes()),
        id => id,
    }
}

/// The text without a byte-order mark, which .NET and Excel put in front.
#[inline]
pub fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
