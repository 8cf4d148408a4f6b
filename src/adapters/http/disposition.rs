//! What a response's status means for the next request with the same key.

use axum::http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disposition {
    /// The response is stored, and retries get it.
    Final,
    /// The same request may succeed later, so a retry runs the handler.
    TryAgain,
    /// The client is told to change how it sends the request. The key is freed for the changed request.
    ChangeRequest,
    /// Like `ChangeRequest`, where the change is a new address.
    Redirect,
}

impl Disposition {
    pub fn of(status: StatusCode) -> Self {
        match status.as_u16() {
            401 | 403 | 408 | 425 | 429 | 500..=599 => Self::TryAgain,
            // Not 302 or 303: those are how a form's handler answers once it has done its work.
            301 | 307 | 308 => Self::Redirect,
            405..=407 | 411..=417 | 421 | 426 | 428 | 431 => Self::ChangeRequest,
            _ => Self::Final,
        }
    }
}
