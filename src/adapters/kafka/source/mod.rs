//! One partition of the source topic: where to start, fetching, and whether a record belongs there.

mod backlog;
mod fetcher;
mod offsets;
mod redriven;
mod resume;
mod routing;
mod split;

pub(super) use self::backlog::{BATCH_BYTES, Backlog};
pub(super) use self::fetcher::Fetcher;
pub(super) use self::offsets::Offsets;
pub(super) use self::redriven::revive;
pub(super) use self::resume::resume;
pub(super) use self::routing::{Placement, RoutingCheck};
pub(super) use self::split::SplitWatch;
