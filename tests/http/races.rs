//! Requests that overlap, and clients that hang up.

use std::net::Shutdown;
use std::time::Duration;

use firstseen::{ManualClock, Store};
use tokio::sync::watch;

use crate::support::{Call, Reply, Server, layer, temporary, wait_until};

/// A server whose first run waits until `true` is sent.
fn gated(store: &Store) -> (Server, watch::Sender<bool>) {
    let (gate, opened) = watch::channel(false);
    let server = Server::behind(layer(store), move |run, _| {
        let mut opened = opened.clone();
        async move {
            opened.wait_for(|&open| open || run > 1).await.unwrap();
            format!("run {run}")
        }
    });
    (server, gate)
}

#[test]
fn a_retry_gets_409_while_the_first_request_runs() {
    let (_dir, store) = temporary(Store::builder());
    let (server, gate) = gated(&store);
    let first = Call::post("a").start(server.address);
    wait_until(|| server.runs().len() == 1);

    let retry = server.post("a");
    retry.assert_problem(409, "in-flight");
    assert_eq!(retry.header("retry-after"), ["1"]);
    server.send(&Call::post("a").body("other")).assert_problem(422, "key-reused");
    server.post("b").assert_fresh("run 2");
    assert_eq!(store.unfinished().unwrap()[0].1.label, "a");

    gate.send_replace(true);
    Reply::read(first).assert_fresh("run 1");
    server.post("a").assert_replay("run 1");
}

#[test]
fn racing_copies_run_once() {
    let server = Server::counting();
    for run in 1..=20 {
        let copies = [(); 8].map(|()| Call::post(&format!("key-{run}")).start(server.address));
        for reply in copies.map(Reply::read) {
            assert!(reply.status == 409 || reply.body == format!("run {run}"), "{reply:?}");
        }
        assert_eq!(server.runs().len(), run);
    }
}

#[test]
fn a_client_that_hangs_up_causes_no_second_run() {
    let (_dir, store) = temporary(Store::builder());
    let (server, gate) = gated(&store);
    let first = Call::post("a").start(server.address);
    wait_until(|| server.runs().len() == 1);
    first.shutdown(Shutdown::Write).unwrap();
    assert_eq!(Reply::read(first).status, 0, "the server has given up the connection");
    server.post("a").assert_problem(409, "in-flight");

    gate.send_replace(true);
    wait_until(|| server.post("a").status != 409);
    server.post("a").assert_replay("run 1");
    assert_eq!(server.doubts(), [false]);
}

#[test]
fn a_run_that_a_shutdown_cuts_off_leaves_doubt() {
    let (_dir, store) = temporary(Store::builder());
    let (server, _gate) = gated(&store);
    let _first = Call::post("a").start(server.address);
    wait_until(|| server.runs().len() == 1);
    drop(server);

    let server = Server::behind(layer(&store), crate::support::count);
    server.post("a").assert_fresh("run 1");
    assert_eq!(server.doubts(), [true]);
}

#[test]
fn a_run_that_was_taken_over_does_not_answer() {
    let clock = ManualClock::new();
    let (_dir, store) = temporary(Store::builder().clock(&clock).lease_timeout(Duration::from_secs(30)));
    let (server, gate) = gated(&store);
    let first = Call::post("a").start(server.address);
    wait_until(|| server.runs().len() == 1);
    clock.advance(Duration::from_secs(31));
    server.post("a").assert_fresh("run 2");

    gate.send_replace(true);
    Reply::read(first).assert_problem(409, "in-flight");
    server.post("a").assert_replay("run 2");
    assert_eq!(server.doubts(), [false, true]);
    assert!(server.runs()[0].unwrap().token() < server.runs()[1].unwrap().token());
}
