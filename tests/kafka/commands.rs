//! The `firstseen kafka` commands, and a team's whole life with them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use firstseen::adapters::kafka::Partitioner;
use serde_json::Value;

use crate::cluster::{self, wait_for};
use crate::growth::{self, QUICK};
use crate::ledger::{Deposit, Ledger, Running, apply, assert_says, deposit};
use crate::process::{BUG, BUGGY, Process};
use crate::takeover::await_progress;
use crate::topics::refunds;

const DUMP: &str = "load --retention 7d --ids ids.csv --id-field message_id --record-key-field account \
                    --result-field response --state balances.jsonl --name-field account --value-field balance \
                    --state-key-field account --value-as i64-le";

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    #[track_caller]
    fn ok(self, note: &str) -> String {
        assert!(self.code == Some(0) && self.stderr.contains(note), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn fails(self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "{:?}: {}", self.code, self.stderr);
    }
}

/// Runs a command in the folder of the ledger's disks.
fn kafka(ledger: &Ledger, arguments: &str) -> Run {
    let (config, name) = (cluster::config(), &*ledger.name);
    let output = Command::new(env!("CARGO_BIN_EXE_firstseen"))
        .current_dir(ledger.disk(""))
        .arg("kafka")
        .args(arguments.split(' '))
        .args(["-b", config.get("bootstrap.servers").unwrap(), "-g", name, "-t", name, "--changelog-prefix", name])
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Run { code: output.status.code(), stdout, stderr }
}

