//! The layout of a result that holds an HTTP response. It is here so that a build without the HTTP layer can read one.
//!
//! ```text
//! response = status:u16 headers:fields trailers:fields body
//! fields   = count:u32 (length:u32 name length:u32 value)*
//! ```
//!
//! Numbers are little-endian.

use crate::codec::Reader;

/// Names and values.
pub(crate) type Fields<'a> = Vec<(&'a [u8], &'a [u8])>;

#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only a replay needs more than the status"))]
pub(crate) struct StoredResponse<'a> {
    pub status: u16,
    pub headers: Fields<'a>,
    pub trailers: Fields<'a>,
    pub body: &'a [u8],
}

impl<'a> StoredResponse<'a> {
    pub fn decode(result: &'a [u8]) -> Option<Self> {
        let mut input = Reader(result);
        let status = input.array().map(u16::from_le_bytes).filter(|status| (100..1000).contains(status))?;
        let mut fields = || input.list(|field| Some((field.bytes()?, field.bytes()?)));
        Some(Self { status, headers: fields()?, trailers: fields()?, body: input.0 })
    }
}
