//! A response as the result of a completion.
//!
//! ```text
//! response = status:u16 headers:fields trailers:fields body
//! fields   = count:u32 (length:u32 name length:u32 value)*
//! ```
//!
//! Numbers are little-endian. The result is empty if the response was too large to keep.

use axum::http::header::{CONNECTION, SET_COOKIE, TRANSFER_ENCODING};
use axum::http::response::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use bytes::{Buf, BufMut, Bytes};

use super::body::Content;

const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");
/// A cookie is a credential, and the others describe one connection.
static NEVER_STORED: [HeaderName; 4] =
    [SET_COOKIE, CONNECTION, TRANSFER_ENCODING, HeaderName::from_static("keep-alive")];

pub(super) fn encode(head: &Parts, content: &Content) -> Vec<u8> {
    let mut out = Vec::with_capacity(256 + content.data.len());
    out.put_u16_le(head.status.as_u16());
    put_fields(&mut out, &head.headers);
    put_fields(&mut out, &content.trailers);
    out.put_slice(&content.data);
    out
}

/// The response, marked as a replay, or `None` if the result holds none.
pub(super) fn replay(mut result: Bytes) -> Option<Response> {
    let status = StatusCode::from_u16(result.try_get_u16_le().ok()?).ok()?;
    let (mut headers, trailers) = (take_fields(&mut result)?, take_fields(&mut result)?);
    headers.try_insert(REPLAYED, HeaderValue::from_static("true")).ok()?;
    let mut response = Response::new(Content { data: result, trailers }.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Some(response)
}

fn put_fields(out: &mut Vec<u8>, fields: &HeaderMap) {
    let kept = || fields.iter().filter(|(name, _)| !NEVER_STORED.contains(name));
    out.put_u32_le(kept().count() as u32);
    for text in kept().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]) {
        out.put_u32_le(text.len() as u32);
        out.put_slice(text);
    }
}

fn take_fields(input: &mut Bytes) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for _ in 0..input.try_get_u32_le().ok()? {
        let name = HeaderName::from_bytes(&take_text(input)?).ok()?;
        fields.try_append(name, HeaderValue::from_maybe_shared(take_text(input)?).ok()?).ok()?;
    }
    Some(fields)
}

fn take_text(input: &mut Bytes) -> Option<Bytes> {
    let length = input.try_get_u32_le().ok()? as usize;
    (length <= input.len()).then(|| input.split_to(length))
}
