//! A response as the result of a completion, laid out as a [`StoredResponse`]. The result is empty if the response was
//! too large to keep.

use axum::http::header::{CONNECTION, SET_COOKIE, TRANSFER_ENCODING};
use axum::http::response::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use bytes::{BufMut, Bytes};

use super::body::Content;
use crate::receiver::StoredResponse;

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
pub(super) fn replay(result: Bytes) -> Option<Response> {
    let stored = StoredResponse::decode(&result)?;
    let (status, data) = (StatusCode::from_u16(stored.status).ok()?, result.slice_ref(stored.body));
    let (mut headers, trailers) = (header_map(&stored.headers)?, header_map(&stored.trailers)?);
    headers.try_insert(REPLAYED, HeaderValue::from_static("true")).ok()?;
    let mut response = Response::new(Content { data, trailers }.into());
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

fn header_map(fields: &[(&[u8], &[u8])]) -> Option<HeaderMap> {
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        map.try_append(HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?).ok()?;
    }
    Some(map)
}
