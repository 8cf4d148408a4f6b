use std::sync::mpsc;

use firstseen::limits::{MAX_HEADER_BYTES, MAX_HEADERS, MAX_NAME_BYTES};
use firstseen::{Durability, ErrorKind, OutboxMessage, Outgoing, Record, Store};

use crate::support::{TestStore, eventually, key};

fn queue(store: &Store, serials: std::ops::Range<u32>) {
    let keys: Vec<_> = serials.clone().map(key).collect();
    store
        .process_batch(keys, |index, work| {
            Ok(work.send("t", (serials.start + index as u32).to_string()).map(|_| "")?)
        })
        .unwrap();
}

fn payloads(store: &Store, limit: usize) -> Vec<String> {
    store.outbox().read(limit).unwrap().into_iter().map(|it| String::from_utf8(it.payload).unwrap()).collect()
}

#[test]
fn messages_come_in_commit_order_until_they_are_acknowledged() {
    let store = TestStore::new();
    let mut leases = ["second", "first"].map(|name| (store.lease(key(name)), name));
    leases.iter_mut().for_each(|(lease, name)| _ = lease.send("t", name).unwrap());
    leases.into_iter().rev().for_each(|(lease, _)| lease.complete("").unwrap());
    queue(&store, 0..1);
    assert_eq!(payloads(&store, 2), ["first", "second"]);

    let messages = store.outbox().read(10).unwrap();
    assert_eq!(store.after_crash().outbox().read(10).unwrap(), messages);
    assert_eq!(store.outbox().read_from(messages[1].sequence, 10).unwrap(), messages[1..]);
    store.outbox().acknowledge(&messages[1..2]).unwrap();
    assert_eq!([payloads(&store, 10), payloads(&store.after_crash(), 10)], [["first", "0"]; 2]);
}

#[test]
fn ids_are_the_same_in_every_attempt_and_differ_between_messages() {
    let store = TestStore::new();
    let ids = |name| {
        let mut lease = store.lease(key(name));
        [(); 2].map(|()| lease.send("t", "").unwrap())
    };
    let first = ids("a");
    assert_eq!(ids("a"), first);
    assert!(first[0] != first[1] && first[0] != ids("b")[0]);
}

#[test]
fn record_keys_and_headers_survive_a_crash_and_a_changelog() {
    let store = TestStore::new();
    let mut lease = store.lease(key("a"));
    let plain = || Outgoing::new("t", "body");
    let with_headers = plain().header("b.1", "Zo\u{eb}").header("X-Request-Id", "");
    let ids = [plain(), plain().key(""), with_headers.clone(), with_headers.key([0, 0xff])];
    let ids = ids.map(|message| lease.send_message(message).unwrap());
    lease.complete("").unwrap();

    let messages = store.after_crash().outbox().read(10).unwrap();
    let headers = [("b.1", "Zo\u{eb}"), ("X-Request-Id", "")].map(|(name, value)| (name.into(), value.into()));
    let expected = [(None, &[][..]), (Some(vec![]), &[]), (None, &headers), (Some(vec![0, 0xff]), &headers)];
    assert_eq!(messages.len(), expected.len());
    for ((message, id), (key, headers)) in messages.into_iter().zip(ids).zip(expected) {
        let plain = OutboxMessage::new(message.sequence, id, "t", "body");
        assert_eq!(message, OutboxMessage { key, headers: headers.to_vec(), ..plain });
        let record = Record::Outbox(message);
        let (name, value) = record.encode();
        assert_eq!(Record::decode(&name, value.as_deref()).unwrap(), record);
    }
}

