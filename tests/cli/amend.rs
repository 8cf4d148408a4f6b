//! `forget` and `retry`, with and without a running consumer.

use std::fs::File;
use std::thread::sleep;
use std::time::Duration;

use firstseen::{Claim, Store, Verdict};

use crate::support::{Scratch, UUID, finish, key};

#[test]
fn forget_lets_a_key_through_once_more() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen --scope shop", "a\nb\nc\n").ok();
    scratch.run("forget seen a").fails(6, "nothing to forget");
    assert_eq!(scratch.run("forget seen a c --scope shop").ok().lines().count(), 2);
    assert_eq!(scratch.feed("dedup seen --scope shop", "a\nb\nc\na\n").ok(), "a\nc\n");
}

#[test]
fn both_admit_an_expired_key() {
    for command in ["forget", "retry"] {
        let scratch = Scratch::new();
        scratch.store_with_expired_uuid("seen");
        scratch.run(&format!("{command} seen {UUID}")).ok();
        scratch.feed("dedup seen", UUID).says("1 new").ok();
    }
}

#[test]
fn neither_creates_a_store() {
    let scratch = Scratch::new();
    scratch.run("forget seen a").fails(3, "no store");
    scratch.run("retry seen a").fails(3, "no store");
    assert!(scratch.contents(".").is_empty());
}

#[test]
fn a_running_consumer_makes_the_change() {
    let scratch = Scratch::new();
    let consumer = scratch.consumer_with_poison("seen");
    consumer.insert_batch(&[key("a"), key("b")]).unwrap();
    let Claim::Acquired(lease) = consumer.claim(key("busy"), None).unwrap() else { panic!("the key is new") };

    let [forget, retry] = ["forget seen a busy --wait 1h", "retry seen poison b --wait 1h"].map(|it| scratch.spawn(it));
    assert!(finish(forget, b"").fails(4, "busy: it is being handled now").stdout.starts_with("a: forgotten"));
    assert!(finish(retry, b"").fails(6, "b: nothing to retry").stdout.starts_with("poison: "));

    lease.complete("").unwrap();
    let verdicts = consumer.insert_batch(&["a", "poison", "b", "busy"].map(key)).unwrap();
    assert_eq!(verdicts, [Verdict::New, Verdict::New, Verdict::Duplicate, Verdict::Duplicate]);
}

/// Holds the store's lock as a writer that has hung would.
fn hung_writer(scratch: &Scratch) -> File {
    scratch.feed("dedup seen", "a\n").ok();
    let lock = File::open(scratch.path("seen/firstseen.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_request_that_the_command_gave_up_on_is_never_applied() {
    let scratch = Scratch::new();
    let (writer, request) = (hung_writer(&scratch), scratch.path("seen/firstseen.request"));
    scratch.run("forget seen a --wait 50ms").fails(4, "nothing was changed");
    assert!(!request.exists());

    let mut killed = scratch.spawn("forget seen a --wait 1h");
    while request.metadata().map_or(true, |it| it.len() == 0) {
        assert!(killed.try_wait().unwrap().is_none());
        sleep(Duration::from_millis(5));
    }
    killed.kill().unwrap();
    killed.wait().unwrap();
    writer.unlock().unwrap();

    let consumer = Store::open(scratch.path("seen")).unwrap();
    while request.exists() {
        sleep(Duration::from_millis(5));
    }
    drop(consumer);
    assert_eq!(scratch.feed("dedup seen", "a\n").ok(), "");
}

#[test]
#[cfg(unix)]
fn root_does_not_write_to_another_users_store() {
    let scratch = Scratch::new();
    scratch.feed("dedup seen", "a\n").ok();
    // Only root can give a file away, and only root can get into this trouble.
    if std::os::unix::fs::chown(scratch.path("seen/firstseen.manifest"), Some(4321), None).is_ok() {
        for arguments in ["forget seen a", "dedup seen", "import seen", "repair seen"] {
            scratch.run(arguments).fails(2, "sudo -u '#4321'");
        }
    }
    assert_eq!(scratch.keys_in("seen"), 1);
}

#[test]
fn a_kafka_partitions_copy_answers_only_while_a_consumer_has_it() {
    let scratch = Scratch::new();
    let consumer = Store::open(scratch.path("orders-0")).unwrap();
    let synced = firstseen::Record::Position("changelog/level".into(), 1_800_000_000_000);
    consumer.import([synced, firstseen::Record::Key(key("a"), firstseen::Status::Seen)]).unwrap();
    scratch.run("get orders-0 a").ok();

    drop(consumer);
    for command in ["get", "retry", "forget"] {
        scratch.run(&format!("{command} orders-0 a")).fails(3, "last up to date at 2027-01-15T08:00:00Z");
    }
    scratch.run("stats orders-0").says("no consumer is using this copy").ok();
    scratch.feed("import orders-0 --ids", "b\n").fails(2, "an import must come before the consumer's first start");

    let export = scratch.run("export orders-0");
    scratch.feed("import plain", export.ok()).ok();
    scratch.run("forget plain a").ok();
}
