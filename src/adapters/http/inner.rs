//! Calling the service that the layer wraps.

use std::convert::Infallible;
use std::future::poll_fn;
use std::mem;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use tower::Service;

/// What the layer needs of the service inside it.
pub(super) trait Routes:
    Service<Request, Response: IntoResponse, Error = Infallible, Future: Send> + Send + 'static
{
}

impl<S: Service<Request, Response: IntoResponse, Error = Infallible, Future: Send> + Send + 'static> Routes for S {}

/// The inner service, for one request. Tower requires it to be polled for readiness before each call.
pub(super) struct Inner<S> {
    service: S,
    is_ready: bool,
}

impl<S: Routes> Inner<S> {
    /// `service` must have reported that it is ready.
    pub fn ready(service: S) -> Self {
        Self { service, is_ready: true }
    }

    pub async fn call(&mut self, request: Request) -> Response {
        if !mem::take(&mut self.is_ready) {
            let Ok(()) = poll_fn(|context| self.service.poll_ready(context)).await;
        }
        self.service.call(request).await.into_response()
    }
}
