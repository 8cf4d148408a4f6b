//! The extractor that describes this run of a handler.

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;

use crate::{Key, Work};

/// An extractor for this run of a handler under an idempotency key.
///
/// It fails with 500 if the request did not come through the layer with a key. Where a key is
/// optional, take an `Option<Attempt>`.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    key: Key,
    in_doubt: bool,
    token: u64,
}

impl Attempt {
    pub(super) fn of(work: &Work) -> Self {
        Self { key: work.key(), in_doubt: work.in_doubt(), token: work.token() }
    }

    /// The client's key within the caller's scope. Pass it on to the services that the handler calls.
    pub fn key(&self) -> Key {
        self.key
    }

    /// Whether the handler has run before under this key and left no stored response. If so, find
    /// out what that run did before you repeat it.
    pub fn in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// See [`Work::token`].
    pub fn token(&self) -> u64 {
        self.token
    }
}

impl<S: Sync> FromRequestParts<S> for Attempt {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let missing = "the handler takes an `Attempt`, but the request did not pass an `IdempotencyLayer` with a key";
        request.extensions.get().copied().ok_or((StatusCode::INTERNAL_SERVER_ERROR, missing))
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Attempt {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Self::Rejection> {
        Ok(request.extensions.get().copied())
    }
}
