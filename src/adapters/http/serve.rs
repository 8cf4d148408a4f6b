//! Deciding whether a request is passed through, refused, replayed or handled.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::Response;

use super::body::{self, Read};
use super::claimed::ClaimedRequest;
use super::inner::{Inner, Routes};
use super::options::Options;
use super::problem::Problem;
use super::uninterrupted::Uninterrupted;
use super::{identity, redirects, stored};
use crate::Claim;

pub(super) async fn serve(
    options: &Arc<Options>,
    request: Request,
    mut inner: Inner<impl Routes>,
) -> Result<Response, Problem> {
    if request.method().is_safe() {
        return Ok(inner.call(request).await);
    }
    let Some((key, label)) = identity::key(request.headers())? else {
        let required = options.require_key && !request.method().is_idempotent();
        return if required { Err(Problem::MissingKey) } else { Ok(inner.call(request).await) };
    };
    let (head, body) = request.into_parts();
    let key = (options.scope)(&head, key).ok_or(Problem::UnknownCaller)?;
    let content = match body::read(body, options.max_request_bytes).await.map_err(|_| Problem::BrokenRequest)? {
        Read::Whole(content) => content,
        Read::TooLarge(_) => return Err(Problem::RequestTooLarge { max_bytes: options.max_request_bytes }),
    };
    let (store, fingerprint) = (&options.store, identity::fingerprint(&head, &content.data));
    match store.claim_with_async(crate::Request::new(key).fingerprint(fingerprint).label(label)).await? {
        Claim::Acquired(lease) => {
            let request = ClaimedRequest { options: Arc::clone(options), head, content, fingerprint };
            Uninterrupted::new(request.handle(lease, inner)).await
        }
        Claim::Completed(done) => stored::replay(done.into_result().into()).ok_or(Problem::ResponseNotKept),
        Claim::InFlight => Err(Problem::InFlight),
        Claim::Mismatch => redirects::recall(store, key, fingerprint)?.ok_or(Problem::Mismatch),
        Claim::Poisoned => Err(Problem::Poisoned),
        Claim::Expired => Err(Problem::Expired),
    }
}
