//! `export` and `import`.

use std::time::{Duration, SystemTime};

use firstseen::{
    Completion, CompletionKind, Fingerprint, ManualClock, OutboxMessage, Record, Status, Store, Unfinished, Versioned,
};

use crate::support::{Scratch, UUID, key};

fn one_of_each() -> Vec<Record> {
    let time = |ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms);
    let fingerprint = Some(Fingerprint::from_bytes(7u128.to_be_bytes()));
    let completed = |id, kind, result: &[u8]| {
        Record::Key(key(id), Status::Completed { fingerprint, attempts: 2, completion: Completion::new(kind, result) })
    };
    let claim = Unfinished { fingerprint, attempts: 5, in_doubt: true, poisoned: true, label: "a\n\"b\"".into() };
    vec![
        Record::Key(key(UUID), Status::Seen),
        Record::Key(key("forgotten"), Status::Forgotten),
        Record::Key(key("poisoned"), Status::Unfinished(claim)),
        Record::Key(key("pending"), Status::Unfinished(Unfinished::default())),
        completed("success", CompletionKind::Success, b"\xff\0binary"),
        completed("rejection", CompletionKind::Rejection, "très\0mal".as_bytes()),
        completed("no result", CompletionKind::NoResult, b""),
        Record::State("plan/alice".into(), Some(Versioned { value: b"pro".into(), version: 9.into() })),
        Record::Outbox(OutboxMessage::new(4, key("hop"), "receipts", [0x80])),
        Record::Outbox(OutboxMessage {
            key: Some(vec![0xff]),
            headers: vec![("traceparent".into(), "00-4bf9".into()), ("ce_type".into(), "paid".into())],
            ..OutboxMessage::new(5, key("keyed hop"), "receipts", "text")
        }),
        Record::Position("orders/3".into(), u64::MAX),
        Record::Horizon(time(1_700_000_000_123)),
        Record::Lost(time(1_710_000_000_001), time(1_720_000_000_002)),
    ]
}

#[test]
fn an_export_beside_a_consumer_and_its_import_lose_nothing() {
    let scratch = Scratch::new();
    let original = Store::builder().retention(Duration::from_secs(5400)).open(scratch.path("seen")).unwrap();
    original.import(one_of_each()).unwrap();
    scratch.feed("import copy", scratch.run("export seen").ok()).ok();

    let (copy, mut records) = (Store::open(scratch.path("copy")).unwrap(), Vec::new());
    let keep = |record| {
        records.push(record);
        Ok::<_, firstseen::Error>(())
    };
    copy.export(keep).unwrap();
    records.retain(|record| !matches!(record, Record::Sequence(_) | Record::Recorded(..)));
    assert_eq!(records.len(), one_of_each().len());
    one_of_each().iter().for_each(|record| assert!(records.contains(record), "{record:?}"));
    assert_eq!(copy.stats().retention, Some(Duration::from_secs(5400)));
}

