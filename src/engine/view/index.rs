//! Which segments of the expiring space a lookup must search.

use std::sync::Arc;

use super::routes::Routes;
use crate::key::KeyTime;
use crate::placement::Placement;
use crate::segment::{Layout, Segment};

pub(crate) struct SegmentIndex {
    /// Newest first. A segment's place here is its *rank*.
    pub segments: Vec<Arc<Segment>>,
    /// The ordered segments, by key time.
    pub routes: Routes,
    pub(super) scattered_ranks: Vec<usize>,
    pub(super) newest_key: KeyTime,
    pub(super) placement: Placement,
}

impl SegmentIndex {
    pub fn new(segments: Vec<Arc<Segment>>, placement: Placement) -> Self {
        let ranked = |layout| segments.iter().enumerate().filter(move |(_, segment)| segment.info.layout == layout);
        let routes = Routes::new(ranked(Layout::Ordered).map(|(rank, it)| (rank, it.info.key_times_ms.clone())));
        let scattered_ranks = ranked(Layout::Scattered).map(|(rank, _)| rank).collect();
        let newest_key = segments.iter().map(|it| KeyTime::at(*it.info.key_times_ms.end())).max().unwrap_or_default();
        Self { segments, routes, scattered_ranks, newest_key, placement }
    }
}
