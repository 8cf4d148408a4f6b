//! The node itself dies.

use std::time::Duration;
use std::{env, fs, thread};

use crate::cluster::wait_for;
use crate::ledger::{Ledger, Running, apply, deposits_with_repeats};

#[test]
#[ignore = "needs Kafka to itself: run .ci/kafka"]
fn the_consumer_outlasts_a_crash_of_the_broker() {
    let (ledger, deposits) = (Ledger::new(2), deposits_with_repeats(5000));
    ledger.send(&deposits);
    let running = Running::start(ledger.consumer("disk").batch_size(100), |message, work| {
        thread::sleep(Duration::from_millis(1));
        apply(message, work)
    });
    wait_for("progress", || (ledger.pending().start >= 500).then_some(()));
    assert!(!ledger.pending().is_empty(), "the crash must come mid-stream");

    let crash = env::var_os("KAFKA_CRASH_FILE").unwrap();
    fs::write(&crash, "").unwrap();
    wait_for("the node to restart", || (!fs::exists(&crash).unwrap()).then_some(()));
    wait_for("the consumer to catch up", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    running.stop().unwrap();
    ledger.assert_applied_once(&deposits);
}
