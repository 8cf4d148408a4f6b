//! `dedup` on stores that version 0.1 built. Each file in `released` is that version's export of one.

use crate::support::Scratch;

fn store_from(export: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.feed("import seen", export).ok();
    scratch
}

#[test]
fn a_store_of_json_lines_goes_on_comparing_them_as_text() {
    let (scratch, old) = (store_from(include_str!("released/json-lines.jsonl")), "{\"b\": 2, \"a\": 1}\n");
    scratch.write("a.jsonl", format!("{old}{{\"a\":3}}\n"));
    assert_eq!(scratch.run("dedup seen a.jsonl").says("JSON is compared as text").ok(), "{\"a\":3}\n");
    for options in ["", "--format jsonl", "--format lines", "--dry-run", "--retention forever", "--replace-recipe"] {
        assert_eq!(scratch.feed(&format!("dedup seen {options}"), old).ok(), "", "{options}");
    }
    assert_eq!(scratch.feed("dedup seen", "{\n\"a\":1\n}\n").fails(2, "the keys here are whole lines").stdout, "");
    scratch.feed("dedup seen --ignore-field a", old).fails(2, "key recipe is the whole line");
}

#[test]
fn numbers_that_were_keyed_as_written_are_still_repeats() {
    let scratch = store_from(include_str!("released/number-parts.jsonl"));
    let (old, new) = ("{\"id\":1,\"amount\":42.00}\n{\"id\":2,\"amount\":1e3}\n", "{\"id\":3,\"amount\":42.00}\n");
    for options in ["--dry-run", ""] {
        assert_eq!(scratch.feed(&format!("dedup seen -f id -f amount {options}"), format!("{old}{new}")).ok(), new);
    }
    assert_eq!(scratch.feed("dedup seen -f id -f amount", "{\"id\":1,\"amount\":42}\n").ok(), "");
}

#[test]
fn cells_that_were_keyed_with_their_quotes_are_still_repeats_until_forgotten() {
    let (scratch, rows) = (store_from(include_str!("released/spaced-column.jsonl")), "n, id\n1, \"a\"\n2, \"b\"\n");
    assert_eq!(scratch.feed("dedup seen -f id", rows).ok(), "n, id\n2, \"b\"\n");
    scratch.run("forget seen a").ok();
    assert_eq!(scratch.feed("dedup seen -f id", rows).ok(), "n, id\n1, \"a\"\n");

    let scratch = store_from(include_str!("released/spaced-rows.jsonl"));
    let run = scratch.feed("dedup seen --format csv", "\"n\", \"name\"\n1, \"a\"\n2, \"Doe, J\"\n3, \"Doe, J\"\n");
    assert_eq!(run.ok(), "\"n\", \"name\"\n3, \"Doe, J\"\n");
}
