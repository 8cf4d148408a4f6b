//! Where `dedup` writes, and what a failed run leaves.

use std::collections::HashSet;
use std::thread;
use std::time::Duration;

use crate::support::{Scratch, uuid_lines};

#[test]
fn each_record_is_appended_to_the_file_for_its_verdict_under_one_header() {
    let scratch = Scratch::new();
    let arguments = "dedup seen -f id --output new --duplicates old --rejects bad";
    assert_eq!(scratch.feed(arguments, "id,n\n1,a\n1,b\n,c\n").says("1 without a usable key (rejected)").ok(), "");
    scratch.feed(arguments, "id,n\n1,d\n2,e\n").ok();
    assert_eq!(
        ["new", "old", "bad"].map(|it| scratch.read(it)),
        ["id,n\n1,a\n2,e\n", "id,n\n1,b\n1,d\n", "id,n\n,c\n"]
    );

    scratch.feed(arguments, "n,id\nf,3\n").fails(2, "new: the file does not start with the input's header");
    assert_eq!(scratch.keys_in("seen"), 2);
}

#[test]
fn a_line_that_a_crash_cut_short_does_not_swallow_the_next() {
    let scratch = Scratch::new();
    scratch.write("out", "order-1\nord");
    scratch.feed("dedup seen -o out", "order-2\n").says("cut short").ok();
    assert_eq!(scratch.read("out"), "order-1\nord\norder-2\n");

    for start in ["id", "id,n"] {
        scratch.write("out.csv", start);
        scratch.feed(&format!("dedup {start} -f id -o out.csv"), "id,n\n1,a\n").ok();
        assert_eq!(scratch.read("out.csv"), "id,n\n1,a\n");
    }

    let rows = "1;5\" nail\n2;\"two\nlines\"\n";
    for (cut, mended) in [("1;5\"", "1;5\"\n"), ("2;\"two\nli", "2;\"two\nli\"\n")] {
        let scratch = Scratch::new();
        scratch.write("out.csv", format!("id;n\n{cut}"));
        scratch.feed("dedup seen -f id -o out.csv", format!("id;n\n{rows}")).ok();
        assert_eq!(scratch.read("out.csv"), format!("id;n\n{mended}{rows}"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn nothing_is_recorded_that_a_full_disk_refused() {
    let scratch = Scratch::new();
    for option in ["--output", "--duplicates"] {
        scratch.feed(&format!("dedup seen {option} /dev/full"), "a\na\n").fails(1, "/dev/full: cannot write");
        assert_eq!(scratch.keys_in("seen"), 0);
    }
}

#[test]
#[cfg(unix)]
fn nothing_is_recorded_if_standard_output_is_closed_or_read_only() {
    let scratch = Scratch::new();
    for redirection in [">&-", "1</dev/null"] {
        scratch.shell(&format!("seq 5 | firstseen dedup seen {redirection}")).fails(1, "standard output: cannot write");
        scratch.shell(&format!("firstseen export seen {redirection}")).fails(1, "standard output: cannot write");
        assert_eq!(scratch.keys_in("seen"), 0);
    }
    scratch.shell("seq 2 | firstseen dedup seen -o out >&- && seq 5 | firstseen dedup seen 1<>/dev/null").ok();
    assert_eq!(scratch.keys_in("seen"), 5);
}

#[test]
fn a_rerun_after_a_kill_loses_nothing() {
    let (scratch, ids) = (Scratch::new(), uuid_lines(200_000));
    scratch.write("ids", ids.concat());
    for kill_at_bytes in [1, 2 << 20, 5 << 20] {
        let mut child = scratch.spawn("dedup seen ids -o out");
        while scratch.path("out").metadata().map_or(0, |it| it.len()) < kill_at_bytes {
            assert!(child.try_wait().unwrap().is_none_or(|status| status.success()));
            thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
    }
    scratch.run("dedup seen ids -o out").ok();
    let output = scratch.read("out");
    let written: HashSet<_> = output.split_inclusive('\n').collect();
    assert!(ids.iter().all(|id| written.contains(&**id)));
}

#[test]
fn an_output_cannot_be_an_input_or_another_output() {
    let scratch = Scratch::new();
    scratch.write("ids", "a\n");
    scratch.run("dedup seen ids -o ./ids").fails(2, "also an input");
    scratch.run("dedup seen ids -o out --rejects out").fails(2, "also another output");
    assert_eq!((scratch.read("ids"), scratch.keys_in("seen")), ("a\n".to_owned(), 0));
}

#[test]
fn a_dash_is_not_taken_for_the_name_of_an_output() {
    let scratch = Scratch::new();
    for option in ["--output", "--duplicates", "--rejects"] {
        scratch.feed(&format!("dedup seen {option} -"), "a\n").fails(2, "name a file");
    }
    assert!(scratch.contents(".").is_empty());
}
