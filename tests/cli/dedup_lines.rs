//! `dedup` on plain lines, as files and as pipes.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};

use firstseen::Store;

use crate::support::{Scratch, UUID, finish, key, uuid_lines};

#[test]
fn prints_first_sightings_in_order_and_nothing_the_second_time() {
    let (scratch, ids, mut random) = (Scratch::new(), uuid_lines(90_000), fastrand::Rng::with_seed(1));
    let lines: Vec<_> =
        (0..ids.len()).map(|it| &*ids[if random.u8(..20) == 0 { random.usize(..=it) } else { it }]).collect();
    let mut seen = HashSet::new();
    let firsts: String = lines.iter().copied().filter(|line| seen.insert(*line)).collect();
    scratch.write("ids.txt", lines.concat());

    assert!(scratch.run("dedup from-file ids.txt").ok() == firsts);
    assert!(scratch.feed("dedup from-pipe", lines.concat()).ok() == firsts);
    assert_eq!(scratch.run("dedup from-pipe ids.txt").says("90,000 records: 0 new, 90,000 duplicates").ok(), "");
    assert_eq!(scratch.keys_in("from-file"), seen.len() as u64);
}

#[test]
fn reads_files_and_standard_input_in_the_order_given() {
    let scratch = Scratch::new();
    scratch.write("one", "a\nb");
    scratch.write("empty", "");
    scratch.write("two", "c\nd\n");
    assert_eq!(scratch.feed("dedup seen one empty - two", "b\nc").ok(), "a\nb\nc\nd\n");
}

#[test]
fn its_keys_are_those_of_the_library() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen", format!("order-42\n{UUID}\n")).ok();
    scratch.feed("dedup seen --scope shop", "order-43\n").ok();
    let store = Store::open(scratch.path("seen")).unwrap();
    for key in [key("order-42"), key(UUID), key("order-43").scoped("shop")] {
        assert!(store.contains(key).unwrap());
    }
}

#[test]
fn files_as_people_save_them_give_the_clean_keys_and_their_own_bytes() {
    let upper = UUID.to_uppercase();
    for (saved, printed) in [
        (format!("a\r\n{UUID}\r\na\r\n"), format!("a\r\n{UUID}\r\n")),
        (format!("a\r{UUID}\ra\r"), format!("a\r{UUID}\r")),
        (format!("\u{feff}a\n{UUID}\n\u{feff}a\n"), format!("a\n{UUID}\n")),
        (format!("\n \r\na\n\n\n{UUID}\n\t\n"), format!("a\n{UUID}\n")),
        (format!("  a\t\n {UUID} \na\n"), format!("  a\t\n {UUID} \n")),
        (format!("a\n{upper}\n{{{UUID}}}\n"), format!("a\n{upper}\n")),
        (format!("a\u{a0}\n{UUID}\na\n"), format!("a\u{a0}\n{UUID}\n")),
        (format!("a\n{UUID}"), format!("a\n{UUID}\n")),
    ] {
        let scratch = Scratch::new();
        assert_eq!(scratch.feed("dedup seen", &saved).ok(), printed);
        assert_eq!(scratch.feed("dedup seen", format!("{UUID}\na\n")).ok(), "", "{saved:?}");
    }
}

#[test]
fn bytes_that_are_not_utf8_are_ids_like_any_other() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen -o out", b"caf\xe9\ncaf\xe8\ncaf\xe9\n").ok();
    assert_eq!(std::fs::read(scratch.path("out")).unwrap(), b"caf\xe9\ncaf\xe8\n");
}

#[test]
fn ids_that_end_in_nul_keep_their_white_space() {
    let scratch = Scratch::new();
    assert_eq!(scratch.feed("dedup seen -z", "a\nb\0a\0a \0 \0\0a\nb\0c").ok(), "a\nb\0a\0a \0 \0c\0");
    assert_eq!(scratch.feed("dedup seen", "a\nb\n").ok(), "b\n");
    scratch.write("out", "cut\n");
    for id in ["d\0", "e\0"] {
        scratch.feed("dedup seen -z -o out", id).ok();
    }
    assert_eq!(scratch.read("out"), "cut\n\0d\0e\0");
}

