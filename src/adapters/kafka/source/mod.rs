//! One partition of the source topics: where to start, fetching, and whether a record belongs there.

mod backlog;
mod fetcher;
mod input;
mod merge;
mod offsets;
mod redriven;
mod reroute;
mod resume;
mod routing;
mod split;

pub(super) use self::backlog::{BATCH_BYTES, Backlog};
pub(super) use self::fetcher::Fetcher;
pub(super) use self::redriven::revive;
pub(super) use self::reroute::{Copies, Rerouter};
pub(super) use self::resume::resume;
pub(super) use self::routing::{Placement, RoutingCheck};
pub(super) use self::split::SplitWatch;
