//! The layer, its options, and the service that it makes.

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::extract::Request;
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use tower::{Layer, Service};

use super::inner::Inner;
use super::options::Options;
use super::serve::serve;
use crate::{Key, Store};

/// Runs a handler once for each caller and `Idempotency-Key`, and replays its response to retries.
///
/// `POST` and `PATCH` must have a key, and `PUT` and `DELETE` may. Safe methods pass through.
///
/// | When | The answer is |
/// |---|---|
/// | the key has a stored response | that response, with `Idempotent-Replayed: true` |
/// | the key is missing or malformed | 400 |
/// | the first request is still running | 409 |
/// | the key was used for a different request | 422 |
/// | the store fails | 503, with the [`Error`](crate::Error) among the response's extensions |
///
/// `Set-Cookie` is never stored. Nor is a response that tells the client to try again, such as 429 or
/// 5xx, or to change its request, such as 307 or 415. The retry then runs the handler again,
/// [in doubt](super::Attempt::in_doubt). `docs/http.md` lists these statuses.
#[derive(Clone, Debug)]
#[must_use]
pub struct IdempotencyLayer(Options);

impl IdempotencyLayer {
    /// A layer that keeps keys and responses in `store`.
    ///
    /// `caller` says whose request this is, so that no one is served another's response. Take it
    /// from what authentication has established, in a layer further out. If it gives `None` or an
    /// empty name, a request with a key is refused with 403.
    pub fn new<C: AsRef<[u8]>>(store: &Store, caller: impl Fn(&Parts) -> Option<C> + Send + Sync + 'static) -> Self {
        let scope = move |request: &Parts, key: Key| {
            caller(request).filter(|caller| !caller.as_ref().is_empty()).map(|caller| key.scoped(caller))
        };
        Self(Options {
            store: store.clone(),
            scope: Arc::new(scope),
            require_key: true,
            max_request_bytes: 2 << 20,
            max_response_bytes: 16 << 20,
            documentation: None,
        })
    }

    /// Whether a `POST` or `PATCH` with no key is refused, as it is by default, or passed through.
    pub fn require_key(self, require_key: bool) -> Self {
        Self(Options { require_key, ..self.0 })
    }

    /// The largest body of a request with a key: 2 MiB by default, as for axum's extractors. A larger
    /// one is refused with 413.
    pub fn max_request_bytes(self, max_request_bytes: usize) -> Self {
        Self(Options { max_request_bytes, ..self.0 })
    }

    /// The largest response body to store: 16 MiB by default. A larger one is still sent whole, and
    /// retries get 410 and do not run the handler. The same goes for a response that, with its
    /// headers, is past [`MAX_VALUE_BYTES`](crate::limits::MAX_VALUE_BYTES).
    pub fn max_response_bytes(self, max_response_bytes: usize) -> Self {
        Self(Options { max_response_bytes, ..self.0 })
    }

    /// The page that tells clients about your API's keys. Each problem's `type` then links to it,
    /// with the problem's `code` as the fragment.
    pub fn documentation(self, page: Uri) -> Self {
        Self(Options { documentation: Some(page), ..self.0 })
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { options: Arc::new(self.0.clone()), inner }
    }
}

/// The service that an [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    options: Arc<Options>,
    inner: S,
}

impl<S> Service<Request> for Idempotency<S>
where
    S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send> + Clone + Send + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // The instance that was polled is the one that is ready, so the clone stays behind.
        let (options, clone) = (Arc::clone(&self.options), self.inner.clone());
        let inner = Inner::ready(mem::replace(&mut self.inner, clone));
        Box::pin(async move {
            let answer = serve(&options, request, inner).await;
            Ok(answer.unwrap_or_else(|problem| problem.into_response(options.documentation.as_ref())))
        })
    }
}
