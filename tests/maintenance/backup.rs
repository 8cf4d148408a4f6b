//! Copies of a store in use. `tests/kernel` makes them beside another process.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use firstseen::{Durability, ErrorKind, Store};

use crate::files::{Files, Harm, eventually, name_of};
use crate::sample::Sample;
use crate::support::v4;

#[test]
fn a_copy_holds_every_kind_of_record_and_the_original_is_unchanged() {
    for files in Sample::SMALL.crashed_and_closed() {
        let (dir, parent) = (files.write(), tempfile::tempdir().unwrap());
        let to = parent.path().join("backups/monday");
        let backup = firstseen::backup(&dir, &to).unwrap();
        assert!(Files::of(&dir) == files);
        let copied = Files::of(&to);
        assert_eq!(backup.files as usize, copied.named(".segment").len() + copied.named(".wal").len());
        Sample::SMALL.assert_whole(&Sample::options().open(&to).unwrap());
    }
}

#[test]
fn a_copy_made_beside_a_writer_is_of_one_moment() {
    const BATCH: u64 = 200;
    let dir = tempfile::tempdir().unwrap();
    let store = Store::builder().memory_budget(1 << 20).durability(Durability::ProcessCrash).open(&dir).unwrap();
    let done = AtomicU64::new(0);
    let copy_often = || {
        for _ in 0..8 {
            let (to, before) = (tempfile::tempdir().unwrap(), done.load(SeqCst));
            eventually("the writer goes on", || done.load(SeqCst) > before + 10);
            let acknowledged = done.load(SeqCst);
            firstseen::backup(&dir, &to).unwrap();
            assert!(firstseen::verify(&dir).unwrap().is_sound());

            let copy = Store::open(&to).unwrap();
            let batches = copy.stats().keys / BATCH;
            assert!(batches >= acknowledged && copy.stats().keys == batches * BATCH);
            assert!((0..batches).all(|batch| copy.contains(v4(batch * BATCH)).unwrap()));
        }
    };
    std::thread::scope(|scope| {
        let copier = scope.spawn(copy_often);
        while !copier.is_finished() {
            let first = done.load(SeqCst) * BATCH;
            let _ = store.insert_batch(&(first..first + BATCH).map(v4).collect::<Vec<_>>()).unwrap();
            done.fetch_add(1, SeqCst);
        }
    });
    assert!(store.stats().segments > 0);
}

#[test]
fn damage_is_not_copied() {
    let [crashed, _] = Sample::SMALL.crashed_and_closed();
    for name in [*crashed.named(".segment").last().unwrap(), crashed.named(".wal")[0]] {
        let (dir, to) = (crashed.write_harmed(name, Harm::Flip(64)), tempfile::tempdir().unwrap());
        let error = firstseen::backup(&dir, &to).unwrap_err();
        assert_eq!((error.kind(), name_of(error.path().unwrap()).as_str()), (ErrorKind::Damaged, name));
        assert_eq!(firstseen::verify(&to).unwrap_err().kind(), ErrorKind::NotFound);
        firstseen::backup(crashed.write(), &to).unwrap();
    }
}

#[test]
fn nothing_is_overwritten() {
    let [dir, other_store, papers] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    drop((Store::open(&dir).unwrap(), Store::open(&other_store).unwrap()));
    fs::write(papers.path().join("thesis.txt"), "mine").unwrap();
    let refusals =
        [(&dir, ErrorKind::InvalidInput), (&other_store, ErrorKind::InvalidInput), (&papers, ErrorKind::NotAStore)];
    for (to, kind) in refusals {
        let before = Files::of(to);
        assert_eq!(firstseen::backup(&dir, to).unwrap_err().kind(), kind);
        assert!(Files::of(to) == before);
    }
    let (nowhere, to) = (papers.path().join("typo"), papers.path().join("copy"));
    assert_eq!(firstseen::backup(nowhere, &to).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(!to.exists());
}
