use firstseen::Key;
use firstseen::adapters::KeyFrom;

use crate::memory::{Letter, letter};

fn key(id: &str) -> Result<Key, String> {
    Ok(Key::new(id).unwrap())
}

fn find(from: &KeyFrom, letter: Letter) -> Result<Key, String> {
    from.key(&letter).map_err(|reason| reason.to_string())
}

fn with_headers(headers: &[(&'static str, &str)]) -> Letter {
    Letter { headers: headers.iter().map(|&(name, value)| (name, value.into())).collect(), ..Letter::default() }
}

#[test]
fn headers_match_in_any_case() {
    let from = KeyFrom::idempotency_header();
    for name in ["Idempotency-Key", "idempotency-key", "X-IDEMPOTENCY-KEY"] {
        assert_eq!(find(&from, with_headers(&[("Other", "b"), (name, "a")])), key("a"));
    }
    assert_eq!(find(&from, with_headers(&[("X-Idempotency-Key", "b"), ("Idempotency-Key", "a")])), key("a"));
    assert_eq!(find(&KeyFrom::header("X-Correlation-ID"), with_headers(&[("x-correlation-id", "a")])), key("a"));
    let absent = r#"keyless: nothing in header "Idempotency-Key" or header "X-Idempotency-Key""#;
    assert_eq!(find(&from, with_headers(&[])), Err(absent.into()));
}

#[test]
fn headers_and_message_ids_may_be_binary_so_every_byte_counts() {
    // The big-endian numbers 9, 10 and 32 end in a tab, a line feed and a space.
    for id in ["\0\0\0\t", "\0\0\0\n", "\0\0\0 ", " a "] {
        assert_eq!(find(&KeyFrom::idempotency_header(), letter(id, "")), key(id));
        assert_eq!(find(&KeyFrom::message_id(), Letter { id: Some(id), ..Letter::default() }), key(id));
    }
}

#[test]
fn a_header_with_two_values_is_no_key() {
    let from = KeyFrom::header("K").or(KeyFrom::payload());
    assert_eq!(find(&from, with_headers(&[("K", "a"), ("k", "a")])), key("a"));
    let ambiguous = Err(r#"keyless: header "K": it has two different values"#.into());
    assert_eq!(find(&from, with_headers(&[("K", "a"), ("k", "b"), ("K", "a")])), ambiguous);
}

#[test]
fn an_unset_key_falls_to_the_next_source() {
    let from = KeyFrom::idempotency_header().or(KeyFrom::message_id());
    for unset in ["", "00000000-0000-0000-0000-000000000000"] {
        assert_eq!(find(&from, Letter { id: Some("m"), ..letter(unset, "") }), key("m"));
        assert!(find(&from, letter(unset, "")).unwrap_err().contains("the key is"));
    }
}

#[test]
fn an_id_that_stands_for_no_value_is_no_key_unless_allowed() {
    for id in ["null", "undefined", "None", "NA", "-", "#SPILL!", "[object Object]", "1.23457E+18"] {
        let message = || Letter { id: Some(id), ..letter(id, &format!(r#"{{"id":"{id}"}}"#)) };
        for from in [KeyFrom::idempotency_header(), KeyFrom::message_id(), KeyFrom::json_field("id")] {
            assert!(find(&from, message()).unwrap_err().contains(id));
            assert_eq!(find(&from.clone().or(KeyFrom::closure(|_| key("next").ok())), message()), key("next"));
            assert_eq!(find(&from.scoped("s").allow_placeholders(), message()), key(id).map(|key| key.scoped("s")));
        }
    }
}

#[test]
fn payloads_closures_and_scopes_give_keys() {
    assert_eq!(find(&KeyFrom::payload(), letter("a", "pay 5")), Ok(Key::of_payload("pay 5")));
    assert_eq!(find(&KeyFrom::closure(|message| Key::new(message.topic()).ok()), letter("a", "")), key("letters"));
    assert!(find(&KeyFrom::closure(|_| None), letter("a", "")).is_err());
    let panics = KeyFrom::closure(|_| panic!("a bug")).or(KeyFrom::payload());
    assert_eq!(find(&panics, letter("a", "")), Err("keyless: the closure panicked".into()));
    assert_eq!(find(&KeyFrom::idempotency_header().scoped("s"), letter("a", "")), key("a").map(|key| key.scoped("s")));
}

#[test]
fn json_fields_keep_their_value_however_they_are_written() {
    for (field, payload, id) in [
        ("id", r#"{"id":"a"}"#, "a"),
        ("id", "\u{feff} {\r\n \"x\": {\"id\": 1}, \"\\u0069d\" : \"\\u0061\" }\r\n", "a"),
        ("id", r#"{"id":42}"#, "42"),
        ("id", r#"{"id":-42.0}"#, "-42"),
        ("id", r#"{"id":-0.0}"#, "-0"),
        ("id", r#"{"id":42.00}"#, "42"),
        ("id", r#"{"id":1e3}"#, "1000"),
        ("id", r#"{"id":"42.00"}"#, "42.00"),
        ("id", r#"{"id":123456789012345678901234567891}"#, "123456789012345678901234567891"),
        ("id", r#"{"id":" a\n"}"#, "a"),
        ("a.b", r#"{"a.b":"c"}"#, "c"),
        ("a.b", r#"{"a":{"b":"c"}}"#, "c"),
        ("/a/b", r#"{"a.b":"d","a/b":"e","a":{"b":"c"}}"#, "c"),
        ("/order/lines/1/a~1b", r#"{"order":{"lines":[0,{"a/b":"c"}]}}"#, "c"),
    ] {
        assert_eq!(find(&KeyFrom::json_field(field), letter("", payload)), key(id), "{payload}");
    }
}

#[test]
fn a_payload_without_a_usable_field_names_the_cause() {
    let deep = format!(r#"{{"x":{}"#, "[".repeat(100_000));
    for (payload, cause) in [
        (r#"{"ID":"a"}"#, r#"nothing in JSON field "id""#),
        (r#"{"id":null}"#, "nothing in"),
        ("[1]", "nothing in"),
        (r#"{"id":""}"#, "the key is empty"),
        (r#"{"id":1.2345678901234568e+18}"#, "has lost digits"),
        (r#"{"id":9007199254740992.0}"#, "has lost digits"),
        (r#"{"id":1e18}"#, "has lost digits"),
        (r#"{"id":{"a":1}}"#, "is an object or an array"),
        (r#"{"id":true}"#, "neither a string nor a whole number"),
        (r#"{"id":1.5}"#, "neither a string nor a whole number"),
        (r#"{"id":"a","id":"b"}"#, "is there twice"),
        (r#"{"id":"a""#, "not JSON"),
        (r#"{"id":"a"}{"id":"b"}"#, "not JSON"),
        ("", "not JSON"),
        (&deep, "not JSON"),
    ] {
        let error = find(&KeyFrom::json_field("id"), letter("", payload)).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
