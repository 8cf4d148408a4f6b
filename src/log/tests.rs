//! One test for each kind of torn tail, and for each kind of damage.

use std::cell::Cell;
use std::sync::Arc;

use zerocopy::little_endian::U128;

use super::frame::{HEAD_BYTES, frame_bytes};
use super::{Frame, Log, LogFile, LogInfo, replay};
use crate::codec::HEADER_BYTES;
use crate::commit::{Change, Commit};
use crate::error::{Error, ErrorKind, Result};
use crate::latch::Latch;
use crate::placement::Placement;
use crate::simulation::disk::{Fault, Image, SimulatedDisk};
use crate::telemetry::Metrics;

const PLACEMENT: Placement = Placement { seed: 7 };
const KEY_FRAME_BYTES: usize = frame_bytes(16);
const MARK_BYTES: usize = frame_bytes(8);

/// A log of two mapped files, so that unsynced frames are in its image too.
struct Written {
    disk: SimulatedDisk,
    log: Log,
    latch: Arc<Latch>,
    chain: Vec<LogInfo>,
    second_file: Cell<Option<LogFile>>,
}

/// The file and the offset of a frame.
#[derive(Clone, Copy)]
struct Place(usize, usize);

impl Written {
    fn new() -> Self {
        let disk = SimulatedDisk::holding(Image::new());
        let latch = Arc::default();
        let log = Log::new(PLACEMENT, None, Arc::clone(&latch), Metrics::register("log".as_ref()));
        let chain = Vec::from([1, 2].map(|ordinal| LogInfo { number: ordinal.into(), ordinal, bytes: 512 }));
        let [first, second] = [0, 1].map(|file| LogFile::create(&disk.folder(), chain[file], true).unwrap());
        log.advance(first);
        Self { disk, log, latch, chain, second_file: Cell::new(Some(second)) }
    }

    fn advance(&self) {
        self.log.advance(self.second_file.take().unwrap());
    }

    /// Keys 1, 2 and 3, each synced by itself, and the place of the second.
    fn synced() -> (Self, Place) {
        let written = Self::new();
        let places = [1, 2, 3].map(|key| (written.append(key), written.sync()).0);
        (written, places[1])
    }

    /// Key 1 synced, then 2 and 3 unsynced, and the place of the second.
    fn unsynced() -> (Self, Place) {
        let written = Self::new();
        written.append(1);
        written.sync();
        let places = [2, 3].map(|key| written.append(key));
        (written, places[0])
    }

    fn append(&self, key: u128) -> Place {
        let end = self.log.append(Frame::Commit(Commit::Keys(&[key.into()]))).unwrap().0;
        Place((end >> 32) as usize - 1, end as u32 as usize - KEY_FRAME_BYTES)
    }

    fn sync(&self) {
        self.log.sync_through(self.log.appended()).unwrap();
    }

    fn replay(&self, image: Image) -> Result<Vec<u128>> {
        let mut keys = Vec::new();
        replay(&SimulatedDisk::holding(image).folder(), &self.chain, PLACEMENT, |_, frame| {
            match frame {
                Frame::Commit(Commit::Keys(ids)) => keys.extend(ids.iter().copied().map(U128::get)),
                Frame::Commit(Commit::Changes(changes)) => Change::decode_each(changes, |_| {})?,
                _ => {}
            }
            Some(())
        })?;
        Ok(keys)
    }

    /// Replays with one file changed.
    fn replay_with(&self, file: usize, change: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u128>> {
        let mut image = self.disk.image();
        change(image.get_mut(&self.chain[file].name()).unwrap());
        self.replay(image)
    }

    /// Replays with the bytes from `place` on changed.
    fn replay_at(&self, Place(file, offset): Place, change: impl FnOnce(&mut [u8])) -> Result<Vec<u128>> {
        self.replay_with(file, |bytes| change(&mut bytes[offset..]))
    }

    #[track_caller]
    fn assert_damaged(&self, result: Result<Vec<u128>>, file: usize, message: &str) {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.path().unwrap().ends_with(self.chain[file].name()), "{error}");
        assert!(error.to_string().contains(message), "{error}");
    }
}

mod torn_tail {
    use super::*;

    #[track_caller]
    fn assert_ends_before_second(change: impl FnOnce(&mut [u8])) {
        let (written, second) = Written::unsynced();
        assert_eq!(written.replay_at(second, change).unwrap(), [1]);
    }

    #[test]
    fn files_that_were_never_used() {
        let written = Written::new();
        assert_eq!(written.replay(written.disk.image()).unwrap(), [0; 0]);
    }

    #[test]
    fn unsynced_frames_that_all_arrived() {
        let (written, _) = Written::unsynced();
        assert_eq!(written.replay(written.disk.image()).unwrap(), [1, 2, 3]);
    }

    #[test]
    fn unsynced_frames_that_were_all_lost() {
        assert_ends_before_second(|rest| rest.fill(0));
    }

    #[test]
    fn a_head_without_its_payload() {
        assert_ends_before_second(|rest| rest[HEAD_BYTES..].fill(0));
    }

