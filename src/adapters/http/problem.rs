//! The layer's own answers, as `application/problem+json`.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::Error;

pub(super) enum Problem {
    MissingKey,
    InvalidKey(String),
    UnknownCaller,
    BrokenRequest,
    RequestTooLarge { max_bytes: usize },
    InFlight,
    StateChanged,
    Mismatch,
    Expired,
    Poisoned,
    ResponseNotKept,
    BrokenResponse,
    WorkNotDropped,
    Store(Error),
}

impl Problem {
    /// The status, a code for programs and a detail for people.
    fn describe(&self) -> (StatusCode, &'static str, String) {
        let (status, code, detail) = match self {
            Self::MissingKey => (400, "key-missing", "this request needs an Idempotency-Key header"),
            Self::InvalidKey(reason) => (400, "key-invalid", &*format!("bad Idempotency-Key header: {reason}")),
            Self::BrokenRequest => (400, "request-broken", "the request's body could not be read"),
            Self::UnknownCaller => (403, "caller-unknown", "an idempotency key needs an authenticated caller"),
            Self::InFlight => (409, "in-flight", "a request with this key is being handled; retry for its response"),
            Self::StateChanged => (409, "state-changed", "another request changed what this one depends on"),
            Self::ResponseNotKept => (410, "response-not-kept", "the request was handled; its response was not kept"),
            Self::RequestTooLarge { max_bytes } => {
                (413, "request-too-large", &*format!("the request's body is over the limit of {max_bytes} bytes"))
            }
            Self::Mismatch => (422, "key-reused", "this key was used with another method, path, query or body"),
            Self::Expired => (422, "key-expired", "this key is too old to tell whether it has been used"),
            Self::Poisoned => (500, "key-poisoned", "the request failed too often, and may have taken effect"),
            Self::BrokenResponse => (500, "response-broken", "the response broke off; retry with the same key"),
            Self::WorkNotDropped => (500, "work-not-dropped", "the handler kept its work; nothing was committed"),
            // The error names files, which the client must not see.
            Self::Store(_) => (503, "store-failed", "keys cannot be recorded now; retry with the same key"),
        };
        (StatusCode::from_u16(status).expect("these are real statuses"), code, detail.to_owned())
    }

    pub fn into_response(self, documentation: Option<&Uri>) -> Response {
        let (status, code, detail) = self.describe();
        let body = json!({
            "type": documentation.map_or("about:blank".to_owned(), |page| format!("{page}#{code}")),
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": detail,
        });
        let mut response = (status, [(CONTENT_TYPE, "application/problem+json")], body.to_string()).into_response();
        if matches!(self, Self::InFlight | Self::Store(_)) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if let Self::Store(error) = self {
            response.extensions_mut().insert(error);
        }
        response
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}
