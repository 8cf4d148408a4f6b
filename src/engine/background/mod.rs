//! The store's own threads, and the work that they do.

mod expiry;
mod housekeeper;
mod pool;
mod waiter;

pub(super) use expiry::Expiry;
pub(super) use housekeeper::Housekeeper;
pub(super) use pool::Membership;
pub use pool::Pool;
pub(super) use waiter::Waiter;
pub(crate) use waiter::{Wait, block_on};