#[test]
fn an_export_of_format_1_is_imported_and_a_forbidden_header_is_not() {
    let scratch = Scratch::new();
    let export = |format, more| {
        let message = format!(r#"{{"type":"outbox","sequence":4,"id":"{UUID}","topic":"t","payload":"p"{more}}}"#);
        format!("{{\"type\":\"store\",\"format\":{format}}}\n{message}\n{{\"type\":\"end\"}}\n")
    };
    scratch.feed("import seen", export(1, "")).ok();
    scratch.feed("import seen", export(2, r#","headers":[["Nats-Rollup","all"]]"#)).says("reserved by NATS");
    let waiting = Store::open(scratch.path("seen")).unwrap().outbox().read(9).unwrap();
    assert_eq!(waiting, [OutboxMessage::new(4, key(UUID), "t", "p")]);
}

#[test]
fn exported_keys_keep_their_age_through_many_reads() {
    let (scratch, day) = (Scratch::new(), Duration::from_secs(86_400));
    let clock = ManualClock::starting_at(SystemTime::now() - 6 * day);
    let original = Store::builder().clock(&clock).open(scratch.path("seen")).unwrap();
    let keys: Vec<_> = (0..150_000).map(|serial| key(&serial.to_string())).collect();
    for keys in keys.chunks(50_000) {
        original.insert_batch(keys).unwrap();
        clock.advance(2 * day);
    }
    scratch.write("seen.jsonl", scratch.run("export seen").ok());
    scratch.write("more.jsonl", r#"{"type":"seen","key":"more"}"#);
    scratch.run("import copy seen.jsonl more.jsonl").says("imported 150,002 records").ok();

    let copy = Store::open(scratch.path("copy")).unwrap();
    let expiry = |store: &Store, key| store.inspect(key).unwrap().expires.unwrap();
    for &key in keys.iter().step_by(1000) {
        let [there, here] = [&original, &copy].map(|store| expiry(store, key));
        assert!((there - day / 24..there + day / 24).contains(&here), "{there:?} became {here:?}");
    }
    assert!(expiry(&copy, key("more")) > clock.now() + 6 * day);
}

#[test]
fn ids_come_in_from_other_systems() {
    let scratch = Scratch::new();
    let rows = "\u{feff}{\"id\":\"a\"}\r\n\n{ \"key\": 123456789012345678901 }\n{\"id\":\"b\",\"scope\":\"shop\"}";
    scratch.feed("import seen", rows).says("imported 3 records").ok();
    scratch.feed("import seen --ids --scope shop", format!(" c \n{{{UUID}}}\n")).ok();
    assert_eq!(scratch.feed("dedup seen", "a\nb\n123456789012345678901\n").ok(), "b\n");
    assert_eq!(scratch.feed("dedup seen --scope shop", format!("a\nb\nc\n{UUID}\n")).ok(), "a\n");
}

#[test]
fn ids_come_in_as_arrays_and_indented_json() {
    for input in [r#"["a", 2]"#, "[{\"id\":\"a\"},\n{\"id\":2}]", "{\n \"id\": \"a\"\n}\n{\n \"id\": 2.00\n}\n"] {
        let scratch = Scratch::new();
        scratch.feed("import seen", input).says("imported 2 records").ok();
        assert_eq!(scratch.feed("dedup seen", "a\n2\nb\n").ok(), "b\n");
    }
    Scratch::new().feed("import seen --ids", "1001.0\n").says("is no repeat of 1001").ok();
}

#[test]
fn an_id_keeps_its_result_and_an_expired_one_is_recorded() {
    let scratch = Scratch::new();
    scratch.store_with_expired_uuid("seen");
    let _ = Store::open(scratch.path("seen")).unwrap().process(key("a"), None, |_| Ok("paid")).unwrap();
    scratch.feed("import seen --ids", format!("a\n{UUID}\n")).ok();
    assert_eq!(scratch.run("get seen a --json").json()["result"], "paid");
    assert_eq!(scratch.run(&format!("get seen {UUID} --json")).json()["state"], "seen");
}

#[test]
fn a_bad_line_is_named_and_creates_no_store() {
    for (options, line, cause) in [
        ("", "order-42", "pass --ids"),
        ("--ids", r#"{"id":1}"#, "leave out --ids"),
        ("", r#"{"id":1,"scop":"a"}"#, "unknown field `scop`"),
        ("", r#"{"id":null}"#, "the id is null"),
        ("", r#"{"id":1.2e+18}"#, "lost digits"),
        ("--ids", "1.23457E+18", "lost digits"),
        ("", r#"{"id":"1.23457E+18"}"#, "lost digits"),
        ("--ids", r#""a""#, "a quoted id"),
        ("--ids", r#"["a","b"]"#, "a JSON array"),
        ("", "[", "a JSON array"),
        ("", r#"{"id":""}"#, "the key is empty"),
        ("", r#"{"type":"signup","id":1}"#, "unknown variant `signup`"),
        ("", r#"{"type":"recorded","from_unix_ms":2,"to_unix_ms":1}"#, "later than"),
        ("", r#"{"type":"store","format":3}"#, "format 3"),
        ("", r#"{"type":"state","name":"a","version":1,"value":{"base64":"?"}}"#, "base64"),
        ("--scope a", r#"{"type":"seen","key":"a"}"#, "leave out --scope"),
    ] {
        let scratch = Scratch::new();
        scratch.feed(&format!("import seen {options}"), format!("\n{line}\n")).fails(2, cause).says("line 2: ");
        assert!(!scratch.path("seen").exists());
    }
}

#[test]
fn the_rows_of_a_table_are_not_taken_for_ids() {
    let scratch = Scratch::new();
    scratch.write("table.csv", "id,at\na,noon\n");
    scratch.run("import seen table.csv --ids").fails(2, "line 1: this is a CSV row");
    scratch.write("column.csv", "a\nb\n");
    scratch.run("import seen column.csv --ids").says("imported 2 records").ok();
    scratch.feed("import seen --ids", "c,d\n").says("imported 1 record").ok();
}

#[test]
fn an_export_that_was_cut_short_is_noticed() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen", "a\nb\n").ok();
    let export = scratch.run("export seen");
    scratch.feed("import copy", export.ok().strip_suffix("{\"type\":\"end\"}\n").unwrap()).fails(2, "cut short");
}

#[test]
fn the_key_recipe_travels_and_is_checked() {
    let scratch = Scratch::new();
    scratch.feed("dedup by-id -f id", "id\n1\n").ok();
    scratch.feed("dedup by-line", "a\n").ok();
    let export = scratch.run("export by-id");
    scratch.feed("import by-line", export.ok()).fails(2, "key recipe");
    scratch.feed("import by-line --retention 1h", export.ok()).fails(2, "key recipe");
    assert!(scratch.run("stats by-line --json").json()["retention_seconds"].is_null());
    assert_eq!(scratch.keys_in("by-line"), 1);
    scratch.feed("import copy", export.ok()).ok();
    scratch.feed("dedup copy", "1\n").fails(2, "key recipe");
}
