//! Where seals and merges put the segments that they write.

use std::sync::Arc;

use crate::disk::{Folder, OpenFile};
use crate::error::Result;
use crate::placement::Placement;
use crate::segment::{Segment, SegmentInfo};

pub(super) struct Output<'a> {
    pub folder: &'a Folder,
    pub placement: Placement,
    pub new_file_number: &'a dyn Fn() -> Result<u64>,
}

impl Output<'_> {
    /// Numbers a new segment, has `write` fill it, and maps it.
    pub fn write_segment(
        &self,
        mut info: SegmentInfo,
        write: impl FnOnce(OpenFile, SegmentInfo) -> Result<SegmentInfo>,
    ) -> Result<Arc<Segment>> {
        info.number = (self.new_file_number)()?;
        let info = self.folder.create_with(&info.name(), |file| write(file, info))?;
        let segment = Segment::open(self.folder, info, self.placement)?;
        segment.warm()?;
        Ok(Arc::new(segment))
    }
}
