//! The messages that every benchmark is fed, and the disk's own limit for recording them.

mod background;
mod baseline;
mod ids;
mod stream;

pub use background::wait_for_background_work;
pub use baseline::Baseline;
pub use ids::Shape;
pub use stream::{Messages, Stream};
