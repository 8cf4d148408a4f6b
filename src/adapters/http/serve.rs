//! One request, from its key to its stored response.

use axum::extract::Request;
use axum::response::Response;

use super::body::{self, Read};
use super::disposition::Disposition;
use super::options::Options;
use super::problem::Problem;
use super::uninterrupted::Uninterrupted;
use super::{Attempt, identity, redirects, stored};
use crate::{Claim, ErrorKind, Fingerprint, Lease, Store};

pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
    options: &Options,
    request: Request,
    handler: impl FnOnce(Request) -> F,
) -> Result<Response, Problem> {
    if request.method().is_safe() {
        return Ok(handler(request).await);
    }
    let Some((key, label)) = identity::key(request.headers())? else {
        let required = options.require_key && !request.method().is_idempotent();
        return if required { Err(Problem::MissingKey) } else { Ok(handler(request).await) };
    };
    let (mut head, body) = request.into_parts();
    let key = (options.scope)(&head, key).ok_or(Problem::UnknownCaller)?;
    let content = match body::read(body, options.max_request_bytes).await.map_err(|_| Problem::BrokenRequest)? {
        Read::Whole(content) => content,
        Read::TooLarge(_) => return Err(Problem::RequestTooLarge { max_bytes: options.max_request_bytes }),
    };
    let (store, fingerprint) = (&options.store, identity::fingerprint(&head, &content.data));
    match store.claim_with_async(crate::Request::new(key).fingerprint(fingerprint).label(label)).await? {
        Claim::Acquired(lease) => {
            head.extensions.insert(Attempt::of(&lease));
            let response = handler(Request::from_parts(head, content.into()));
            Uninterrupted::new(run(store.clone(), lease, fingerprint, response, options.max_response_bytes)).await
        }
        Claim::Completed(done) => stored::replay(done.into_result().into()).ok_or(Problem::ResponseNotKept),
        Claim::InFlight => Err(Problem::InFlight),
        Claim::Mismatch => redirects::recall(store, key, fingerprint)?.ok_or(Problem::Mismatch),
        Claim::Poisoned => Err(Problem::Poisoned),
        Claim::Expired => Err(Problem::Expired),
    }
}

/// Runs the handler, and gives its response once that is durable.
async fn run(
    store: Store,
    lease: Lease,
    fingerprint: Fingerprint,
    response: impl Future<Output = Response>,
    max_bytes: usize,
) -> Result<Response, Problem> {
    let response = response.await;
    let disposition = Disposition::of(response.status());
    // Releasing counts no attempt, or an outage would poison the keys of the clients that retry through
    // it. If the write fails the claim stands, which is in doubt too.
    match disposition {
        Disposition::TryAgain => {
            let _ = lease.release_async().await;
            return Ok(response);
        }
        Disposition::ChangeRequest => {
            let _ = lease.forget_fingerprint().release_async().await;
            return Ok(response);
        }
        Disposition::Final | Disposition::Redirect => {}
    }
    let (head, body) = response.into_parts();
    let (result, body) = match body::read(body, max_bytes).await.map_err(|_| Problem::BrokenResponse)? {
        Read::Whole(content) => (stored::encode(&head, &content), content.into()),
        Read::TooLarge(body) => (Vec::new(), body),
    };
    if disposition == Disposition::Redirect {
        redirects::remember(&store, lease.key(), fingerprint, &result).await?;
        let _ = lease.forget_fingerprint().release_async().await;
        return Ok(Response::from_parts(head, body));
    }
    let completed = match head.status.is_client_error() {
        true => lease.reject_async(result).await,
        false => lease.complete_async(result).await,
    };
    match completed {
        Err(error) if error.kind() == ErrorKind::LeaseLost => Err(Problem::InFlight),
        // A result that is too large is left out, but the completion stands.
        Err(error) if error.kind() != ErrorKind::TooLarge => Err(Problem::Store(error.into())),
        _ => Ok(Response::from_parts(head, body)),
    }
}
