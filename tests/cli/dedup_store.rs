//! How `dedup` treats its store.

use serde_json::Value;

use crate::support::{Scratch, UUID};

#[test]
fn a_new_store_keeps_keys_forever_unless_told_and_remembers_being_told() {
    let scratch = Scratch::new();
    let retention = || scratch.run("stats seen --json").json()["retention_seconds"].clone();
    scratch.feed("dedup seen", "a\n").ok();
    assert_eq!(retention(), Value::Null);
    scratch.run("dedup seen --retention 7d").ok();
    scratch.run("dedup seen").ok();
    assert_eq!(retention(), 7 * 86_400);
    scratch.run("dedup seen --retention 7").fails(2, "unit");
}

#[test]
fn scopes_keep_ids_apart() {
    let scratch = Scratch::new();
    for (scope, printed) in [("--scope a", "1\n"), ("--scope b", "1\n"), ("", "1\n"), ("--scope a", "")] {
        assert_eq!(scratch.feed(&format!("dedup seen {scope}"), "1\n").ok(), printed);
    }
}

#[test]
fn must_exist_creates_no_store() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen --must-exist", "a\n").fails(3, "no store");
    scratch.feed("dedup seen --must-exist --dry-run", "a\n").fails(3, "no store");
    assert!(!scratch.path("seen").exists());
}

#[test]
fn a_dry_run_changes_and_creates_nothing_yet_sees_its_own_repeats() {
    let scratch = Scratch::new();
    let run = scratch.feed("dedup seen --dry-run -o out --duplicates old", "a\nb\na\n");
    assert_eq!(run.says("2 new, 1 duplicate; dry run").ok(), "a\nb\n");
    assert!(scratch.contents(".").is_empty());

    scratch.feed("dedup seen", "a\n").ok();
    let before = scratch.contents("seen");
    assert_eq!(scratch.feed("dedup seen -n --retention 1h", "a\nb\nb\n").ok(), "b\n");
    assert!(scratch.contents("seen") == before);
}

#[test]
fn expired_and_poisoned_keys_are_not_proven_repeats() {
    let scratch = Scratch::new();
    scratch.store_with_expired_uuid("seen");
    drop(scratch.consumer_with_poison("seen"));
    let input = format!("{UUID}\npoison\n").repeat(2);
    for arguments in ["dedup seen --dry-run", "dedup seen"] {
        assert_eq!(scratch.feed(arguments, &input).says("2 expired (passed on), 2 poisoned (passed on)").ok(), input);
    }
    assert_eq!(scratch.feed("dedup seen --rejects bad", &input).ok(), "");
    assert_eq!(scratch.read("bad"), input);
    for arguments in ["dedup seen --admit-expired --dry-run", "dedup seen --admit-expired"] {
        assert_eq!(scratch.feed(arguments, &input).ok(), format!("{UUID}\npoison\npoison\n"));
    }
}

#[test]
fn another_recipe_is_refused_before_anything_changes() {
    let (scratch, record) = (Scratch::new(), "{\"id\":1,\"n\":1}\n");
    scratch.feed("dedup seen -f id", record).ok();
    for options in ["", "-f n", "-f id -f n", "-f n --dry-run", "-f n --retention 1s"] {
        let run = scratch.feed(&format!("dedup seen {options}"), record);
        assert_eq!(run.fails(2, "key recipe is the field \"id\"").stdout, "");
    }
    assert_eq!(scratch.run("stats seen --json").json()["retention_seconds"], Value::Null);

    assert_eq!(scratch.feed("dedup seen -f n --replace-recipe", record).ok(), "");
    assert_eq!(scratch.run("stats seen --json").json()["key_recipe"], "the field \"n\"");
}

#[test]
fn a_folder_that_holds_something_else_is_left_alone() {
    let scratch = Scratch::new();
    scratch.write("notes", "mine");
    scratch.feed("dedup .", "a\n").fails(3, "not a store");
    assert_eq!(scratch.contents(".").len(), 1);
}

#[test]
fn a_file_in_place_of_the_store_is_named_as_such() {
    let scratch = Scratch::new();
    scratch.write("ids.txt", "a\n");
    scratch.run("dedup ids.txt").fails(3, "ids.txt is a file; the store's folder comes first");
}
