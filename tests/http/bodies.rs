//! Bodies that are large, streamed or cut short.

use std::io;
use std::net::Shutdown;

use axum::body::Body;
use firstseen::limits::MAX_VALUE_BYTES;
use futures_util::stream;

use crate::support::{Call, Reply, Server, count};

fn chunked(key: &str, chunks: &str) -> Call {
    Call::post(key).header("Transfer-Encoding", "chunked").raw_body(chunks)
}

#[test]
fn a_request_past_the_limit_gets_413_and_leaves_its_key_unused() {
    let server = Server::with(|layer| layer.max_request_bytes(4), count);
    server.send(&Call::post("a").body("12345")).assert_problem(413, "request-too-large");
    // Its end never comes.
    server.send(&chunked("a", "3\r\n123\r\n2\r\n45\r\n")).assert_problem(413, "request-too-large");
    server.send(&Call::post("a").body("1234")).assert_fresh("run 1");
    server.send(&chunked("a", "3\r\n123\r\n1\r\n4\r\n0\r\n\r\n")).assert_replay("run 1");
}

#[test]
fn a_length_past_the_default_limit_is_refused_unread() {
    let server = Server::counting();
    server.send(&Call::post("a").header("Content-Length", "2097153")).assert_problem(413, "request-too-large");
    server.send(&Call::post("a").body(&"x".repeat(2 << 20))).assert_fresh("run 1");
}

#[test]
fn half_a_request_leaves_its_key_unused() {
    let server = Server::counting();
    let half = Call::post("a").header("Content-Length", "4").raw_body("12").start(server.address);
    half.shutdown(Shutdown::Write).unwrap();
    Reply::read(half).assert_problem(400, "request-broken");
    server.send(&Call::post("a").body("1234")).assert_fresh("run 1");
    assert_eq!(server.doubts(), [false]);
}

#[test]
fn a_response_of_several_mebibytes_is_replayed() {
    let server = Server::with(|layer| layer, async |_, _| "x".repeat(5 << 20));
    assert_eq!([(); 2].map(|()| server.post("a").body.len()), [5 << 20; 2]);
    assert_eq!(server.runs().len(), 1);
}

#[test]
fn a_response_past_the_limit_is_sent_whole_and_never_run_again() {
    let server = Server::with(
        |layer| layer.max_response_bytes(4),
        async |run, _| {
            let streamed = |chunks: &[&'static str]| {
                Body::from_stream(stream::iter(chunks.iter().copied().map(io::Result::Ok).collect::<Vec<_>>()))
            };
            match run {
                1 => streamed(&["12", "34"]),
                2 => streamed(&["12", "345", "67"]),
                _ => Body::from("12345"),
            }
        },
    );
    server.post("fits").assert_fresh("1234");
    server.post("fits").assert_replay("1234");
    for (key, body) in [("streamed", "1234567"), ("sized", "12345")] {
        server.post(key).assert_fresh(body);
        server.post(key).assert_problem(410, "response-not-kept");
    }
    assert_eq!(server.runs().len(), 3);
}

#[test]
fn a_response_past_the_limit_of_the_store_fares_the_same() {
    let server = Server::with(|layer| layer.max_response_bytes(usize::MAX), async |_, _| "x".repeat(MAX_VALUE_BYTES));
    assert_eq!(server.post("a").body.len(), MAX_VALUE_BYTES);
    server.post("a").assert_problem(410, "response-not-kept");
}

#[test]
fn a_response_that_breaks_off_is_not_stored() {
    let server = Server::with(
        |layer| layer,
        async |run, _| {
            let end = if run == 1 { Err(io::Error::other("the upstream went away")) } else { Ok("end") };
            Body::from_stream(stream::iter([Ok("start and "), end]))
        },
    );
    server.post("a").assert_problem(500, "response-broken");
    server.post("a").assert_fresh("start and end");
    assert_eq!(server.doubts(), [false, true]);
}