#[test]
fn a_message_that_a_broker_would_refuse_or_act_on_is_not_queued() {
    use ErrorKind::{InvalidInput, TooLarge};
    let store = TestStore::new();
    let mut lease = store.lease(key("a"));
    let mut refuses = |message: Outgoing<&str>, kind, cause: &str| {
        let error = lease.send_message(message).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    };
    let plain = || Outgoing::new("t", "");
    for name in ["", "a b", "a:b", "a\r\nb", "\u{e9}", ".a", "a.", "a..b"] {
        refuses(plain().header(name, "v"), InvalidInput, "needs a name of");
    }
    for name in ["IDEMPOTENCY-key", "Firstseen-Redrive", "nats-rollup", "AWS.TraceHeader", "BCC", "x-delay"] {
        refuses(plain().header(name, "v"), InvalidInput, "is reserved by");
    }
    for value in ["a\r\nNats-Rollup: all", "\n", "\0", "\u{85}"] {
        refuses(plain().header("h", value), InvalidInput, "control character");
    }
    refuses(plain().header("h", "1").header("H", "2"), InvalidInput, "twice");
    refuses(plain().header("h".repeat(256), "v"), TooLarge, "name has 256 bytes");
    refuses(plain().header("h", "v".repeat(MAX_HEADER_BYTES)), TooLarge, "bytes of headers");
    refuses((0..=MAX_HEADERS).fold(plain(), |it, n| it.header(n.to_string(), "")), TooLarge, "101 headers");
    refuses(plain().key("k".repeat(MAX_NAME_BYTES + 1)), TooLarge, "record key");
    lease.complete("").unwrap();
    assert_eq!(store.outbox().read(1).unwrap(), []);
}

#[test]
fn reading_passes_any_number_of_acknowledged_messages() {
    let mut store = TestStore::with(Store::builder().durability(Durability::ProcessCrash));
    queue(&store, 0..5000);
    store.reopen();
    store.outbox().acknowledge(&store.outbox().read(4999).unwrap()).unwrap();
    assert_eq!(payloads(&store, 10), ["4999"]);
    store.reopen();
    assert_eq!(payloads(&store, 10), ["4999"]);
}

#[test]
fn the_depth_is_exact_whatever_is_sent_acknowledged_imported_and_reopened() {
    let mut store = TestStore::with(Store::builder().durability(Durability::ProcessCrash).memory_budget(1 << 20));
    let (mut rng, mut serial, mut sent) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    for _ in 0..150 {
        match rng.u8(..10) {
            0..4 => {
                let count = rng.u32(..200);
                queue(&store, serial..serial + count);
                serial += count;
                store.state().delete("makes a tombstone").unwrap();
            }
            4..7 => {
                let newest = sent.last().map_or(0, |it: &OutboxMessage| it.sequence);
                let mut some = store.outbox().read_from(rng.u64(..=newest), rng.usize(..200)).unwrap();
                some.retain(|_| rng.u8(..8) > 0);
                sent.extend(some.clone());
                // Some twice, and some that left long ago.
                store.outbox().acknowledge(some.iter().chain(sent.iter().rev().step_by(9))).unwrap();
            }
            7 => {
                let again = sent.iter().step_by(50).chain(sent.first()).cloned().map(Record::Outbox);
                store.import(again.chain(sent.iter().step_by(70).map(|it| Record::Sent(it.sequence)))).unwrap();
            }
            8 => store.reopen(),
            _ => {
                let snapshot = Store::builder().read_only(true).open(&store.dir).unwrap();
                assert_eq!(snapshot.outbox().len().unwrap(), store.outbox().len().unwrap());
            }
        }
        assert_eq!(store.outbox().len().unwrap(), store.outbox().read(usize::MAX).unwrap().len() as u64);
    }
    assert!(sent.len() > 1000 && !store.outbox().is_empty().unwrap());
}

#[test]
fn the_relay_keeps_order_through_failures_and_wakes_for_new_messages() {
    let store = TestStore::new();
    queue(&store, 0..3);
    let ((sent, received), (unblock, unblocked), mut up) = (mpsc::channel(), mpsc::channel(), false);
    let send = move |message: &OutboxMessage| {
        up |= unblocked.try_recv().is_ok();
        if message.payload == b"1" && !up {
            return Err("the API is down");
        }
        sent.send(message.payload[0]).map_err(|_| "the test has ended")
    };
    let relay = store.outbox().relay(send).unwrap();
    eventually(|| relay.last_error().as_deref() == Some("the API is down"));
    assert_eq!(payloads(&store, 10), ["1", "2"]);
    unblock.send(()).unwrap();
    eventually(|| payloads(&store, 10).is_empty());
    queue(&store, 3..4);
    assert_eq!(received.iter().take(4).collect::<Vec<_>>(), b"0123");
    relay.stop().unwrap();
    assert_eq!(payloads(&store, 10), [""; 0]);
}
