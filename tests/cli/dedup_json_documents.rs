//! `dedup` on JSON that is not one record a line.

use crate::support::Scratch;

#[test]
fn arrays_and_indented_or_concatenated_values_come_out_as_lines() {
    for input in [
        r#"[{"id":1},{"id":2}, {"id":1}]"#,
        "\u{feff}[\r\n  {\r\n    \"id\":1\r\n  },\r\n  {\"id\":2},\r\n  {\"id\":1}\r\n]\r\n",
        "{\n \"id\":1\n}\n{\n \"id\":2\n}{\n \"id\":1\n}\n",
        r#"{"id":1}{"id":2} {"id":1}"#,
    ] {
        for options in ["", "-f id", "--format json"] {
            let run = Scratch::new().feed(&format!("dedup seen {options}"), input);
            assert_eq!(run.says("3 records").ok(), "{\"id\":1}\n{\"id\":2}\n", "{input} {options}");
        }
    }
    assert_eq!(Scratch::new().feed("dedup seen -f id", "[]").ok(), "");
}

#[test]
fn an_object_over_many_lines_is_one_record() {
    let input = "{\"Records\": [\n{\n\"id\":1\n},\n{\n\"id\":2\n}\n]}\n";
    assert_eq!(Scratch::new().feed("dedup seen", input).ok(), "{\"Records\": [{\"id\":1},{\"id\":2}]}\n");
    assert_eq!(Scratch::new().feed("dedup seen -f id", input).fails(2, "has \"Records\"").stdout, "");
}

#[test]
fn records_survive_any_cut_between_reads() {
    let mut random = fastrand::Rng::with_seed(7);
    let records: Vec<_> =
        (0..20_000).map(|id| format!(r#"{{"n":-{}.5e+1,"id":{id},"s":"é\"}}]"}}"#, random.u32(1..))).collect();
    let (twice, lines) = ([&records[..], &records[..]].concat(), records.join("\n") + "\n");
    for input in [format!("[{}]", twice.join(",")), twice.concat(), twice.concat().replace(",\"", ",\n  \"")] {
        assert!(Scratch::new().feed("dedup seen -f id -n", input).ok() == lines);
    }
    let numbers: Vec<_> = (0..40_000).map(|id| format!("{id}.25")).collect();
    let run = Scratch::new().feed("dedup seen --format json -n", format!("[{}]", numbers.join(",")));
    assert!(run.ok() == numbers.join("\n") + "\n");
}

#[test]
fn an_array_on_one_line_may_be_longer_than_a_record() {
    let input = format!("[{}{{\"id\":2}}]", format!("{{\"id\":1}},{}", " ".repeat(1 << 20)).repeat(65));
    assert_eq!(Scratch::new().feed("dedup seen -f id", input).says("66 records").ok(), "{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn a_broken_document_is_refused_at_its_line() {
    for (input, cause) in [
        ("[\n{\"id\":1},\n{\"id\":oops}\n]\n", "line 3: invalid JSON: expected value"),
        ("[\n{\"id\":1}\n{\"id\":2}\n]\n", "line 3: invalid JSON: expected `,` or `]`"),
        ("{\n\"id\":1,\n\"in\":\n{\"id\":2}\n,}\n", "line 5: invalid JSON"),
        ("{\n\"id\":1\n}\n{\n\"id\":2\n", "line 4: the JSON value that starts here is never closed"),
        (
            &format!("{{\"id\":1}}\n{}", "{\"in\":\n".repeat(500)),
            "line 2: the JSON value that starts here is never closed",
        ),
        ("\n[{\"id\":1},\n", "line 2: a JSON array opens here and is never closed"),
    ] {
        Scratch::new().feed("dedup seen -f id", input).fails(2, cause);
    }
}

#[test]
fn arrays_that_may_each_be_a_record_are_not_taken_apart() {
    let scratch = Scratch::new();
    assert_eq!(scratch.feed("dedup rows --format jsonl", "[1,2]\n[1,3]\n[1, 2]\n").ok(), "[1,2]\n[1,3]\n");
    scratch.write("rows.json", "[1,2]\n[1,3]\n");
    scratch.run("dedup other rows.json").fails(2, "line 2: this is a second JSON array");

    let pages = "[{\"id\":1}]\n[{\"id\":1},{\"id\":2}]\n";
    scratch.feed("dedup pages", pages).fails(2, "pass --format json");
    assert_eq!(scratch.feed("dedup pages --format json", pages).ok(), "{\"id\":1}\n{\"id\":2}\n");
}

#[test]
fn lines_that_only_start_like_json_are_lines() {
    let lines = "[INFO] started {\n{main} up\n[1] a,\n";
    assert_eq!(Scratch::new().feed("dedup seen", lines.repeat(2)).ok(), lines);
    Scratch::new().feed("dedup seen", "// orders\n[\n{\n\"id\":1\n}\n]\n").fails(2, "line 2: this starts JSON");
    assert_eq!(Scratch::new().feed("dedup seen --format lines", "{\n{\n").ok(), "{\n");
}