#[test]
fn files_that_are_not_text_are_refused_by_name() {
    for (bytes, cause) in [
        (&b"a\0\n\0"[..], "pass --encoding utf-16le"),
        (b"PAR1\x15\x04\0", "Parquet"),
        (b"\xfd7zXZ\0\0", "xz -dc"),
        (b"BZh91AY&SY\n", "bzip2 -dc"),
        (b"SQLite format 3\0", "SQLite"),
        (b"PK\x03\x04", "spreadsheet"),
    ] {
        let scratch = Scratch::new();
        scratch.write("ids", bytes);
        scratch.run("dedup seen ids").fails(2, cause).says("ids: ");
        assert!(!scratch.path("seen").exists());
    }
}

#[test]
fn a_missing_file_stops_the_run_before_it_begins() {
    let scratch = Scratch::new();
    scratch.write("one", "a\n");
    assert_eq!(scratch.run("dedup seen one tow").fails(2, "tow: ").stdout, "");
    scratch.run("dedup seen .").fails(2, "a folder");
    assert!(!scratch.path("seen").exists());
}

#[test]
fn a_line_past_the_limit_is_refused_without_reading_it_all() {
    let scratch = Scratch::new();
    let mut child = scratch.spawn("dedup seen");
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"a\n").unwrap();
    let accepted_mib = (0..1000).take_while(|_| stdin.write_all(&[b'x'; 1 << 20]).is_ok()).count();
    assert!((63..70).contains(&accepted_mib), "{accepted_mib}");
    assert_eq!(finish(child, b"").fails(2, "line 2: the line is longer than the limit of 64 MiB").stdout, "a\n");
    assert_eq!(scratch.keys_in("seen"), 1);
}

#[test]
fn the_nil_uuid_is_no_key() {
    let nil = "00000000-0000-0000-0000-000000000000\n".repeat(2);
    let run = Scratch::new().feed("dedup seen", format!("a\n\n{nil}"));
    run.says("2 without a usable key (passed on)").says("line 3: the key is the nil UUID");
    assert_eq!(run.ok(), format!("a\n{nil}"));
}

#[test]
fn a_slow_pipes_lines_come_out_before_the_next_go_in() {
    for (arguments, lines) in [
        ("dedup seen", ["a\n", "b\n", "c\n"]),
        ("dedup seen -f id", ["{\"id\":1}\n", "{}\n", "{\"id\":2}\n"]),
        ("dedup seen -f id", ["id,n\n", "1,\"a\"\n", "2,b\r\n"]),
    ] {
        let scratch = Scratch::new();
        let mut child = scratch.spawn(arguments);
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        for line in lines {
            child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
            let mut printed = String::new();
            stdout.read_line(&mut printed).unwrap();
            assert_eq!(printed, line);
        }
        scratch.run("dedup seen").fails(4, "in use");
        finish(child, b"").ok();
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly_with_no_unwritten_line_recorded() {
    let scratch = Scratch::new();
    let mut child = scratch.spawn("dedup seen");
    drop(child.stdout.take());
    let run = finish(child, b"a\nb\n");
    assert_eq!((run.code, &*run.stderr), (0, ""));
    assert_eq!(scratch.feed("dedup seen", "a\nb\n").ok(), "a\nb\n");
}

#[test]
fn the_summary_goes_to_standard_error_unless_quiet() {
    let scratch = Scratch::new();
    assert_eq!(scratch.feed("dedup seen", "a\nb\na\n").stderr, "firstseen: 3 records: 2 new, 1 duplicate\n");
    assert_eq!(scratch.feed("dedup seen --quiet", "a\n").stderr, "");
}
