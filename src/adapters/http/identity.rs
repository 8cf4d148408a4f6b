//! A request's key and fingerprint.

use axum::extract::OriginalUri;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use mime::Mime;
use xxhash_rust::xxh3::Xxh3Default;

use super::problem::Problem;
use crate::{Fingerprint, Key};

static KEY_HEADERS: [HeaderName; 2] =
    [HeaderName::from_static("idempotency-key"), HeaderName::from_static("x-idempotency-key")];
const MAX_KEY_BYTES: usize = 1024;

/// The client's key, and its text without quotes.
pub(super) fn key(headers: &HeaderMap) -> Result<Option<(Key, String)>, Problem> {
    let mut texts = KEY_HEADERS.iter().flat_map(|name| headers.get_all(name)).map(unquote);
    let Some(text) = texts.next().transpose()? else { return Ok(None) };
    for other in texts {
        if other? != text {
            return Err(Problem::InvalidKey("the request has several different keys".to_owned()));
        }
    }
    let key = Key::new(&text).map_err(|error| Problem::InvalidKey(error.to_string()))?;
    Ok(Some((key, text)))
}

/// The draft asks for a structured-field string, but most clients send the key bare.
fn unquote(value: &HeaderValue) -> Result<String, Problem> {
    let invalid = |reason: &str| Problem::InvalidKey(reason.to_owned());
    if value.len() > MAX_KEY_BYTES {
        return Err(invalid(&format!("the key has {} bytes; the limit is {MAX_KEY_BYTES}", value.len())));
    }
    let text = value.to_str().map_err(|_| invalid("the key is not ASCII text"))?;
    if text.starts_with('"') {
        let item = sfv::Parser::new(text).parse::<sfv::Item>();
        let item = item.map_err(|error| invalid(&format!("the key is not one quoted string: {error}")))?;
        return Ok(item.bare_item.as_string().expect("it starts with a quote").as_str().to_owned());
    }
    // A proxy may have joined two headers, and the pair must not pass for a new key.
    if text.contains(',') { Err(invalid("a key with a comma must be quoted")) } else { Ok(text.to_owned()) }
}

/// Covers the method, path, query and body, and leaves out what a client may change when it encodes
/// the same request again: the layout of JSON, and the boundary of a multipart body.
pub(super) fn fingerprint(request: &Parts, body: &[u8]) -> Fingerprint {
    let mut hasher = Xxh3Default::new();
    let mut add = |field: &[u8]| {
        hasher.update(&(field.len() as u64).to_le_bytes());
        hasher.update(field);
    };
    // A nested router sees only the end of the path.
    let uri = request.extensions.get::<OriginalUri>().map_or(&request.uri, |original| &original.0);
    add(request.method.as_str().as_bytes());
    add(uri.path().as_bytes());
    add(uri.query().unwrap_or_default().as_bytes());

    let media = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    let is_json = media.as_ref().is_some_and(|media| media.suffix().unwrap_or(media.subtype()) == mime::JSON);
    let multipart = media.as_ref().filter(|media| media.type_() == mime::MULTIPART);
    if let Some(boundary) = multipart.and_then(|media| media.get_param(mime::BOUNDARY)) {
        let (delimiter, mut start) = (format!("--{boundary}"), 0);
        for end in memchr::memmem::find_iter(body, &delimiter).chain([body.len()]) {
            add(&body[start..end]);
            start = end + delimiter.len();
        }
    } else {
        // Malformed JSON is compared as bytes, and left for the handler to refuse.
        let json = is_json.then(|| Fingerprint::of_json(body).ok()).flatten();
        add(&json.unwrap_or_else(|| Fingerprint::of(body)).to_bytes());
    }
    Fingerprint::from_bytes(hasher.digest128().to_be_bytes())
}
