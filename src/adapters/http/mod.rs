//! A tower layer for axum that honours the `Idempotency-Key` header: the first request with a key
//! runs the handler, and retries get its response again.
//!
//! ```
//! use axum::{Router, routing::post};
//! use firstseen::Store;
//! use firstseen::adapters::http::{Attempt, IdempotencyLayer};
//!
//! /// What your authentication layer, further out, adds to the request.
//! #[derive(Clone)]
//! struct Account(String);
//!
//! async fn pay(attempt: Attempt) -> String {
//!     format!("paid under {}", attempt.key())
//! }
//!
//! # let dir = tempfile::tempdir()?;
//! let once = IdempotencyLayer::new(&Store::open(&dir)?, |request| {
//!     request.extensions.get::<Account>().map(|account| account.0.clone())
//! });
//! let app: Router = Router::new().route("/payments", post(pay)).route_layer(once);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod attempt;
mod body;
mod claimed;
mod disposition;
mod identity;
mod inner;
mod layer;
mod options;
mod problem;
mod redirects;
mod serve;
mod stored;
mod uninterrupted;
mod work;

pub use attempt::Attempt;
pub use layer::{Idempotency, IdempotencyLayer};
pub use work::RequestWork;
