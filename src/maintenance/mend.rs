//! Writing what can be read of a damaged segment to a new one.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::snapshot::as_damage;
use crate::disk::{Folder, OpenFile};
use crate::error::Result;
use crate::key::{Id, TIME_SHIFT, time_of};
use crate::placement::Placement;
use crate::segment::{ExpiringWriter, Layout, PersistentWriter, Segment, SegmentInfo};

/// A segment, or what is left of it.
pub(super) struct Mended {
    pub before: SegmentInfo,
    /// `None` if no record is left.
    pub after: Option<Arc<Segment>>,
    /// The sort keys among which an expiring segment has lost records, in order.
    pub gaps: Vec<RangeInclusive<u128>>,
}

impl Mended {
    pub fn sound(segment: &Arc<Segment>) -> Self {
        Self { before: segment.info.clone(), after: Some(Arc::clone(segment)), gaps: Vec::new() }
    }

    /// Writes the readable records of `before` to the segment with this number.
    pub fn write(folder: &Folder, before: &SegmentInfo, number: u64, placement: Placement) -> Result<Self> {
        let mut mended = Self { before: before.clone(), after: None, gaps: Vec::new() };
        let damaged = match Segment::open_damaged(folder, before.clone(), placement) {
            Ok(damaged) => damaged,
            Err(error) => return as_damage(error).map(|_| Self { gaps: vec![0..=u128::MAX], ..mended }),
        };
        let info = SegmentInfo { number, ..SegmentInfo::new(before.layout, before.recorded_ms.clone()) };
        let info = folder.create_with(&info.name(), |file| match before.layout {
            Layout::Persistent => copy_persistent(&damaged, file, info, placement),
            Layout::Ordered | Layout::Scattered => mended.copy_expiring(&damaged, file, info, placement),
        })?;
        if info.records > 0 {
            mended.after = Some(Arc::new(Segment::open(folder, info, placement)?));
        }
        Ok(mended)
    }

    fn copy_expiring(
        &mut self,
        damaged: &Segment,
        file: OpenFile,
        info: SegmentInfo,
        placement: Placement,
    ) -> Result<SegmentInfo> {
        let mut writer = ExpiringWriter::new(file, info, placement, damaged.info.records as usize);
        let (mut after_last, mut in_gap) = (0, false);
        for record in damaged.expiring_records() {
            let Ok((sort_key, value)) = record else {
                in_gap = true;
                continue;
            };
            self.gaps.extend(in_gap.then(|| after_last..=sort_key.saturating_sub(1)));
            (after_last, in_gap) = (sort_key.saturating_add(1), false);
            writer.add(sort_key, value)?;
        }
        self.gaps.extend(in_gap.then_some(after_last..=u128::MAX));
        writer.finish()
    }

    pub fn saved_records(&self) -> u64 {
        self.after.as_ref().map_or(0, |after| after.info.records)
    }

    /// The lost records that were no tombstones.
    pub fn lost_keys(&self) -> u64 {
        let live = |info: &SegmentInfo| info.records.saturating_sub(info.tombstones);
        live(&self.before).saturating_sub(self.after.as_ref().map_or(0, |after| live(&after.info)))
    }

    /// The times of the UUIDv7s that may be lost, plausible or not.
    pub fn lost_times_ms(&self) -> Vec<RangeInclusive<u64>> {
        let all = &self.before.key_times_ms;
        let time = |sort_key: u128| ((sort_key >> TIME_SHIFT) as u64).max(*all.start()).min(*all.end());
        match self.before.layout {
            Layout::Ordered => self.gaps.iter().map(|gap| time(*gap.start())..=time(*gap.end())).collect(),
            Layout::Scattered if !self.gaps.is_empty() && !all.is_empty() => vec![all.clone()],
            Layout::Scattered | Layout::Persistent => Vec::new(),
        }
    }

    pub fn may_have_lost(&self, id: Id, placement: Placement) -> bool {
        let sort_key = if self.before.layout == Layout::Scattered { placement.scatter(id) } else { id };
        self.before.may_hold(time_of(id)) && self.gaps.iter().any(|gap| gap.contains(&sort_key))
    }
}

fn copy_persistent(damaged: &Segment, file: OpenFile, info: SegmentInfo, placement: Placement) -> Result<SegmentInfo> {
    let mut writer = PersistentWriter::new(file, info, placement, damaged.info.records as usize);
    damaged.persistent_records(&[])?.flatten().try_for_each(|(key, value)| writer.add(key, value))?;
    writer.finish()
}
