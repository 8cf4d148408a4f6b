//! What an operator's probe and dashboard see.

use firstseen::Failure;
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::cluster::wait_for;
use crate::ledger::{Ledger, Running, apply, deposit, id_of};

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_partition_that_is_stuck_shows_until_it_is_handed_over() {
    let (exporter, ledger) = (PrometheusBuilder::new().install_recorder().unwrap(), Ledger::new(1));
    let value = |name: &str| {
        let (text, label) = (exporter.render(), format!("consumer=\"{}\"", ledger.name));
        let lines = text.lines().filter(|line| line.starts_with(name) && line.contains(&label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    ledger.deposits.send([("alice".into(), None, "1".into())]);
    ledger.send(&["done", "stuck"].map(|id| deposit(id, "alice", 1)));

    let consumer = ledger.consumer("disk");
    let readiness = consumer.readiness();
    assert!(!readiness.is_ready());
    let running = Running::start(consumer, |message, work| match &*id_of(message) {
        "stuck" => Err(Failure::passing("the gateway is down")),
        _ => apply(message, work),
    });
    wait_for("two failures", || (value("firstseen_failures_total") >= 2.0).then_some(()));
    assert_eq!(["firstseen_completions_total", "firstseen_dead_letters_total"].map(value), [1.0, 1.0]);
    assert_eq!(["firstseen_restore_seconds_count", "firstseen_restores_running"].map(value), [1.0, 0.0]);
    assert!(readiness.is_ready() && value("firstseen_oldest_message_timestamp_seconds") > 0.0);

    running.stop().unwrap();
    assert!(!readiness.is_ready() && value("firstseen_oldest_message_timestamp_seconds") == 0.0);
}
