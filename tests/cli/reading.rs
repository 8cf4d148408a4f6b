//! `get`, `stats` and `list`, beside a running consumer.

use std::time::Duration;

use firstseen::{Claim, Fingerprint, ManualClock, Request, Store};
use serde_json::{Value, json};

use crate::support::{Scratch, UUID, key};

#[test]
fn get_shows_state_times_attempts_and_result() {
    let scratch = Scratch::new();
    let store = scratch.consumer_with_poison("seen");
    let fingerprint = Fingerprint::of("two coffees");
    let _ = store.process(key("order-42").scoped("shop"), Some(fingerprint), |_| Ok("thank you")).unwrap();

    let report = scratch.run("get seen order-42 --scope shop --json").json();
    let fields = ["state", "attempts", "result", "fingerprint"].map(|name| report[name].clone());
    assert_eq!(fields, [json!("completed"), json!(1), json!("thank you"), json!(fingerprint.to_string())]);
    let time = |name: &str| humantime::parse_rfc3339(report[name].as_str().unwrap()).unwrap();
    assert!(time("recorded_from") <= time("recorded_to"));
    assert!(time("expires") >= time("recorded_from") + Duration::from_secs(7 * 86_400));

    let table = scratch.run("get seen order-42 --scope shop");
    for row in ["state        completed", "recorded     20", "expires      about 20", "attempts     1", "thank you"] {
        assert!(table.ok().contains(row), "{row:?} in {table:?}");
    }
    assert_eq!(scratch.run("get seen poison --json").json()["state"], "poisoned");
}

#[test]
fn get_tells_an_unknown_key_from_an_expired_one() {
    let scratch = Scratch::new();
    scratch.store_with_expired_uuid("seen");
    assert_eq!(scratch.run(&format!("get seen {UUID} --json")).json()["state"], "expired");
    let unknown = scratch.run("get seen order-42");
    assert_eq!((unknown.code, unknown.stdout.contains("unknown")), (6, true));
}

#[test]
fn get_finds_a_key_of_several_fields() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen -f shop -f order", "order,shop\n-7,north\n").ok();
    assert_eq!(scratch.run("get seen north --and -7 --json").json()["state"], "seen");
}

#[test]
fn stats_has_a_bar_for_each_bucket() {
    let (scratch, clock) = (Scratch::new(), ManualClock::new());
    let store = Store::builder().clock(&clock).open(scratch.path("seen")).unwrap();
    store.insert_batch(&["a", "b", "c", "d"].map(key)).unwrap();
    clock.advance(Duration::from_secs(2 * 86_400));
    store.insert_batch(&["e", "f"].map(key)).unwrap();
    drop(store);

    let table = scratch.run("stats seen");
    assert!(table.ok().starts_with("keys         6\nretention    7d\n"), "{table:?}");
    let bars = table.stdout.lines().map(|line| line.matches('█').count()).filter(|&cells| cells > 0);
    assert_eq!(bars.collect::<Vec<_>>(), [12, 6]);
    let stats = scratch.run("stats seen --json").json();
    assert_eq!([&stats["keys"], &stats["buckets"][0]["keys"], &stats["buckets"][1]["keys"]], [6, 4, 2]);
}

#[test]
fn list_shows_poisoned_and_in_doubt_keys_and_the_whole_outbox() {
    let scratch = Scratch::new();
    drop(scratch.consumer_with_poison("seen"));
    let store = Store::open(scratch.path("seen")).unwrap();
    let Claim::Acquired(_lease) = store.claim(key("running"), None).unwrap() else { panic!("the key is new") };
    let _ = store.process(key("sender"), None, |work| {
        (0..2500).try_for_each(|it| work.send("receipts", it.to_string()).map(drop))?;
        Ok("")
    });

    let listed = |what: &str, field: &str| -> Vec<String> {
        let run = scratch.run(&format!("list seen {what} --json"));
        run.ok().lines().map(|it| serde_json::from_str::<Value>(it).unwrap()[field].as_str().unwrap().into()).collect()
    };
    assert_eq!(listed("poisoned", "key"), [key("poison").to_string()]);
    assert!(listed("in-doubt", "key").contains(&key("running").to_string()));
    assert_eq!(listed("unfinished", "key").len(), 2);
    assert_eq!(listed("outbox", "payload"), (0..2500).map(|it| it.to_string()).collect::<Vec<_>>());
    assert!(scratch.run("list seen poisoned").says("1 poisoned key").ok().contains(&key("poison").to_string()));
    assert_eq!(scratch.run("list seen outbox").says("2,500 unsent messages").ok().lines().count(), 2501);
}

#[test]
fn stored_bytes_are_escaped() {
    let scratch = Scratch::new();
    let store = Store::open(scratch.path("seen")).unwrap();
    let nasty = "\x1b[2J\u{9b}\n\u{202e}é";
    let _ = store.process(key("done"), None, |work| {
        work.send(nasty, nasty)?;
        Ok([nasty.as_bytes(), b"\xff"].concat())
    });
    let _claim = store.claim_with(Request::from(key("open")).label(nasty)).unwrap();

    for arguments in ["get seen done", "get seen open", "list seen unfinished", "list seen outbox"] {
        let run = scratch.run(arguments);
        assert!(run.ok().contains(r"\u001b[2J\u009b\n\u202eé"), "{run:?}");
        assert!(!run.stdout.contains(|it: char| it.is_control() && it != '\n'));
    }
    assert!(scratch.run("get seen done").ok().contains(r"é\xff"));
}

const READERS: [&str; 5] = ["get seen a", "stats seen", "list seen poisoned", "list seen outbox", "export seen"];

#[test]
fn reading_never_creates_a_store() {
    let scratch = Scratch::new();
    for arguments in READERS {
        scratch.run(arguments).fails(3, "no store");
    }
    assert!(scratch.contents(".").is_empty());
}

#[test]
fn reading_never_changes_a_store_even_one_that_needs_recovery() {
    let scratch = Scratch::new();
    let mut consumer = scratch.spawn("dedup seen");
    std::io::Write::write_all(consumer.stdin.as_mut().unwrap(), b"a\n").unwrap();
    while scratch.run("get seen a").code != 0 {
        assert!(consumer.try_wait().unwrap().is_none());
    }
    consumer.kill().unwrap();
    consumer.wait().unwrap();

    let before = scratch.contents("seen");
    READERS.iter().for_each(|arguments| _ = scratch.run(arguments).ok());
    assert!(scratch.contents("seen") == before);
}

#[test]
fn get_shows_the_status_of_a_stored_response_and_of_no_other_result() {
    let scratch = Scratch::new();
    let store = Store::open(scratch.path("seen")).unwrap();
    let declined = [&402_u16.to_le_bytes()[..], &[0; 8], b"no funds"].concat();
    for (id, result) in
        [("response", &declined[..]), ("number", &402_u64.to_le_bytes()), ("text", b"thank you very much")]
    {
        let _ = store.process(key(id), None, |_| Ok(result)).unwrap();
    }
    let status = |id| scratch.run(&format!("get seen {id} --json")).json()["http_status"].clone();
    assert_eq!(["response", "number", "text"].map(status), [json!(402), json!(null), json!(null)]);
    assert!(scratch.run("get seen response").ok().contains("HTTP status  402"));
}
