//! Each layout reads back what was written, and no flipped bit changes an answer.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{ExpiringWriter, FilterProbe, Layout, PersistentWriter, Search, Segment, SegmentInfo, search_all};
use crate::error::{ErrorKind, Result};
use crate::placement::Placement;
use crate::simulation::disk::{Image, SimulatedDisk};

const PLACEMENT: Placement = Placement { seed: 7 };
const LAYOUTS: [Layout; 3] = [Layout::Ordered, Layout::Scattered, Layout::Persistent];

/// Values and tombstones by their sort keys, which a persistent segment has as big-endian bytes.
type Records = BTreeMap<u128, Option<Vec<u8>>>;

/// `spread_bits` decides how wide the distances in a block are.
fn records(count: usize, spread_bits: u32, longest_value: usize) -> Records {
    let mut rng = Rng::with_seed(count as u64);
    let record = |index| {
        let key = (rng.u128(..) >> (128 - spread_bits)).wrapping_add(2 * index as u128);
        (key, (longest_value == 0 || rng.u8(..4) > 0).then(|| vec![index as u8; rng.usize(..=longest_value)]))
    };
    (0..count).map(record).collect()
}

fn write(layout: Layout, records: &Records) -> (SegmentInfo, Vec<u8>) {
    let (disk, info) = (SimulatedDisk::holding(Image::new()), SegmentInfo::new(layout, 0..=0));
    let file = disk.folder().create(&info.name()).unwrap();
    // A merge asks for more room than it may use.
    let room = records.len() + 70;
    let info = if layout == Layout::Persistent {
        let mut writer = PersistentWriter::new(file, info, PLACEMENT, room);
        records.iter().for_each(|(key, value)| writer.add(&key.to_be_bytes(), value.as_deref()).unwrap());
        writer.finish().unwrap()
    } else {
        let mut writer = ExpiringWriter::new(file, info, PLACEMENT, room);
        records.iter().for_each(|(&key, value)| writer.add(key, value.as_deref()).unwrap());
        writer.finish().unwrap()
    };
    let bytes = disk.image().remove(&info.name()).unwrap();
    (info, bytes)
}

fn open(info: &SegmentInfo, bytes: Vec<u8>) -> Result<Segment> {
    Segment::open(&SimulatedDisk::holding(Image::from([(info.name(), bytes)])).folder(), info.clone(), PLACEMENT)
}

fn scan(segment: &Segment) -> Result<Records> {
    let owned = |key, value: Option<&[u8]>| (key, value.map(<[u8]>::to_vec));
    if segment.info.layout != Layout::Persistent {
        return segment.expiring_records().map(|record| record.map(|(key, value)| owned(key, value))).collect();
    }
    let number = |key: &[u8]| u128::from_be_bytes(key.try_into().unwrap());
    segment.persistent_records(&[])?.map(|record| record.map(|(key, value)| owned(number(key), value))).collect()
}

/// Looks up every key, and its neighbours.
fn look_up(segment: &Segment, records: &Records) -> Result<Records> {
    let (mut found, mut searches) = (Records::new(), Vec::new());
    let mut note = |key, value: Option<&[u8]>| _ = found.insert(key, value.map(<[u8]>::to_vec));
    for key in records.keys().flat_map(|key| [key.wrapping_sub(1), *key, key.wrapping_add(1)]) {
        match segment.info.layout {
            Layout::Persistent => {
                segment.persistent_entry(&key.to_be_bytes())?.record().into_iter().for_each(|value| note(key, value))
            }
            Layout::Scattered if !segment.filter().admits(&FilterProbe::new(key))? => {}
            _ => searches.push(Search::new(segment, key, key)?),
        }
    }
    search_all(&mut searches, note)?;
    Ok(found)
}

#[test]
fn every_size_and_width_reads_back() {
    for (layout, count) in LAYOUTS.into_iter().flat_map(|layout| [0, 1, 63, 64, 65, 600].map(|count| (layout, count))) {
        for (spread_bits, longest_value) in [(1, 0), (20, 3), (70, 0), (128, 300)] {
            let records = records(count, spread_bits, longest_value);
            let (info, bytes) = write(layout, &records);
            let tombstones = records.values().filter(|value| value.is_none()).count();
            assert_eq!((info.records, info.tombstones), (records.len() as u64, tombstones as u64));
            let segment = open(&info, bytes).unwrap();
            assert_eq!(scan(&segment).unwrap(), records);
            assert_eq!(look_up(&segment, &records).unwrap(), records);
        }
    }
}

#[test]
fn a_filter_lets_few_absent_keys_pass() {
    let scattered = |counter| PLACEMENT.scatter(counter);
    let (info, bytes) = write(Layout::Scattered, &(0..20_000).map(|id| (scattered(id), None)).collect());
    let segment = open(&info, bytes).unwrap();
    let passed = (20_000..220_000).filter(|&id| segment.filter().admits(&FilterProbe::new(scattered(id))).unwrap());
    let passed = passed.count();
    assert!((50..125).contains(&passed), "{passed} of 200,000");
}

#[test]
fn values_larger_than_the_write_buffer_read_back() {
    let records = Records::from([(1, Some(vec![1; 3 << 20])), (2, None), (3, Some(vec![3; 2 << 20]))]);
    for layout in LAYOUTS {
        let (info, bytes) = write(layout, &records);
        assert!(scan(&open(&info, bytes).unwrap()).unwrap() == records);
    }
}

#[test]
fn a_flipped_bit_gives_the_right_answers_or_names_the_file() {
    let records = records(20, 128, 4);
    for layout in LAYOUTS {
        let (info, bytes) = write(layout, &records);
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            match open(&info, flipped).and_then(|segment| Ok([look_up(&segment, &records)?, scan(&segment)?])) {
                Ok(answers) => assert!(answers.iter().all(|it| *it == records), "{layout:?} is wrong for byte {at}"),
                Err(error) => {
                    assert!(error.kind() == ErrorKind::Damaged && error.path().unwrap().ends_with(info.name()))
                }
            }
        }
    }
}

#[test]
fn another_segment_under_this_name_is_damage() {
    let (info, bytes) = write(Layout::Ordered, &records(20, 128, 0));
    let error = open(&SegmentInfo { number: 1, ..info }, bytes).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Damaged);
}

#[test]
fn keys_that_pass_their_checksum_and_do_not_rise_are_damage() {
    let (disk, info) = (SimulatedDisk::holding(Image::new()), SegmentInfo::new(Layout::Ordered, 0..=0));
    let mut writer = ExpiringWriter::new(disk.folder().create(&info.name()).unwrap(), info, PLACEMENT, 70);
    [1, 100].into_iter().chain(2..70).for_each(|key| writer.add(key, None).unwrap());
    let segment = Segment::open(&disk.folder(), writer.finish().unwrap(), PLACEMENT).unwrap();
    assert_eq!(scan(&segment).unwrap_err().kind(), ErrorKind::Damaged);
    // A repair reads on behind the error, and copies what it gets.
    assert!(segment.expiring_records().flatten().map(|(key, _)| key).is_sorted());
}
