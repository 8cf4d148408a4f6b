//! Running the handler for a request whose key is claimed, and committing its response.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;

use super::body::{self, Content, Read};
use super::disposition::Disposition;
use super::inner::{Inner, Routes};
use super::options::Options;
use super::problem::Problem;
use super::work::LeaseSlot;
use super::{Attempt, redirects, stored};
use crate::{ErrorKind, Fingerprint, Lease};

/// How often the handler runs for one request while other requests keep changing what it read.
const MAX_RUNS: u32 = 100;

pub(super) struct ClaimedRequest {
    pub options: Arc<Options>,
    pub head: Parts,
    pub content: Content,
    pub fingerprint: Fingerprint,
}

enum Run {
    Answered(Response),
    /// Another commit changed what the handler read. Nothing was committed.
    Conflict(Lease),
}

impl ClaimedRequest {
    /// Runs the handler, and gives its response once that is durable.
    pub async fn handle(self, mut lease: Lease, mut inner: Inner<impl Routes>) -> Result<Response, Problem> {
        for _ in 0..MAX_RUNS {
            match self.run(lease, &mut inner).await? {
                Run::Answered(response) => return Ok(response),
                Run::Conflict(cleared) => lease = cleared,
            }
        }
        release(lease).await;
        Err(Problem::StateChanged)
    }

    async fn run(&self, lease: Lease, inner: &mut Inner<impl Routes>) -> Result<Run, Problem> {
        let (mut head, attempt, slot) = (self.head.clone(), Attempt::of(&lease), LeaseSlot::new(lease));
        head.extensions.insert(attempt);
        head.extensions.insert(slot.clone());
        let response = inner.call(Request::from_parts(head, self.content.clone().into())).await;

        let take_lease = || slot.take().ok_or(Problem::WorkNotDropped);
        let response = match Disposition::of(response.status()) {
            Disposition::TryAgain => {
                release(take_lease()?).await;
                response
            }
            Disposition::ChangeRequest => {
                release(take_lease()?.forget_fingerprint()).await;
                response
            }
            Disposition::Redirect => {
                let (response, encoded) = self.encode(response).await?;
                let lease = take_lease()?;
                redirects::remember(&self.options.store, lease.key(), self.fingerprint, &encoded).await?;
                release(lease.forget_fingerprint()).await;
                response
            }
            Disposition::Final => {
                // The body is read first, as it may be the one that holds the `RequestWork`.
                let (response, encoded) = self.encode(response).await?;
                return commit(take_lease()?, response, encoded).await;
            }
        };
        Ok(Run::Answered(response))
    }

    /// The response, and its stored form. That is empty if the body is too large to keep.
    async fn encode(&self, response: Response) -> Result<(Response, Vec<u8>), Problem> {
        let (head, body) = response.into_parts();
        let read = body::read(body, self.options.max_response_bytes).await.map_err(|_| Problem::BrokenResponse)?;
        let (encoded, body) = match read {
            Read::Whole(content) => (stored::encode(&head, &content), content.into()),
            Read::TooLarge(body) => (Vec::new(), body),
        };
        Ok((Response::from_parts(head, body), encoded))
    }
}

async fn commit(lease: Lease, response: Response, encoded: Vec<u8>) -> Result<Run, Problem> {
    // Running the handler again would not help, as it would expect the same version.
    if lease.check_expectations().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
        release(lease.forget_fingerprint()).await;
        return Err(Problem::StateChanged);
    }
    let completed = match response.status().is_client_error() {
        true => lease.reject_async(encoded).await,
        false => lease.complete_async(encoded).await,
    };
    match completed {
        Ok(()) => Ok(Run::Answered(response)),
        Err(error) => match error.kind() {
            // A result that is too large is left out, but the completion stands.
            ErrorKind::TooLarge => Ok(Run::Answered(response)),
            ErrorKind::LeaseLost => Err(Problem::InFlight),
            _ => Ok(Run::Conflict(error.into_lease()?)),
        },
    }
}

/// Frees the key and counts no attempt, or an outage would poison the keys of the clients that retry
/// through it. If the write fails the claim stands, which leaves the key in doubt just the same.
async fn release(lease: Lease) {
    let _ = lease.release_async().await;
}