/// Saves deposits that another system has handled, as the files of [`DUMP`].
fn write_dump(ledger: &Ledger, handled: &[Deposit]) {
    let (mut ids, mut state) = ("message_id,account,response\n".to_owned(), String::new());
    handled.iter().for_each(|it| writeln!(ids, "{},{},\"paid, {}\"", it.id, it.account, it.amount).unwrap());
    for (account, balance) in balances(handled) {
        writeln!(state, r#"{{"account": "{account}", "balance": {balance}}}"#).unwrap();
    }
    fs::write(ledger.disk("ids.csv"), ids).unwrap();
    fs::write(ledger.disk("balances.jsonl"), state).unwrap();
}

fn balances(deposits: &[Deposit]) -> BTreeMap<String, i64> {
    let mut balances = BTreeMap::new();
    deposits.iter().for_each(|it| *balances.entry(it.account.clone()).or_default() += it.amount);
    balances
}

/// The balances in an export, each from the partition that has its account now.
fn exported_balances(export: &str) -> BTreeMap<String, i64> {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let (mut balances, mut partition, mut count) = (BTreeMap::new(), None, 0);
    for line in export.lines().filter(|line| line.contains(r#""state""#) || line.contains(r#""partition""#)) {
        let line: Value = serde_json::from_str(line).unwrap();
        let Some(account) = line["name"].as_str() else {
            (partition, count) = (line["partition"].as_i64().map(|it| it as i32), line["of"].as_u64().unwrap() as u32);
            continue;
        };
        if Partitioner::Crc32.partition(account.as_bytes(), count) == partition {
            let binary = || BASE64_STANDARD.decode(line["value"]["base64"].as_str().unwrap()).unwrap();
            let bytes = line["value"].as_str().map_or_else(binary, Vec::from);
            balances.insert(account.to_owned(), i64::from_le_bytes(bytes.try_into().unwrap()));
        }
    }
    balances
}

/// `MOVE_IN_IDS=1000000` gives the full size, with 100,000 balances and 5,000 dead letters.
#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_team_moves_in_grows_and_redrives_and_ends_with_the_balances_of_one_clean_pass() {
    Process::serve_if_child();
    let ids: usize = env::var("MOVE_IN_IDS").map_or(10_000, |it| it.parse().unwrap());
    let (accounts, letters, mut random) = (ids / 10, ids / 200, fastrand::Rng::with_seed(17));
    let mut make = |kind: &str, count: usize| -> Vec<_> {
        let one =
            |at| deposit(format!("{kind}-{at}"), &format!("account-{}", random.usize(..accounts)), random.i64(1..1000));
        (0..count).map(one).collect()
    };
    let (handled, fresh, buggy) = (make("old", ids), make("new", (ids / 50).max(1500)), make(BUGGY, letters));
    // Each of three rounds has its share of the deposits, with repeats from the dump and from all rounds so far.
    let mut round = |number: usize, more: &[Deposit]| {
        let (share, mut traffic) = (fresh.len() / 3, more.to_vec());
        traffic.extend_from_slice(&fresh[number * share..if number == 2 { fresh.len() } else { (number + 1) * share }]);
        for _ in 0..share / 4 {
            traffic.extend(
                [&handled[random.usize(..ids)], &fresh[random.usize(..(number + 1) * share)]].map(Clone::clone),
            );
        }
        random.shuffle(&mut traffic);
        traffic
    };
    let start = |ledger: &Ledger, disk, handlers| Process::start_concurrent(ledger, disk, &[QUICK], handlers);

    let mut ledger = Ledger::new(2);
    ledger.send(&round(0, &buggy));
    write_dump(&ledger, &handled);
    let loaded = format!("loaded {}", firstseen::display::count(ids as u64, "key"));
    kafka(&ledger, DUMP).ok(&loaded);

    fs::write(ledger.disk(BUG), "").unwrap();
    let (first, second) = (start(&ledger, "first", 1), start(&ledger, "second", 32));
    await_progress(&ledger, 100);
    first.kill();
    ledger.await_drained();
    assert_eq!(kafka(&ledger, "dead-letters").ok("dead letters").lines().count(), letters);

    growth::grow(&mut ledger, 8);
    ledger.send(&round(1, &[]));
    let third = start(&ledger, "third", 32);
    wait_for("a new partition", || (2..8).any(|at| ledger.folder("third", at).exists()).then_some(()));
    second.kill();
    ["first", "second"].iter().for_each(|disk| _ = fs::remove_dir_all(ledger.disk(disk)));
    fs::remove_file(ledger.disk(BUG)).unwrap();
    let replaced = start(&ledger, "second", 1);
    ledger.await_drained();

    let sent = format!("sent {} again", firstseen::display::count(letters as u64, "dead letter"));
    kafka(&ledger, "redrive --reason poisoned --since 1h").ok(&sent);
    ledger.send(&round(2, &[]));
    third.kill();
    kafka(&ledger, "redrive --all").ok(&sent);
    ledger.await_drained();
    replaced.stop();

    let clean_pass = balances(&[handled, fresh.clone(), buggy].concat());
    assert!(exported_balances(&kafka(&ledger, "export").ok("")) == clean_pass, "the balances differ");
    let receipts = ledger.receipts();
    assert_eq!((receipts.len(), ledger.dead_letters().len()), (fresh.len() + letters, letters));
    assert!(receipts.iter().all(|receipt| receipt.in_doubt || !receipt.id.starts_with(BUGGY)));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_wrong_guess_loads_nothing_and_an_export_fits_a_multiple_of_its_partitions() {
    let (ledger, larger, odd) = (Ledger::new(2), Ledger::new(4), Ledger::new(3));
    let round =
        |kind: &str| (0..40).map(|at| deposit(format!("{kind}-{at}"), &format!("a{at}"), 5)).collect::<Vec<_>>();
    write_dump(&ledger, &round("old"));
    kafka(&ledger, DUMP).fails(1, "--partitioner");
    ledger.send(&[round("old"), round("new")].concat());
    kafka(&ledger, &format!("{DUMP} --partitioner murmur2")).fails(1, "newest records follow `partitioner=consistent");
    kafka(&ledger, "export").fails(1, "it has not begun");
    kafka(&ledger, DUMP).ok("loaded 40 keys and 40 state values");
    ledger.drain(ledger.consumer("disk")).unwrap();

    let shown = kafka(&ledger, "get old-7").ok("");
    assert_says(&shown, &format!("partition    {}\n", Partitioner::Crc32.partition(b"a7", 2).unwrap()));
    assert_says(&shown, "result       paid, 5\n");
    kafka(&ledger, "get old-40").fails(6, "no partition knows it");

    let export = kafka(&ledger, "export").ok("");
    [&larger, &odd].iter().for_each(|it| fs::write(it.disk("export.jsonl"), &export).unwrap());
    kafka(&odd, "load --retention 7d --export export.jsonl").fails(1, "0 of 2, and the topic has 3 partitions");
    kafka(&larger, "load --retention 7d --export export.jsonl").ok("loaded 80 keys");
    larger.send(&["old", "new", "last"].map(round).concat());
    larger.drain(larger.consumer("disk")).unwrap();
    assert_eq!(larger.receipts().iter().map(|receipt| receipt.balance).collect::<Vec<_>>(), [15; 40]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn dead_letters_are_chosen_by_reason_key_and_time_and_go_where_the_consumers_expect_them() {
    let ledger = Ledger::new(2);
    let deposits: Vec<_> = (0..20).map(|at| deposit(format!("id-{at}"), &format!("a{at}\x1b[2J"), 1)).collect();
    ledger.send(&deposits);
    ledger.deposits.send([("alice".into(), None, "7".into())]);
    let consumer = || ledger.consumer("disk").partitioner(Partitioner::Custom);
    ledger.drain_with(consumer().max_attempts(1), |_, _| Err::<&str, _>("a bug".into())).unwrap();

    for (options, expected) in [
        ("--reason keyless", 1),
        ("--reason poisoned --containing bug --since 2020-01-01", 20),
        ("--key id-3 --key id-4", 2),
        ("--record-key alice", 1),
        ("--until 1h", 0),
    ] {
        let listed = kafka(&ledger, &format!("dead-letters {options}")).ok("");
        assert!(listed.lines().count() == expected && !listed.contains('\x1b'), "{options}: {listed}");
    }
    let letter: Value = serde_json::from_str(&kafka(&ledger, "dead-letters --json --reason keyless").ok("")).unwrap();
    assert_eq!([&letter["record_key"], &letter["payload"]], ["alice", "7"]);

    kafka(&ledger, "redrive --all --dry-run").ok("would send 21 dead letters");
    kafka(&ledger, "redrive --all --partitioner murmur2").fails(1, "the consumers follow a custom partitioner");
    kafka(&ledger, "redrive --key id-20").fails(6, "no dead letter matches");
    assert!(ledger.pending().is_empty());
    kafka(&ledger, "redrive --reason poisoned").ok("sent 20 dead letters");
    let at_home = |message: &firstseen::adapters::kafka::KafkaMessage, work: &mut firstseen::Work| {
        let home = Partitioner::Crc32.partition(firstseen::adapters::Message::id(message).unwrap(), 2);
        if home == Some(message.partition()) { apply(message, work) } else { Ok("astray") }
    };
    ledger.drain_with(consumer(), at_home).unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_letter_whose_completion_could_have_been_forgotten_is_sent_only_on_request() {
    let (ledger, retention) = (Ledger::new(1), Duration::from_secs(1));
    ledger.send(&[deposit("one", "alice", 1)]);
    let consumer = ledger.consumer("disk").retention(retention).max_attempts(1);
    ledger.drain_with(consumer, |_, _| Err::<&str, _>("a bug".into())).unwrap();
    thread::sleep(retention);
    kafka(&ledger, "redrive --all").fails(6, "left out 1 dead letter from before the retention");
    assert!(ledger.pending().is_empty());
    kafka(&ledger, "redrive --all --include-old").ok("sent 1 dead letter again");
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_commands_serve_a_consumer_that_reroutes_two_topics() {
    let (ledger, old) = (Ledger::new(2), (0..20).map(|id| deposit(id, "alice", 1)).collect::<Vec<_>>());
    let refunds = refunds(&ledger, 2);
    let run = |command: &str| kafka(&ledger, &format!("{command} --reroute --add-topic {}", refunds.name));
    write_dump(&ledger, &old);
    run(&format!("{DUMP} --partitioner crc32")).fails(1, "a record key has no partition to keep its state");
    run("load --retention 7d --ids ids.csv --id-field message_id --record-key-field account").ok("");

    ledger.send(&old);
    refunds.send([("bob".to_owned(), None, b"1".to_vec())]);
    let running = Running::start(ledger.consumer("disk").add_topic(&refunds.name).reroute(), apply);
    let rerouted = cluster::Topic { partitions: 2, ..ledger.topic("rerouted") };
    ledger.stop_after(&[&ledger.deposits, &refunds, &rerouted], running).unwrap();
    assert_eq!(ledger.receipts(), []);
    run("redrive --reason keyless").ok("");
    assert_eq!(ledger.watcher.extent(&refunds).1, 2);
}
