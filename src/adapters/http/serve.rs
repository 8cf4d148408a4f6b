//! The course of one request.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;

use super::body::{self, Read};
use super::problem::Problem;
use super::uninterrupted::Uninterrupted;
use super::{Attempt, IdempotencyLayer, identity, stored};
use crate::{Claim, ErrorKind, Lease};

impl IdempotencyLayer {
    pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
        &self,
        request: Request,
        handler: impl FnOnce(Request) -> F,
    ) -> Result<Response, Problem> {
        if request.method().is_safe() {
            return Ok(handler(request).await);
        }
        let Some((key, label)) = identity::key(request.headers())? else {
            let required = self.require_key && !request.method().is_idempotent();
            return if required { Err(Problem::MissingKey) } else { Ok(handler(request).await) };
        };
        let (mut head, body) = request.into_parts();
        let key = (self.scope)(&head, key).ok_or(Problem::UnknownCaller)?;
        let content = match body::read(body, self.max_request_bytes).await.map_err(|_| Problem::BrokenRequest)? {
            Read::Whole(content) => content,
            Read::TooLarge(_) => return Err(Problem::RequestTooLarge { max_bytes: self.max_request_bytes }),
        };
        let claim = crate::Request::new(key).fingerprint(identity::fingerprint(&head, &content.data)).label(label);
        match self.store.claim_with_async(claim).await? {
            Claim::Acquired(lease) => {
                head.extensions.insert(Attempt::of(&lease));
                let response = handler(Request::from_parts(head, content.into()));
                Uninterrupted::new(run(lease, response, self.max_response_bytes)).await
            }
            Claim::Completed(done) => stored::replay(done.into_result().into()).ok_or(Problem::ResponseNotKept),
            Claim::InFlight => Err(Problem::InFlight),
            Claim::Mismatch => Err(Problem::Mismatch),
            Claim::Poisoned => Err(Problem::Poisoned),
            Claim::Expired => Err(Problem::Expired),
        }
    }
}

/// Runs the handler, and gives its response once that is durable.
async fn run(lease: Lease, response: impl Future<Output = Response>, max_bytes: usize) -> Result<Response, Problem> {
    let response = response.await;
    if invites_retry(response.status()) {
        // Uncounted, or an outage would poison the keys of the clients that retry through it. If the
        // write fails the claim stands, which is in doubt too.
        let _ = lease.release_async().await;
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let (result, body) = match body::read(body, max_bytes).await.map_err(|_| Problem::BrokenResponse)? {
        Read::Whole(content) => (stored::encode(&head, &content), content.into()),
        Read::TooLarge(body) => (Vec::new(), body),
    };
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

/// Whether the same request may well get another answer later.
fn invites_retry(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 401 | 403 | 408 | 425 | 429)
}