    #[test]
    fn a_payload_without_its_head() {
        assert_ends_before_second(|rest| rest[..HEAD_BYTES].fill(0));
    }

    #[test]
    fn half_a_head() {
        assert_ends_before_second(|rest| rest[..HEAD_BYTES / 2].fill(0));
    }

    #[test]
    fn a_length_that_runs_past_the_file() {
        assert_ends_before_second(|rest| rest[4..7].fill(0xff));
    }

    #[test]
    fn a_hole_hides_the_frames_behind_it() {
        assert_ends_before_second(|rest| rest[..KEY_FRAME_BYTES].fill(0));
    }

    #[test]
    fn a_lost_mark_hides_only_unsynced_frames() {
        let (written, Place(file, second)) = Written::unsynced();
        let mark = Place(file, second - MARK_BYTES);
        assert_eq!(written.replay_at(mark, |rest| rest[..MARK_BYTES].fill(0)).unwrap(), [1]);
    }

    #[test]
    fn a_lost_end_frame_hides_the_next_file() {
        let written = Written::new();
        let Place(file, last) = written.append(1);
        written.advance();
        written.append(2);
        assert_eq!(written.replay(written.disk.image()).unwrap(), [1, 2]);
        assert_eq!(written.replay_at(Place(file, last + KEY_FRAME_BYTES), |rest| rest.fill(0)).unwrap(), [1]);
    }

    /// The one kind of damage that cannot be told from a torn tail.
    #[test]
    fn damage_to_the_last_sync_when_its_mark_is_lost_too() {
        let (written, Place(file, second)) = Written::synced();
        let last = Place(file, second + KEY_FRAME_BYTES + MARK_BYTES);
        assert_eq!(written.replay_at(last, |rest| rest[HEAD_BYTES..].fill(0)).unwrap(), [1, 2]);
    }

    #[test]
    fn frames_and_marks_from_an_earlier_use_of_the_file() {
        let (mut written, _) = Written::synced();
        written.chain[0].ordinal = 3;
        written.chain.rotate_left(1);
        assert_eq!(written.replay(written.disk.image()).unwrap(), [0; 0]);
        written.chain.remove(0);
        assert_eq!(written.replay(written.disk.image()).unwrap(), [0; 0]);
    }

    /// The front of a new head lands on an old frame. If salts differed only in their low bytes, one
    /// such tear in 256 would make the old frame valid again.
    #[test]
    fn a_torn_head_does_not_revive_the_frame_under_it() {
        let (mut written, _) = Written::synced();
        written.chain.truncate(1);
        for (ordinal, front) in (2..20).flat_map(|ordinal| (0..=u8::MAX).map(move |front| (ordinal, front))) {
            written.chain[0].ordinal = ordinal;
            assert_eq!(written.replay_at(Place(0, HEADER_BYTES), |rest| rest[0] = front).unwrap(), [0; 0]);
        }
    }

    #[test]
    fn a_failed_sync_leaves_no_mark_and_is_not_tried_again() {
        let (written, second) = Written::unsynced();
        written.disk.plan(1, Fault::Io);
        let sync = || written.log.sync_through(written.log.appended()).unwrap_err().kind();
        assert_eq!([sync(), sync()], [ErrorKind::Io, ErrorKind::Failed]);
        assert_eq!(written.replay_at(second, |rest| rest[..HEAD_BYTES].fill(0)).unwrap(), [1]);
    }
}

mod damage {
    use super::*;

    #[track_caller]
    fn assert_second_is_reported(change: impl FnOnce(&mut [u8])) {
        let (written, second) = Written::synced();
        written.assert_damaged(written.replay_at(second, change), 0, &format!("frame at byte {}", second.1));
    }

    #[track_caller]
    fn assert_file_is_reported(message: &str, change: impl Fn(&mut Vec<u8>)) {
        let (written, _) = Written::synced();
        // The second file is a spare with no frames, and is missed all the same.
        (0..2).for_each(|file| written.assert_damaged(written.replay_with(file, &change), file, message));
    }

    #[test]
    fn a_flipped_payload_bit() {
        assert_second_is_reported(|frame| frame[HEAD_BYTES + 5] ^= 1);
    }

    #[test]
    fn a_flipped_checksum_bit() {
        assert_second_is_reported(|frame| frame[0] ^= 1);
    }

    #[test]
    fn a_shorter_length() {
        assert_second_is_reported(|frame| frame[4] = 0);
    }

    #[test]
    fn a_huge_length() {
        assert_second_is_reported(|frame| frame[4..7].fill(0xff));
    }

    #[test]
    fn another_kind() {
        (1..16).for_each(|bits| assert_second_is_reported(|frame| frame[7] ^= bits << 4));
    }

    #[test]
    fn a_zeroed_frame() {
        assert_second_is_reported(|frame| frame[..KEY_FRAME_BYTES].fill(0));
    }

    #[test]
    fn a_valid_frame_in_the_wrong_place() {
        let third = KEY_FRAME_BYTES + MARK_BYTES;
        assert_second_is_reported(|rest| rest.copy_within(third..third + KEY_FRAME_BYTES, 0));
    }

