//! `dedup` on JSON Lines.

use crate::support::{Scratch, UUID};

/// Runs the records through a fresh store, and checks that exactly those marked `true` come out.
#[track_caller]
fn check(fields: &str, records: &[(&str, bool)]) {
    let input: String = records.iter().map(|(record, _)| format!("{record}\n")).collect();
    let passed: String = records.iter().filter(|it| it.1).map(|(record, _)| format!("{record}\n")).collect();
    assert_eq!(Scratch::new().feed(&format!("dedup seen {fields}"), input).ok(), passed);
}

#[test]
fn records_pass_byte_for_byte_and_spelling_does_not_change_a_key() {
    check(
        "--field id",
        &[
            ("{ \"n\" : 1.50,\"id\":\"é/1\" }\r", true),
            (r#"{"\u0069d":"\u00e9\/1"}"#, false),
            (r#"{"id":" é/1 "}"#, false),
            (r#"{"other":{"id":"é/1"},"id":42}"#, true),
            (r#"{"id":"42"}"#, false),
            (r#"{"id":42.0}"#, false),
            (r#"{"id":42.00}"#, false),
            (r#"{"id":4.2E+1}"#, false),
            (r#"{"id":420e-1}"#, false),
            (r#"{"id":1e3}"#, true),
            (r#"{"id":1000}"#, false),
            (r#"{"id":"42.0"}"#, true),
            (&format!(r#"{{"id":"{UUID}"}}"#), true),
            (&format!(r#"{{"id":"{}"}}"#, UUID.to_uppercase()), false),
        ],
    );
}

#[test]
fn large_integers_keep_every_digit() {
    let [a, b] = [r#"{"id":123456789012345678901234567890}"#, r#"{"id":123456789012345678901234567891}"#];
    check("-f id", &[(r#"{"id":9007199254740992}"#, true), (r#"{"id":9007199254740993}"#, true)]);
    check("-f id", &[(a, true), (b, true), (a, false)]);
}

#[test]
fn fields_may_be_nested_or_have_dots() {
    check(
        "-f user.account.id",
        &[
            (r#"{"id":2,"user":{"id":3,"account":{"id":1}}}"#, true),
            (r#"{"user":{"account":{"id":2}},"users":{"account":{"id":1}}}"#, true),
            (r#"{"user":{"account.id":1}}"#, false),
            (r#"{"user.account.id":2}"#, false),
        ],
    );
}

#[test]
fn a_field_may_be_a_json_pointer() {
    let [first, other] = [r#"{"a/b":[{"id":1},{"id":2}]}"#, r#"{"a/b":[{"id":2},{"id":1}]}"#];
    check("-f /a~1b/1/id", &[(first, true), (other, true), (r#"{"a/b":[0,{"id":2}]}"#, false)]);
}

#[test]
fn fractions_and_booleans_can_be_parts_of_a_key() {
    let record = r#"{"at":1.5,"on":true}"#;
    check("-f at -f on", &[(record, true), (r#"{"at":1.25,"on":true}"#, true), (record, false)]);
}

#[test]
fn several_fields_make_one_key_and_do_not_run_together() {
    check(
        "-f at.a -f at.b",
        &[
            (r#"{"at":{"a":"x","b":"yz"}}"#, true),
            (r#"{"at":{"a":"xy","b":"z"}}"#, true),
            (r#"{"at":{"a":"yz","b":"x"}}"#, true),
            (r#"{"at":{"b":"yz","a":"x"}}"#, false),
            (r#"{"at":{"a":"x","b":""}}"#, true),
            (r#"{"at":{"a":"x","b":""}}"#, true),
            (&format!(r#"{{"at":{{"a":1,"b":"{UUID}"}}}}"#), true),
            (&format!(r#"{{"at":{{"a":1,"b":"{}"}}}}"#, UUID.to_uppercase()), false),
        ],
    );
}

#[test]
fn without_a_field_the_whole_record_is_the_key_however_it_is_spelled() {
    for options in ["", "--format jsonl"] {
        check(
            options,
            &[
                (r#"{"a":1,"b":"é"}"#, true),
                (r#"{ "b": "\u00e9", "a": 1 }"#, false),
                (r#"{"a":2,"b":"é"}"#, true),
                ("not JSON", true),
                ("not JSON", false),
            ],
        );
    }
}

#[test]
fn objects_and_arrays_are_ids_by_their_content() {
    let first = r#"{"id":{"a":1,"b":[1,2]},"n":1}"#;
    for fields in ["-f id", "-f id -f n"] {
        check(
            fields,
            &[
                (first, true),
                (r#"{"id":{"b":[1, 2],"a":1},"n":1}"#, false),
                (r#"{"id":{"a":1,"b":[2,1]},"n":1}"#, true),
            ],
        );
    }
}

#[test]
fn a_key_that_was_made_of_json_can_be_named_to_forget() {
    for (fields, name) in [("", r#"{"n":2,"id":[1]}"#), ("-f id", "[1]"), ("-f id -f n", "[1] --and 2")] {
        let (scratch, record) = (Scratch::new(), "{\"id\": [1], \"n\": 2}\n");
        scratch.feed(&format!("dedup seen {fields}"), record).ok();
        scratch.run(&format!("forget seen {name}")).ok();
        assert_eq!(scratch.feed(&format!("dedup seen {fields}"), record).ok(), record);
    }
}

#[test]
fn records_without_a_usable_key_always_pass_and_are_counted() {
    for (record, cause) in [
        ("{}", "the field \"id\" is missing"),
        (r#"{"id":null}"#, "the field \"id\" is null"),
        (r#"{"id":" "}"#, "the key is empty"),
        (r#"{"id":{ }}"#, "the field \"id\" stands for no value"),
        (r#"{"id":1,"id":2}"#, "the field \"id\" is there twice"),
        (r#"{"id":9007199254740992.0}"#, "the field \"id\" is a number that has lost digits"),
        (r#"{"id":1.5}"#, "the field \"id\" is neither a string nor a whole number"),
        (r#"{"id":1"#, "not a JSON object"),
        (r#"{"id":1},"#, "not a JSON object: trailing characters"),
    ] {
        let input = format!("{record}\n{{\"id\":1}}\n{record}\n");
        let run = Scratch::new().feed("dedup seen -f id", &input);
        assert_eq!(run.says("2 without a usable key").says(&format!("line 1: {cause}")).ok(), input);
    }
}

#[test]
fn a_field_that_the_input_lacks_is_an_error_before_anything_is_recorded() {
    let scratch = Scratch::new();
    scratch.write("good.jsonl", "{\"id\":1}\n");
    scratch.write("bad.jsonl", "{\"ID\":2,\"n\":1}\n");
    let run = scratch.run("dedup seen good.jsonl bad.jsonl -f id");
    assert_eq!(run.fails(2, "bad.jsonl: no field \"id\"").says("has \"ID\", \"n\"").stdout, "");
    assert!(!scratch.path("seen").exists());

    let run = scratch.feed("dedup seen -f id -f shop", "{\"id\":1}\n".repeat(5000));
    assert_eq!(run.fails(2, "no field \"shop\" in the first 1,000 records").stdout, "");
    assert_eq!(scratch.feed("dedup seen -f id", "{\"id\":1}\n").ok(), "{\"id\":1}\n");
}

#[test]
fn empty_input_lacks_no_field() {
    assert_eq!(Scratch::new().feed("dedup seen -f id", "").ok(), "");
}
