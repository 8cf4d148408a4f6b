//! The extractor that lends a handler its [`Work`].

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use parking_lot::Mutex;

use crate::{Lease, Work};

/// An extractor for the request's [`Work`], to which it dereferences.
///
/// What the handler writes to the state and the outbox is one commit with the stored response, whatever
/// that response's status. If the response is not stored, the writes are discarded. If another request
/// has changed a value that the handler read, the handler runs again, [in doubt](Work::in_doubt).
///
/// It fails with 500 if the request did not come through the layer with a key. Where a key is
/// optional, take an `Option<RequestWork>`. It must be dropped by the time the response has ended.
#[derive(Debug)]
pub struct RequestWork {
    /// `None` only while it is being dropped.
    lease: Option<Lease>,
    slot: LeaseSlot,
}

/// Where the lease is kept while no handler has it. An extractor must own what it gives, so the lease
/// travels in the request's extensions, and comes back here when the handler drops it.
#[derive(Clone, Debug)]
pub(super) struct LeaseSlot(Arc<Mutex<Option<Lease>>>);

impl LeaseSlot {
    pub fn new(lease: Lease) -> Self {
        Self(Arc::new(Mutex::new(Some(lease))))
    }

    pub fn take(&self) -> Option<Lease> {
        self.0.lock().take()
    }
}

impl RequestWork {
    fn extract(request: &Parts) -> Result<Option<Self>, (StatusCode, &'static str)> {
        let Some(slot) = request.extensions.get::<LeaseSlot>() else { return Ok(None) };
        let lease = slot.take().ok_or((StatusCode::INTERNAL_SERVER_ERROR, "the `RequestWork` is already in use"))?;
        Ok(Some(Self { lease: Some(lease), slot: slot.clone() }))
    }
}

impl Drop for RequestWork {
    fn drop(&mut self) {
        *self.slot.0.lock() = self.lease.take();
    }
}

impl Deref for RequestWork {
    type Target = Work;

    fn deref(&self) -> &Work {
        self.lease.as_ref().expect("it has its lease until it is dropped")
    }
}

impl DerefMut for RequestWork {
    fn deref_mut(&mut self) -> &mut Work {
        self.lease.as_mut().expect("it has its lease until it is dropped")
    }
}

impl<S: Sync> FromRequestParts<S> for RequestWork {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let missing =
            "the handler takes a `RequestWork`, but the request did not pass an `IdempotencyLayer` with a key";
        Self::extract(request)?.ok_or((StatusCode::INTERNAL_SERVER_ERROR, missing))
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for RequestWork {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Self::Rejection> {
        Self::extract(request)
    }
}