    #[test]
    fn a_frame_of_the_last_sync() {
        let (written, Place(file, second)) = Written::synced();
        let last = Place(file, second + KEY_FRAME_BYTES + MARK_BYTES);
        written.assert_damaged(written.replay_at(last, |frame| frame[HEAD_BYTES] ^= 1), 0, "frame at byte");
    }

    #[test]
    fn a_mark_that_a_later_one_covers() {
        let (written, Place(file, second)) = Written::synced();
        let mark = Place(file, second - MARK_BYTES);
        written.assert_damaged(written.replay_at(mark, |mark| mark[HEAD_BYTES] ^= 1), 0, "frame at byte");
    }

    #[test]
    fn a_frame_or_an_end_that_only_a_mark_in_the_next_file_covers() {
        let written = Written::new();
        let Place(file, first) = written.append(1);
        written.advance();
        written.append(2);
        written.sync();
        for offset in [first, first + KEY_FRAME_BYTES] {
            written.assert_damaged(written.replay_at(Place(file, offset), |rest| rest.fill(0)), 0, "frame at byte");
        }
    }

    #[test]
    fn changes_that_pass_their_checksum_and_make_no_sense() {
        let written = Written::new();
        written.log.append(Frame::Commit(Commit::Changes(&[0xee]))).unwrap();
        written.assert_damaged(written.replay(written.disk.image()), 0, "frame at byte");
    }

    #[test]
    fn a_flipped_header_bit() {
        (0..HEADER_BYTES).for_each(|at| assert_file_is_reported("header", |file| file[at] ^= 2));
    }

    #[test]
    fn a_cut_file() {
        assert_file_is_reported("has 511 bytes", |file| file.truncate(511));
    }

    #[test]
    fn a_grown_file() {
        assert_file_is_reported("has 513 bytes", |file| file.push(0));
    }

    #[test]
    fn an_emptied_file() {
        assert_file_is_reported("header", Vec::clear);
    }

    #[test]
    fn a_missing_file() {
        let (written, _) = Written::synced();
        for file in 0..2 {
            let mut image = written.disk.image();
            image.remove(&written.chain[file].name());
            written.assert_damaged(written.replay(image), file, "missing");
        }
    }

    #[test]
    fn a_newer_format_is_not_called_damage() {
        let (written, _) = Written::synced();
        let result = written.replay_with(0, |file| {
            file[8] += 1;
            let checksum = crc32fast::hash(&file[..12]);
            file[12..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::NewerFormat);
    }
}

mod recycling {
    use super::*;

    const OLD: u8 = 0xee;

    /// The most bytes in a row that are left of a file's first use once its second has ended.
    fn longest_remnant(mapped: bool, second_use: impl FnOnce(&Log)) -> usize {
        let disk = SimulatedDisk::holding(Image::new());
        let log = Log::new(PLACEMENT, None, Arc::default(), Metrics::register("log".as_ref()));
        let info = |ordinal| LogInfo { number: 1, ordinal, bytes: 512 };
        let start_again = |ordinal| {
            let mut file = log.release(ordinal - 1).remove(0);
            file.renew(info(ordinal), u64::MAX).unwrap();
            log.advance(file);
        };
        log.advance(LogFile::create(&disk.folder(), info(1), mapped).unwrap());
        log.sync_through(log.append(Frame::Commit(Commit::Changes(&[OLD; 256]))).unwrap()).unwrap();
        start_again(2);
        second_use(&log);
        start_again(3);
        disk.image()[&info(3).name()].split(|&byte| byte != OLD).map(<[u8]>::len).max().unwrap()
    }

    #[test]
    fn padding_keeps_nothing_of_older_frames() {
        for mapped in [false, true] {
            let append = |log: &Log| log.sync_through(log.append(Frame::Commit(Commit::Changes(&[1; 9]))).unwrap());
            // A checksum may have that byte by chance.
            assert!(longest_remnant(mapped, |log| append(log).unwrap()) <= 1);
        }
    }

    #[test]
    fn older_frames_are_wiped_where_newer_ones_were_sealed_unwritten() {
        assert!(longest_remnant(false, |log| _ = log.append(Frame::Commit(Commit::Changes(&[1; 128]))).unwrap()) <= 1);
    }
}

#[test]
fn frames_are_still_synced_after_another_file_has_found_the_disk_full_and_after_no_other_failure() {
    use std::io::ErrorKind::{Other, StorageFull};
    for (kind, is_in_log, is_synced) in [(StorageFull, false, true), (StorageFull, true, false), (Other, false, false)]
    {
        let (written, failure) = (Written::new(), Err(Error::io("file".as_ref(), "write", kind.into())));
        written.append(1);
        let _ = if is_in_log { written.latch.watch_log_sync(failure) } else { written.latch.watch(failure) };
        assert!(written.latch.check().is_err());
        assert_eq!(written.log.sync_through(written.log.appended()).is_ok(), is_synced, "{kind:?}");
    }
}
