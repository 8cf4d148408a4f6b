//! `verify`, `repair` and `backup`.

use std::fs;

use firstseen::Store;

use crate::support::{Scratch, key, uuid_lines};

/// Flips a byte in the middle of the largest segment, and returns the file's name.
fn damage_largest_segment(scratch: &Scratch) -> String {
    let segments =
        scratch.contents("seen").into_iter().filter(|(path, _)| path.extension().is_some_and(|it| it == "segment"));
    let (path, mut bytes) = segments.max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

#[test]
fn damage_is_found_and_repaired_and_no_lost_uuid_is_new() {
    let (scratch, ids) = (Scratch::new(), uuid_lines(20_000).concat());
    scratch.feed("dedup seen", &ids).ok();
    assert!(scratch.run("verify seen").ok().contains("no damage"));

    let file = damage_largest_segment(&scratch);
    let before = scratch.contents("seen");
    assert!(scratch.run("verify seen").fails(5, "firstseen repair").stdout.contains(&file));
    assert!(scratch.contents("seen") == before);
    assert_eq!(scratch.feed("dedup seen", &ids).fails(5, &file).stdout, "");

    let repair = scratch.run("repair seen");
    assert!(repair.ok().contains(" and lost "));
    assert!(repair.ok().contains("UUIDv7s from 2025-07-12T"), "{repair:?}");
    scratch.run("verify seen").ok();
    scratch.feed("dedup seen", &ids).says(": 0 new").says("expired (passed on)").ok();
}

#[test]
fn stale_state_is_a_failure_until_it_is_accepted() {
    let scratch = Scratch::new();
    let state = Store::open(scratch.path("seen")).unwrap().state();
    state.update(|state| (0..2000).try_for_each(|it| state.put(&format!("plan/{it}"), "professional"))).unwrap();
    drop(state);
    damage_largest_segment(&scratch);

    for arguments in ["repair seen", "repair seen", "verify seen", "export seen", "dedup seen"] {
        scratch.run(arguments).fails(5, "--accept-stale-state");
    }
    scratch.run("stats seen").ok();
    assert!(scratch.run("repair seen --accept-stale-state").ok().contains("accepted"));
    for arguments in ["verify seen", "export seen", "dedup seen"] {
        scratch.run(arguments).ok();
    }
}

#[test]
fn a_store_in_use_is_verified_and_copied_but_not_repaired() {
    let scratch = Scratch::new();
    let consumer = Store::open(scratch.path("seen")).unwrap();
    consumer.insert_batch(&[key("a"), key("b")]).unwrap();
    scratch.run("verify seen").ok();
    scratch.run("repair seen").fails(4, "in use");
    scratch.run("backup seen copy").ok();
    scratch.run("backup seen copy").fails(2, "holds a store already");
    assert_eq!(scratch.feed("dedup copy", "a\nb\nc\n").ok(), "c\n");
}

#[test]
fn a_mistyped_path_creates_nothing() {
    let scratch = Scratch::new();
    for arguments in ["verify seen", "repair seen", "backup seen copy"] {
        scratch.run(arguments).fails(3, "no store");
    }
    assert!(scratch.contents(".").is_empty());
}
