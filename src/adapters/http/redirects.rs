//! Remembering redirects, for a client that retries from the first address.
//!
//! Once a client has followed a redirect, its key belongs to the request at the new address. If it
//! then retries from the start, the first request looks like a reuse of the key. So each redirect is
//! stored under a key of its own, made from the client's key and the request that was redirected.

use axum::response::Response;

use super::stored;
use crate::{Claim, Fingerprint, Key, Result, Status, Store};

pub(super) async fn remember(store: &Store, key: Key, request: Fingerprint, response: &[u8]) -> Result<()> {
    if let Claim::Acquired(lease) = store.claim_async(redirect_key(key, request), None).await? {
        lease.complete_async(response).await?;
    }
    Ok(())
}

/// The redirect that this request was given under this key, if any.
pub(super) fn recall(store: &Store, key: Key, request: Fingerprint) -> Result<Option<Response>> {
    Ok(match store.inspect(redirect_key(key, request))?.status {
        Some(Status::Completed { completion, .. }) => stored::replay(completion.into_result().into()),
        _ => None,
    })
}

fn redirect_key(key: Key, request: Fingerprint) -> Key {
    key.scoped([b"redirect ".as_slice(), &request.to_bytes()].concat())
}
