//! The only node dies.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::cluster::wait_for;
use crate::ledger::{Ledger, Running, apply, deposits_with_repeats};

/// A node that has been killed.
pub struct Outage(i32);

impl Outage {
    pub fn begin(node: i32) -> Self {
        fs::write(control_file("kill", node), "").unwrap();
        wait_for("the node to die", || (!control_file("up", node).exists()).then_some(()));
        Self(node)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        fs::remove_file(control_file("kill", self.0)).unwrap();
        wait_for("the node to restart", || control_file("up", self.0).exists().then_some(()));
    }
}

fn control_file(name: &str, node: i32) -> PathBuf {
    PathBuf::from(env::var_os("KAFKA_CONTROL").unwrap()).join(format!("{name}-{node}"))
}

#[test]
#[ignore = "needs Kafka to itself: run .ci/kafka"]
fn a_consumer_outlasts_a_crash_of_the_broker_and_can_be_stopped_during_it() {
    let ([patient, hurried], deposits) = ([Ledger::new(2), Ledger::new(1)], deposits_with_repeats(3000));
    let may_hurry = Arc::new(AtomicBool::new(false));
    let [running, stopped] = [&patient, &hurried].map(|ledger| {
        ledger.send(&deposits);
        let may_hurry = may_hurry.clone();
        Running::start(ledger.consumer("disk").batch_size(100).grace(Duration::ZERO), move |message, work| {
            if !may_hurry.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(10));
            }
            apply(message, work)
        })
    });
    wait_for("progress", || [&patient, &hurried].iter().all(|ledger| ledger.pending().start >= 50).then_some(()));
    assert!(!patient.pending().is_empty() && !hurried.pending().is_empty(), "the crash must come mid-stream");

    let outage = Outage::begin(1);
    // Each of librdkafka's calls would wait for 30 s, and this lets the consumer get into one.
    thread::sleep(Duration::from_millis(500));
    let asked = Instant::now();
    stopped.stop().unwrap();
    assert!(asked.elapsed() < Duration::from_secs(15), "the shutdown waited for the broker");
    may_hurry.store(true, Ordering::Relaxed);
    drop(outage);

    wait_for("the consumer to catch up", || (running.has_ended() || patient.pending().is_empty()).then_some(()));
    running.stop().unwrap();
    patient.assert_applied_once(&deposits);
    hurried.drain(hurried.consumer("disk")).unwrap();
    hurried.assert_applied_once(&deposits);
}
