//! The `orders` example, from a request to its invoice.

#[path = "../../examples/orders/billing.rs"]
mod billing;
#[path = "../../examples/orders/shop.rs"]
mod shop;

use std::io::{Read, Write};
use std::net::TcpStream;

use rdkafka::Message;
use rdkafka::message::Headers;
use tokio::sync::watch;

use crate::cluster::{self, Topic, Watcher, wait_for};

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn each_order_gets_one_invoice_with_its_account_and_trace() {
    let (orders, invoices) = (Topic::create("orders", 2, &[]), Topic::create("invoices", 1, &[]));
    let (runtime, dir) = (tokio::runtime::Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (running, stopped)) = (listener.local_addr().unwrap(), watch::channel(()));
    let shutdown = || {
        let mut stopped = stopped.clone();
        async move { _ = stopped.changed().await }
    };
    let (kafka, [shop_dir, billing_dir]) = (cluster::config(), ["shop", "billing"].map(|it| dir.path().join(it)));
    std::thread::scope(|scope| {
        let _running = running;
        scope.spawn(|| runtime.block_on(shop::run(&kafka, &shop_dir, listener, shutdown())).unwrap());
        scope.spawn(|| runtime.block_on(billing::run(&kafka, &billing_dir, shutdown())).unwrap());
        for (account, key, cents) in [("alice", 1, 450), ("bob", 1, 200), ("alice", 1, 450), ("alice", 2, 100)] {
            let (mut connection, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
            let headers =
                format!("Authorization: Bearer {account}-token\r\nIdempotency-Key: {key}\r\ntraceparent: t{cents}");
            write!(connection, "POST /orders HTTP/1.0\r\n{headers}\r\nContent-Length: 3\r\n\r\n{cents}").unwrap();
            connection.read_to_string(&mut answer).unwrap();
            assert!(answer.contains("202 Accepted"), "{answer}");
        }
        let watcher = Watcher::new("billing");
        wait_for("billing", || (watcher.committed(&orders) >= 3).then_some(()));
    });

    let (mut found, text) =
        (Vec::new(), |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned());
    invoices.read(|record| {
        let trace = record.headers().unwrap().iter().find(|it| it.key == "traceparent").and_then(|it| it.value);
        found.push([record.key(), trace, record.payload()].map(text));
    });
    found.sort_by_key(|[account, ..]| account.clone());
    let expected = [
        ["alice", "t450", "alice paid 450, and 450 in all"],
        ["alice", "t100", "alice paid 100, and 550 in all"],
        ["bob", "t200", "bob paid 200, and 200 in all"],
    ];
    assert_eq!(found, expected);
}
