use std::fs;
use std::path::Path;
use std::time::Duration;

use firstseen::{ErrorKind, Pool, Store, Verdict};
use tempfile::TempDir;

use crate::support::{DAY, TestStore, error_kind, key};

fn files(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(Result::unwrap).map(read).collect();
    files.sort();
    files
}

#[test]
fn a_second_opener_is_refused_until_the_last_handle_is_gone() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(&dir).unwrap();
    let (clone, claim) = (store.clone(), store.claim(key("a"), None).unwrap());
    drop((store, clone));
    let error = Store::open(&dir).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InUse);
    assert!(error.to_string().contains("in use"), "{error}");
    drop(claim);
    Store::open(&dir).unwrap();
}

#[test]
fn a_folder_that_holds_something_else_is_left_untouched() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("000001.log"), "another database").unwrap();
    let before = files(dir.path());
    let error = Store::open(&dir).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotAStore);
    assert!(error.to_string().contains("000001.log"), "{error}");
    assert_eq!(files(dir.path()), before);
    assert_eq!(error_kind(Store::open(dir.path().join("000001.log"))), ErrorKind::Io);
}

#[test]
fn a_store_is_created_only_when_that_is_allowed() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("a/b");
    assert_eq!(error_kind(Store::builder().create(false).open(&path)), ErrorKind::NotFound);
    assert_eq!(error_kind(Store::builder().read_only(true).open(&path)), ErrorKind::NotFound);
    assert_eq!(files(dir.path()), []);
    Store::open(&path).unwrap();
    Store::builder().create(false).open(&path).unwrap();
}

#[test]
fn options_out_of_range_create_nothing() {
    let dir = TempDir::new().unwrap();
    let builder = Store::builder;
    let builders = [
        builder().retention(Duration::from_millis(999)),
        builder().max_attempts(0),
        builder().lease_timeout(Duration::ZERO),
        builder().memory_budget(1000),
        builder().disk_budget(1000),
    ];
    for builder in builders {
        assert_eq!(error_kind(builder.open(&dir)), ErrorKind::InvalidInput);
    }
    assert_eq!(files(dir.path()), []);
}

#[test]
fn retention_is_stored() {
    let dir = TempDir::new().unwrap();
    let retention = |builder: firstseen::Builder| builder.open(&dir).unwrap().stats().retention;
    assert_eq!(retention(Store::builder().initial_retention(DAY)), Some(DAY));
    assert_eq!(retention(Store::builder().initial_retention(3 * DAY)), Some(DAY));
    assert_eq!(retention(Store::builder().retention(2 * DAY)), Some(2 * DAY));
    assert_eq!(retention(Store::builder()), Some(2 * DAY));
    assert_eq!(TestStore::new().stats().retention, Some(7 * DAY));
}

#[test]
fn a_reader_sees_a_running_writers_keys_and_changes_nothing() {
    let mut store = TestStore::new();
    store.insert_batch(&[key("sealed")]).unwrap();
    store.reopen();
    store.insert_batch(&[key("logged")]).unwrap();
    let reader = Store::builder().read_only(true).open(&store.dir).unwrap();
    assert!(reader.contains(key("sealed")).unwrap() && reader.contains(key("logged")).unwrap());
    assert_eq!(reader.stats().keys, 2);
    assert_eq!(error_kind(reader.insert(key("a"))), ErrorKind::ReadOnly);
    assert_eq!(error_kind(reader.reserve_batch(&[key("a")])), ErrorKind::ReadOnly);
    assert_eq!(error_kind(reader.state().put("a", "")), ErrorKind::ReadOnly);

    let dir = TempDir::new().unwrap();
    Store::open(&dir).unwrap().insert_batch(&[store.fresh(1)]).unwrap();
    let before = files(dir.path());
    store.clock.advance(9 * DAY);
    assert_eq!(Store::builder().read_only(true).clock(&store.clock).open(&dir).unwrap().stats().keys, 0);
    assert_eq!(files(dir.path()), before);
}

#[cfg(unix)]
#[test]
fn files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("store");
    Store::open(&path).unwrap().insert_batch(&[key("sealed")]).unwrap();
    let store = Store::open(&path).unwrap();
    store.insert_batch(&[key("logged")]).unwrap();
    let entries = fs::read_dir(&path).unwrap().filter_map(|entry| entry.unwrap().metadata().ok());
    let modes: Vec<_> = entries.chain(path.metadata()).map(|it| it.permissions().mode() & 0o077).collect();
    assert!(modes.len() >= 6 && modes.iter().all(|&mode| mode == 0), "{modes:?}");
}

#[test]
fn a_process_can_hold_hundreds_of_small_stores() {
    let (dir, pool) = (TempDir::new().unwrap(), Pool::new(64 << 20).unwrap());
    let open = |index: usize| Store::builder().pool(&pool).open(dir.path().join(index.to_string())).unwrap();
    let stores: Vec<_> = (0..200).map(open).collect();
    for store in &stores {
        assert_eq!(store.insert(key("a")).unwrap(), Verdict::New);
        let entries = fs::read_dir(store.path()).unwrap().filter_map(|entry| entry.unwrap().metadata().ok());
        assert!(entries.map(|it| it.len()).sum::<u64>() < 1 << 20);
    }
}

#[test]
fn an_opener_can_wait_for_the_lock() {
    let dir = TempDir::new().unwrap();
    let old = Store::open(&dir).unwrap();
    assert_eq!(error_kind(Store::builder().wait_for_lock(Duration::from_millis(30)).open(&dir)), ErrorKind::InUse);
    std::thread::scope(|scope| {
        let newcomer = scope.spawn(|| Store::builder().wait_for_lock(DAY).open(&dir).unwrap());
        assert_eq!(old.insert(key("a")).unwrap(), Verdict::New);
        old.close().unwrap();
        assert_eq!(newcomer.join().unwrap().insert(key("a")).unwrap(), Verdict::Duplicate);
    });
}

#[test]
fn close_says_whether_the_store_is_closed_and_why_sealing_failed() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(&dir).unwrap();
    assert_eq!(store.insert(key("a")).unwrap(), Verdict::New);
    assert_eq!(error_kind(store.clone().close()), ErrorKind::InUse);
    Store::builder().read_only(true).open(&dir).unwrap().close().unwrap();

    // Folders are in the way of the segment that closing writes.
    let obstacles: Vec<_> = (2..6).map(|number| dir.path().join(format!("{number:010}.segment"))).collect();
    obstacles.iter().for_each(|path| fs::create_dir(path).unwrap());
    let error = store.close().unwrap_err();
    assert!(error.kind() == ErrorKind::Io && obstacles.iter().any(|path| error.path() == Some(path)), "{error}");
    obstacles.iter().for_each(|path| fs::remove_dir(path).unwrap());
    assert!(Store::open(&dir).unwrap().contains(key("a")).unwrap());
}
