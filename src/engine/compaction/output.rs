//! Where seals and merges put the segments that they write.

use std::cell::RefCell;
use std::sync::Arc;

use crate::disk::{Folder, OpenFile};
use crate::error::Result;
use crate::placement::Placement;
use crate::segment::{Segment, SegmentInfo};

pub(super) struct Output<'a> {
    folder: &'a Folder,
    pub placement: Placement,
    new_file_number: &'a dyn Fn() -> Result<u64>,
    created: RefCell<Vec<String>>,
}

impl Output<'_> {
    /// Runs `write`. If that fails, every file that it has created is removed.
    pub fn with<T>(
        folder: &Folder,
        placement: Placement,
        new_file_number: &dyn Fn() -> Result<u64>,
        write: impl FnOnce(&Output<'_>) -> Result<T>,
    ) -> Result<T> {
        let output = Output { folder, placement, new_file_number, created: RefCell::default() };
        // No manifest lists them, so if one stays the next opening removes it.
        write(&output).inspect_err(|_| output.created.take().iter().for_each(|name| _ = folder.remove(name)))
    }

    /// Numbers a new segment, has `write` fill it, and maps it.
    pub fn write_segment(
        &self,
        mut info: SegmentInfo,
        write: impl FnOnce(OpenFile, SegmentInfo) -> Result<SegmentInfo>,
    ) -> Result<Arc<Segment>> {
        info.number = (self.new_file_number)()?;
        let file = self.folder.create(&info.name())?;
        self.created.borrow_mut().push(info.name());
        let segment = Segment::open(self.folder, write(file, info)?, self.placement)?;
        segment.warm()?;
        Ok(Arc::new(segment))
    }
}
