//! A folder has one writer, whatever is done to its path and its files meanwhile.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;
use std::time::Duration;

use firstseen::Verdict::{Duplicate, New};
use firstseen::{Durability, ErrorKind, Store};

use crate::aging::ask;
use crate::files::Files;
use crate::support::{text, v4};

type Mishap = fn(&Path);

/// What can happen to `link/store`, given the folder that has `link` in it.
const MISHAPS: [(&str, Mishap); 4] = [
    ("moved", |dir| fs::rename(dir.join("first/store"), dir.join("first/moved")).unwrap()),
    ("deleted", |dir| while fs::remove_dir_all(dir.join("first/store")).is_err() {}),
    ("retargeted", |dir| {
        fs::remove_file(dir.join("link")).and_then(|()| symlink(dir.join("second"), dir.join("link"))).unwrap()
    }),
    ("replaced above", |dir| {
        fs::rename(dir.join("first"), dir.join("old")).and_then(|()| fs::create_dir(dir.join("first"))).unwrap()
    }),
];

#[test]
fn a_writer_that_has_lost_its_path_acknowledges_nothing_and_spares_the_store_that_is_there_now() {
    for (mishap, harm) in MISHAPS {
        for durability in [Durability::PowerLoss, Durability::ProcessCrash] {
            println!("{mishap}, {durability:?}");
            let dir = tempfile::tempdir().unwrap();
            ["first", "second"].into_iter().for_each(|name| fs::create_dir(dir.path().join(name)).unwrap());
            symlink(dir.path().join("first"), dir.path().join("link")).unwrap();
            let (path, options) = (dir.path().join("link/store"), Store::builder().durability(durability));
            let old = options.open(&path).unwrap();
            assert_eq!(old.insert(text("old")).unwrap(), New);

            harm(dir.path());
            assert_eq!(options.open(&path).unwrap().insert(text("new")).unwrap(), New);
            let before = Files::of(&path);
            // Without syncs, the path is checked once for each tick of the system's clock.
            thread::sleep(Duration::from_millis(20));
            let error = old.insert(v4(1)).unwrap_err();
            assert!([ErrorKind::Failed, ErrorKind::Io].contains(&error.kind()), "{error}");
            drop(old);

            assert!(Files::of(&path) == before);
            assert_eq!(ask(&options.open(&path).unwrap(), &[text("new"), text("old")]), [Duplicate, New]);
        }
    }
}

#[test]
fn a_store_that_was_moved_while_it_was_open_keeps_what_it_had_acknowledged() {
    let dir = tempfile::tempdir().unwrap();
    let (path, moved) = (dir.path().join("store"), dir.path().join("moved"));
    let store = Store::open(&path).unwrap();
    assert_eq!(store.insert(text("order")).unwrap(), New);
    fs::rename(&path, &moved).unwrap();
    assert!(store.insert(text("later")).unwrap_err().to_string().contains("moved, deleted or replaced"));
    assert_eq!(Store::open(&moved).unwrap_err().kind(), ErrorKind::InUse);
    drop(store);
    assert!(!path.exists() && Store::open(&moved).unwrap().contains(text("order")).unwrap());
}

#[test]
fn a_folder_that_is_emptied_takes_no_more_keys() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    fs::read_dir(&dir).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    assert_eq!(store.insert(text("order")).unwrap_err().kind(), ErrorKind::Failed);
    drop(store);
    assert!(Files::of(&dir).0.is_empty());
}

#[test]
fn deleting_the_lock_file_lets_no_second_writer_in() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    fs::remove_file(dir.path().join("firstseen.lock")).unwrap();
    assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(firstseen::repair(&dir).unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(store.insert(text("order")).unwrap(), New);
    drop(store);
    assert_eq!(Store::open(&dir).unwrap().insert(text("order")).unwrap(), Duplicate);
}

/// The first release locks only the file, and may still be running during an upgrade.
#[test]
fn a_writer_that_has_only_the_lock_file_keeps_others_out() {
    let dir = tempfile::tempdir().unwrap();
    drop(Store::open(&dir).unwrap());
    let lock = fs::File::open(dir.path().join("firstseen.lock")).unwrap();
    lock.lock().unwrap();
    assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::InUse);
    lock.unlock().unwrap();
    Store::open(&dir).unwrap();
}
