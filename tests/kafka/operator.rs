//! Loading, exporting, inspecting and re-driving from any machine.

use std::fs;

use firstseen::adapters::kafka::{KafkaMessage, KafkaOperator, Partitioner, Route};
use firstseen::adapters::{ConsumerError, Message, REASON_HEADER};
use firstseen::{Amended, Amendment, Completion, CompletionKind, Key, Outcome, Record, Status, Versioned, Work};
use uuid::Uuid;

use crate::cluster::{PATIENCE, wait_for};
use crate::growth;
use crate::ledger::{Ledger, Running, apply, assert_says, deposit, id_of};
use crate::process::{FATAL, Process};

fn operator(ledger: &Ledger) -> KafkaOperator {
    KafkaOperator::new(&ledger.consumer("laptop"))
}

fn key(id: &str) -> Key {
    Key::new(id).unwrap()
}

fn balance(account: &str, amount: i64) -> Record {
    Record::State(account.into(), Some(Versioned { value: amount.to_le_bytes().into(), version: 1.into() }))
}

/// For each of 20 accounts, an opening balance of 100 and an id that was handled.
fn dump() -> impl Iterator<Item = Result<(Route, Record), ConsumerError>> {
    let records = (0..20).map(|number| format!("account-{number}")).flat_map(|account| {
        let completion = Completion::new(CompletionKind::Success, "from the dump");
        let id = Record::Key(
            key(&format!("old-{account}")),
            Status::Completed { fingerprint: None, attempts: 1, completion },
        );
        [id, balance(&account, 100)].map(|record| (Route::RecordKey(account.clone().into()), record))
    });
    records.chain([(Route::Everywhere, Record::Key(key("unrouted"), Status::Seen))]).map(Ok)
}

