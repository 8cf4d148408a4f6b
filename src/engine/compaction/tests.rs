//! Seals and merges by themselves: tables and segments in, segments out.

use std::cell::Cell;
use std::sync::Arc;

use super::merge::{merge_expiring, merge_persistent, rewrite_persistent};
use super::output::Output;
use super::seal::{write_expiring, write_persistent};
use super::survey::survey;
use crate::commit::{Change, Commit, Value};
use crate::engine::view::{Frozen, Routes};
use crate::error::{Error, ErrorKind};
use crate::key::{Id, Key};
use crate::placement::Placement;
use crate::segment::{Layout, Segment};
use crate::simulation::disk::SimulatedDisk;
use crate::table::{self, Tables};

const PLACEMENT: Placement = Placement { seed: 7 };
const NOW_MS: u64 = 1_800_000_000_000;

fn with_output(test: impl FnOnce(&Output<'_>)) {
    let (disk, last_number) = (SimulatedDisk::holding(Default::default()), Cell::new(0));
    let new_file_number = || Ok(last_number.replace(last_number.get() + 1));
    let run = |output: &Output<'_>| {
        test(output);
        Ok(())
    };
    Output::with(&disk.folder(), PLACEMENT, &new_file_number, run).unwrap();
}

fn v7(time_ms: u64) -> Id {
    uuid::Builder::from_unix_timestamp_millis(time_ms, &[1; 10]).into_uuid().as_u128()
}

fn frozen(changes: &[u8]) -> Frozen {
    let mut tables = Tables::new(PLACEMENT);
    table::apply(Commit::Changes(changes), PLACEMENT, &mut tables).unwrap();
    Frozen::for_lookups(tables)
}

fn seal_expiring(records: &[(Id, &str)], output: &Output<'_>) -> Vec<Arc<Segment>> {
    let mut changes = Vec::new();
    records.iter().for_each(|(id, value)| Change::put_expiring(&mut changes, *id, Some(&[value.as_bytes()]), false));
    write_expiring(&frozen(&changes), &Routes::new([].into_iter()), output).unwrap()
}

fn seal_persistent(records: &[(&str, Value<'_>)], output: &Output<'_>) -> Arc<Segment> {
    let mut changes = Vec::new();
    for (key, value) in records {
        Change::put_persistent(&mut changes, key.as_bytes(), value.as_ref().map(std::slice::from_ref));
    }
    write_persistent(&frozen(&changes), true, output).unwrap().unwrap()
}

fn ids_in(segment: &Segment) -> Vec<Id> {
    segment.expiring_records().map(|record| segment.info.layout.id_of(record.unwrap().0, PLACEMENT)).collect()
}

#[test]
fn a_seal_orders_the_dense_key_times_and_scatters_the_rest() {
    with_output(|output| {
        let (dense, others) = ([0, 1, 2].map(|ms| v7(NOW_MS + ms)), [v7(NOW_MS / 2), Key::of_payload("text").id()]);
        let records: Vec<_> = dense.iter().chain(&others).map(|&id| (id, "")).collect();
        let [ordered, scattered] = &seal_expiring(&records, output)[..] else { panic!("both layouts are needed") };
        assert_eq!((ordered.info.layout, ids_in(ordered)), (Layout::Ordered, dense.to_vec()));
        assert!(scattered.info.records == 2 && others.iter().all(|id| ids_in(scattered).contains(id)));
    });
}

#[test]
fn a_merge_drops_a_record_that_a_segment_of_the_other_layout_has_replaced() {
    with_output(|output| {
        let (replaced, neighbour, later) = (v7(NOW_MS), v7(NOW_MS + 1), [0, 1, 2].map(|ms| v7(2 * NOW_MS + ms)));
        let [oldest] = &seal_expiring(&[(replaced, "old"), (neighbour, "")], output)[..] else { panic!("one layout") };
        let newer = seal_expiring(&[(later[0], ""), (later[1], ""), (later[2], ""), (replaced, "new")], output);
        let all = [&newer[0], &newer[1], oldest].map(Arc::clone);

        let merged = merge_expiring(&[&newer[0], oldest].map(Arc::clone), &all, output, || Ok(())).unwrap();
        assert_eq!(ids_in(&merged), [neighbour, later[0], later[1], later[2]]);
    });
}

#[test]
fn a_merge_keeps_tombstones_only_while_there_are_older_segments() {
    with_output(|output| {
        let older = seal_persistent(&[("a", Some(b"1")), ("b", Some(b"1"))], output);
        let inputs = [seal_persistent(&[("a", None), ("b", Some(b"2"))], output), older];
        for (has_older, expected) in [(true, &[None, Some(&b"2"[..])][..]), (false, &[Some(&b"2"[..])])] {
            let merged = merge_persistent(&inputs, has_older, output, || Ok(())).unwrap();
            let values: Vec<_> = merged.persistent_records(&[]).unwrap().map(|record| record.unwrap().1).collect();
            assert_eq!(values, expected);
        }
    });
}

#[test]
fn a_rewrite_keeps_what_no_newer_segment_replaces_in_the_room_that_the_survey_gives() {
    with_output(|output| {
        let large = Some(&[7; 9000][..]);
        let older = seal_persistent(&[("a", large), ("b", large), ("c", large), ("d", None)], output);
        let segments = [seal_persistent(&[("a", None), ("b", Some(b"2"))], output), older];
        let needed = survey(&segments, || Ok(())).unwrap()[1];
        for (has_older, expected) in [(true, &[b"c", b"d"][..]), (false, &[b"c"])] {
            let kept = needed.kept_by_rewrite(has_older);
            let rewritten =
                rewrite_persistent(&segments[1], &segments[..1], has_older, kept.records as usize, output, || Ok(()));
            let rewritten = rewritten.unwrap();
            assert!(
                rewritten.persistent_records(&[]).unwrap().map(|record| record.unwrap().0).eq(expected.iter().copied())
            );
            assert!((kept.file_bytes() - 4096..=kept.file_bytes()).contains(&rewritten.info.bytes));
        }
    });
}

#[test]
fn work_that_fails_leaves_none_of_its_files() {
    let (folder, last_number) = (SimulatedDisk::holding(Default::default()).folder(), Cell::new(0));
    let cancelled = Output::with(&folder, PLACEMENT, &|| Ok(last_number.replace(last_number.get() + 1)), |output| {
        let inputs = [seal_persistent(&[("a", Some(b"1"))], output)];
        merge_persistent(&inputs, false, output, || Err(Error::new(ErrorKind::Failed, "the store is closing")))
    });
    assert!(cancelled.is_err() && last_number.get() == 2);
    assert_eq!(folder.list().unwrap(), []);
}
