//! A changelog that release 0.1.0 wrote.
//!
//! `changelog-v1.txt` has a line for each record: the topic, the partition, and the key and value in
//! hexadecimal, with `-` for null. That release wrote it while handling [`history`] with
//! [`handle`], on two partitions and with no limit on retention. It must never be written again.

use firstseen::adapters::kafka::{KafkaConsumer, KafkaMessage};
use firstseen::{FOREVER, Failure, Outcome, Work};

use crate::cluster::Topic;
use crate::ledger::{Deposit, Ledger, apply, deposit, id_of};
use crate::records::{RawRecord, create_log};

/// The checkpoint has the fingerprint of this name.
const SOURCE: &str = "written-by-0.1.0";

fn history() -> Vec<Deposit> {
    vec![
        deposit("017f22e2-79b0-7cc3-98c4-dc0c0c07398f", "alice", 5),
        deposit("order-2", "alice", 20),
        deposit("opened", "bob", 7),
        deposit("closed", "bob", -7),
        deposit("rejected", "carol", 1),
        deposit("poisoned", "carol", 1),
        deposit("order-7", "dave", 300),
    ]
}

fn handle(message: &KafkaMessage, work: &mut Work) -> Result<String, Failure> {
    match &*id_of(message) {
        "rejected" => Err(Failure::reject("refused")),
        "poisoned" => Err("a bug".into()),
        id => apply(message, work).map(|_| format!("result of {id}")),
    }
}

fn consumer(ledger: &Ledger) -> KafkaConsumer {
    ledger.consumer("disk").retention(FOREVER).max_attempts(1)
}

fn fixture(log: &str) -> Vec<RawRecord> {
    let bytes = |hex: &str| {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (hex != "-").then(|| (0..hex.len()).step_by(2).map(byte).collect())
    };
    let lines = include_str!("changelog-v1.txt").lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let record =
        |it: Vec<&str>| RawRecord { partition: it[1].parse().unwrap(), key: bytes(it[2]), value: bytes(it[3]) };
    lines.filter(|fields| fields[0] == log).map(record).collect()
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_changelog_of_the_first_release_restores_whole() {
    let ledger = Ledger::with_topics(SOURCE, 2, 1, &[]);
    for log in ["keys", "state"] {
        create_log(&Topic { partitions: 2, ..ledger.topic(log) }, &fixture(log));
    }
    // These have other timestamps than the originals, so the consumer reads them all.
    ledger.send(&history());
    ledger.send(&[deposit("order-2", "alice", 21)]);
    ledger.send(&["alice", "bob", "carol", "dave"].map(|account| deposit(account, account, 1000)));

    let (repeats, repeated) = std::sync::mpsc::channel();
    let consumer = consumer(&ledger).on_outcome(move |_, outcome| {
        if let Outcome::Duplicate(completion) = outcome {
            repeats.send(format!("{:?} {}", completion.kind(), completion.result().escape_ascii())).unwrap();
        }
    });
    ledger.drain_with(consumer, handle).unwrap();

    let results =
        history().into_iter().filter(|it| it.account != "carol").map(|it| format!("Success result of {}", it.id));
    assert_eq!(sorted(repeated.try_iter()), sorted(results.chain(["Rejection refused".to_owned()])));
    assert_eq!(sorted(ledger.dead_letters()), ["mismatch 21", "poisoned 1"]);
    let balances = ledger.receipts().into_iter().map(|it| format!("{} {}", it.account, it.balance));
    assert_eq!(sorted(balances), ["alice 1025", "bob 1000", "carol 1000", "dave 1300"]);
}

fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.into_iter().collect();
    lines.sort();
    lines
}
