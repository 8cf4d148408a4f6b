//! Changes that are made to a partition's folder from outside.

use firstseen::{Amendment, ErrorKind, Key, Replica, Store};

use crate::cluster::{PATIENCE, wait_for};
use crate::ledger::{Deposit, Ledger, Running, apply, assert_says, deposit};

fn import(ledger: &Ledger, disk: &str, partition: i32, deposits: &[Deposit]) -> Store {
    let store = Store::open(ledger.folder(disk, partition)).unwrap();
    store.insert_batch(&deposits.iter().map(|it| Key::new(&*it.id).unwrap()).collect::<Vec<_>>()).unwrap();
    store
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn ids_and_state_that_were_imported_before_the_first_start_reach_every_machine() {
    let ledger = Ledger::new(2);
    let old: Vec<_> = (0..25_000).map(|id| deposit(id, &format!("account-{}", id % 10), 1)).collect();
    for (disk, partition) in [("first", 0), ("first", 1), ("second", 0), ("second", 1)] {
        import(&ledger, disk, partition, &old).state().put("alice", 500_i64.to_le_bytes()).unwrap();
    }
    let repeats: Vec<_> = old.into_iter().step_by(999).collect();
    // The second machine has the same import, and the third has none.
    for disk in ["first", "second", "third"] {
        ledger.send(&[&repeats[..], &[deposit(disk, "alice", 1)]].concat());
        ledger.drain(ledger.consumer(disk)).unwrap();
    }
    assert!(ledger.receipts().iter().map(|receipt| receipt.balance).eq([501, 502, 503]));
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn an_import_that_is_partial_or_late_is_refused_and_kept() {
    let (ledger, old) = (Ledger::new(2), [deposit("old", "alice", 1)]);
    drop(import(&ledger, "importer", 0, &old));
    ledger.send(&[deposit("one", "alice", 1)]);
    assert_says(&ledger.drain_error(ledger.consumer("importer")), "import the ids into every partition's folder");

    let running = Running::start(ledger.consumer("other"), apply);
    ledger.send(&(0..10).map(|id| deposit(id, &id.to_string(), 1)).collect::<Vec<_>>());
    ledger.await_drained();
    running.stop().unwrap();
    ledger.send(&old);
    assert_says(&ledger.drain_error(ledger.consumer("importer")), "an import must come before the first start");
    assert!(Store::open(ledger.folder("importer", 0)).unwrap().contains(Key::new("old").unwrap()).unwrap());
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_former_owners_copy_is_not_taken_for_current() {
    let ledger = Ledger::new(2);
    let deposits: Vec<_> = (0..10).map(|id| deposit(id, &id.to_string(), 1)).collect();
    ledger.send(&deposits);
    let first = Running::start(ledger.consumer("first"), apply);
    ledger.await_drained();
    let second = Running::start(ledger.consumer("second"), apply);
    let moved = wait_for("a partition to move", || (0..2).find(|&at| ledger.folder("second", at).exists()));

    let (stale, kept) = (ledger.folder("first", moved), ledger.folder("first", 1 - moved));
    for amendment in [Amendment::Retry, Amendment::Forget] {
        let error = firstseen::amend(&stale, amendment, &[Key::new("0").unwrap()], PATIENCE).unwrap_err();
        assert_says(&error.to_string(), "no consumer is using this copy of a Kafka partition");
    }
    let check = |folder| {
        let snapshot = Store::builder().read_only(true).open(folder).unwrap();
        Replica::of(&snapshot).unwrap().unwrap().check_current().map_err(|error| error.kind())
    };
    assert_eq!([check(&stale), check(&kept)], [Err(ErrorKind::StaleReplica), Ok(())]);
    first.stop().and(second.stop()).unwrap();
}