fn poisons_even_amounts(message: &KafkaMessage, work: &mut Work) -> Result<&'static str, firstseen::Failure> {
    if message.payload().last().is_some_and(|digit| digit % 2 == 0) {
        Err("a bug".into())
    } else {
        apply(message, work)
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_dump_is_loaded_by_record_key_and_an_export_moves_to_another_cluster() {
    let ledger = Ledger::new(3);
    assert_says(&operator(&ledger).load(dump()).unwrap_err().to_string(), "pass the producers' partitioner");
    let loader = KafkaOperator::new(&ledger.consumer("laptop").partitioner(Partitioner::Crc32));
    let unreadable = firstseen::adapters::BrokerError::new("read the dump", "it is cut short");
    assert_says(&loader.load(dump().take(5).chain([Err(unreadable.into())])).unwrap_err().to_string(), "cut short");
    loader.load(dump()).and_then(|()| loader.load(dump())).unwrap();

    let round = |ledger: &Ledger, name: &str, expected: i64| {
        let deposits = (0..20).map(|number| format!("account-{number}")).flat_map(|account| {
            let ids = ["old", "first", name].map(|kind| format!("{kind}-{account}"));
            ids.into_iter().chain(["unrouted".into()]).map(move |id| deposit(id, &account, 1))
        });
        ledger.send(&deposits.collect::<Vec<_>>());
        ledger.drain(ledger.consumer("disk")).unwrap();
        assert_eq!(ledger.receipts().iter().map(|receipt| receipt.balance).collect::<Vec<_>>(), [expected; 20]);
    };
    round(&ledger, "first", 101);
    assert_says(&loader.load(dump().skip(1)).unwrap_err().to_string(), "must come before the first start");

    let (mut exported, elsewhere) = (Vec::new(), Ledger::new(3));
    let keep = |partition, record| {
        exported.push(Ok::<_, ConsumerError>((Route::Partition { partition, of: 3 }, record)));
        Ok::<_, ConsumerError>(())
    };
    loader.export(keep).unwrap();
    operator(&elsewhere).load(exported).unwrap();
    round(&elsewhere, "second", 102);
    assert_eq!(fs::read_dir(ledger.disk("laptop")).unwrap().count(), 0, "the temporary stores are removed");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_key_is_found_without_its_partition_and_the_program_reads_its_state() {
    let ledger = Ledger::new(3);
    assert_says(&operator(&ledger).inspect(key("one")).unwrap_err().to_string(), "Unknown topic");
    ledger.send(&[deposit("one", "alice", 5), deposit("two", "alice", 2)]);
    let consumer = ledger.consumer("disk").max_attempts(1);
    let (states, partition) = (consumer.states(), Partitioner::Crc32.partition(b"alice", 3).unwrap());
    let running = Running::start(consumer, poisons_even_amounts);

    let read = || states.read(partition, |state| state.get("alice").unwrap());
    assert_eq!(wait_for("the balance", || read().flatten()).value, 5_i64.to_le_bytes());
    ledger.await_drained();
    let [done, poisoned, unknown] = ["one", "two", "three"].map(|id| operator(&ledger).inspect(key(id)).unwrap());
    assert!(
        matches!(&done[..], [(at, info)] if *at == partition && matches!(info.status, Some(Status::Completed { .. })))
    );
    assert!(matches!(&poisoned[0].1.status, Some(Status::Unfinished(claim)) if claim.poisoned));
    assert_eq!(unknown, []);

    wait_for("every partition", || (states.partitions() == [0, 1, 2]).then_some(()));
    running.stop().unwrap();
    assert_eq!(read(), None);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn dead_letters_are_redriven_after_their_owner_is_gone_and_the_topic_has_grown() {
    let mut ledger = Ledger::new(2);
    let deposits: Vec<_> = (0..600).map(|id| deposit(id, &format!("account-{}", id % 25), 1 + id % 2)).collect();
    ledger.send(&deposits);
    ledger.deposits.send([("alice".into(), None, "7".into())]);
    // Poisoning ends a batch, so it is done by the first attempt and in few messages.
    let is_buggy = |message: &KafkaMessage| id_of(message).parse::<u32>().unwrap() < 60;
    let buggy = move |message: &KafkaMessage, work: &mut Work| {
        if is_buggy(message) { poisons_even_amounts(message, work) } else { apply(message, work) }
    };
    ledger.drain_with(ledger.consumer("lost").max_attempts(1), buggy).unwrap();
    let mut listed = 0;
    operator(&ledger).dead_letters(|_| listed += 1).unwrap();
    assert_eq!(listed, 31);

    growth::grow(&mut ledger, 4);
    let is_poisoned = |letter: &KafkaMessage| letter.header(REASON_HEADER).unwrap().starts_with(b"poisoned");
    for _ in 0..2 {
        assert_eq!(operator(&ledger).redrive(is_poisoned).unwrap(), 30);
    }
    ledger.drain(growth::consumer(&ledger, "new")).unwrap();

    let (again, at_once) =
        deposits.into_iter().partition::<Vec<_>, _>(|it| it.amount == 2 && it.id.parse::<u32>().unwrap() < 60);
    ledger.assert_applied_once(&[at_once, again].concat());
    assert_eq!(ledger.receipts().iter().filter(|receipt| receipt.in_doubt).count(), 30);
    assert_eq!(ledger.dead_letters().len(), 31);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn an_expired_message_runs_when_it_is_redriven() {
    let (ledger, old) = (Ledger::new(1), Uuid::now_v7());
    let horizon = Record::Horizon(key(&old.to_string()).time().unwrap());
    operator(&ledger).load([Ok::<_, ConsumerError>((Route::Everywhere, horizon))]).unwrap();
    ledger.send(&[deposit(old, "alice", 1)]);
    ledger.drain(ledger.consumer("disk")).unwrap();
    assert_eq!(ledger.dead_letters(), ["expired 1"]);

    assert_eq!(operator(&ledger).redrive(|_| true).unwrap(), 1);
    ledger.drain(ledger.consumer("disk")).unwrap();
    assert!(ledger.receipts().iter().map(|receipt| receipt.in_doubt).eq([true]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_redriven_message_that_kills_the_process_is_poisoned_again() {
    Process::serve_if_child();
    let ledger = Ledger::new(1);
    ledger.send(&[deposit(FATAL, "alice", 2)]);
    ledger.drain_with(ledger.consumer("disk").max_attempts(1), poisons_even_amounts).unwrap();
    operator(&ledger).redrive(|_| true).unwrap();

    let start = || Process::start(&ledger, "disk", &[("group.instance.id", "one")]);
    let (mut consumer, mut deaths) = (start(), 0);
    wait_for("the consumer to get past it", || {
        if consumer.has_ended() {
            (consumer, deaths) = (start(), deaths + 1);
        }
        ledger.pending().is_empty().then_some(())
    });
    consumer.stop();
    assert_eq!((deaths, ledger.dead_letters().len()), (3, 2));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn retry_and_forget_last_when_the_partition_moves() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("poisoned", "alice", 2), deposit("done", "alice", 11)]);
    ledger.send(&deposits);
    let (outcomes, applied) = std::sync::mpsc::channel();
    let consumer = ledger.consumer("first").max_attempts(1);
    let consumer = consumer.on_outcome(move |_, outcome| _ = outcomes.send(matches!(outcome, Outcome::Processed(_))));
    let first = Running::start(consumer, poisons_even_amounts);
    while !applied.recv_timeout(PATIENCE).unwrap() {}
    for (amendment, id) in [(Amendment::Retry, "poisoned"), (Amendment::Forget, "done")] {
        assert_eq!(
            firstseen::amend(ledger.folder("first", 0), amendment, &[key(id)], PATIENCE).unwrap(),
            [Amended::Changed]
        );
    }
    first.stop().unwrap();

    ledger.send(&deposits);
    ledger.drain(ledger.consumer("second")).unwrap();
    assert!(ledger.receipts().iter().map(|receipt| receipt.balance).eq([11, 13, 24]));
}
