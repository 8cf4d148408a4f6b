//! What an [`IdempotencyLayer`](super::IdempotencyLayer) was configured with.

use std::sync::Arc;

use axum::http::Uri;
use axum::http::request::Parts;

use crate::{Key, Store};

/// Puts a key into the scope of the request's caller, if that is known.
type Scope = dyn Fn(&Parts, Key) -> Option<Key> + Send + Sync;

#[derive(Clone)]
pub(super) struct Options {
    pub store: Store,
    pub scope: Arc<Scope>,
    pub require_key: bool,
    pub max_request_bytes: usize,
    pub max_response_bytes: usize,
    pub documentation: Option<Uri>,
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").field("store", &self.store).finish_non_exhaustive()
    }
}
