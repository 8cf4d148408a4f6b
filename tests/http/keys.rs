//! Which requests are the same request.

use std::time::Duration;

use axum::Router;
use axum::http::Uri;
use axum::routing::post;
use firstseen::adapters::http::Attempt;
use firstseen::{Key, ManualClock, Store};

use crate::support::{Call, Server, count, layer, temporary};

#[test]
fn a_key_is_the_same_quoted_or_bare_and_under_either_header() {
    let server = Server::counting();
    server.post(r#"a"b c"#).assert_fresh("run 1");
    server.post(r#""a\"b c""#).assert_replay("run 1");
    server.post(r#""a\"b c";retry=2"#).assert_replay("run 1");
    server.send(&Call::post(r#"a"b c"#).header("X-Idempotency-Key", r#""a\"b c""#)).assert_replay("run 1");
    let prefixed = Call::bare("POST /").header("Caller", "alice").header("x-IDEMPOTENCY-key", r#"a"b c"#);
    server.send(&prefixed).assert_replay("run 1");
    server.post(r#"A"b c"#).assert_fresh("run 2");
    server.post(r#""a, b""#).assert_fresh("run 3");
    server.post(&"k".repeat(1024)).assert_fresh("run 4");
}

#[test]
fn a_malformed_key_gets_400_with_the_cause() {
    let server = Server::counting();
    let calls = [
        (Call::post(""), "empty"),
        (Call::post(r#""""#), "empty"),
        (Call::post("00000000-0000-0000-0000-000000000000"), "nil UUID"),
        (Call::post(r#""open"#), "not one quoted string"),
        (Call::post(r#""a", "b""#), "not one quoted string"),
        (Call::post("a, a"), "comma"),
        (Call::post("caf\u{e9}"), "ASCII"),
        (Call::post(&"k".repeat(1025)), "the limit is 1024"),
        (Call::post("a").header("Idempotency-Key", "b"), "several"),
        (Call::post("a").header("X-Idempotency-Key", "b"), "several"),
    ];
    for (call, cause) in calls {
        let problem = server.send(&call).assert_problem(400, "key-invalid");
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    assert!(server.runs().is_empty());
}

#[test]
fn the_method_says_whether_a_key_is_required_honoured_or_ignored() {
    let server = Server::counting();
    for line in ["POST /", "PATCH /"] {
        assert_eq!(server.send(&Call::bare(line)).assert_problem(400, "key-missing")["type"], "about:blank");
    }
    server.send(&Call::bare("PUT /")).assert_fresh("run 1");
    server.send(&Call::new("DELETE /", "a")).assert_fresh("run 2");
    server.send(&Call::new("DELETE /", "a")).assert_replay("run 2");
    server.send(&Call::new("GET /", "b")).assert_fresh("run 3");
    server.send(&Call::new("GET /", "b")).assert_fresh("run 4");
}

#[test]
fn an_optional_key_may_be_left_out_but_not_be_malformed() {
    let server = Server::with(|layer| layer.require_key(false), count);
    server.send(&Call::bare("POST /")).assert_fresh("run 1");
    server.post("a").assert_fresh("run 2");
    server.post("a").assert_replay("run 2");
    server.post("").assert_problem(400, "key-invalid");
    assert!(matches!(server.runs()[..], [None, Some(_)]));
}

#[test]
fn a_handler_that_needs_an_attempt_does_not_run_without_one() {
    let server = Server::of(Router::new().route("/", post(async |_: Attempt| "ran")));
    assert_eq!(server.post("a").status, 500);
}

#[test]
fn problems_link_to_the_documentation() {
    let server = Server::with(|layer| layer.documentation(Uri::from_static("https://example.com/keys")), count);
    let problem = server.send(&Call::bare("POST /")).assert_problem(400, "key-missing");
    assert_eq!(problem["type"], "https://example.com/keys#key-missing");
}

#[test]
fn no_caller_is_served_the_response_of_another() {
    let (server, anonymous) = (Server::counting(), Call::bare("POST /").header("Idempotency-Key", "a"));
    server.post("a").assert_fresh("run 1");
    server.send(&anonymous.clone().header("Caller", "bob")).assert_fresh("run 2");
    server.send(&anonymous.clone().header("Caller", "bob")).assert_replay("run 2");
    server.post("a").assert_replay("run 1");
    server.send(&anonymous).assert_problem(403, "caller-unknown");
    server.send(&anonymous.header("Caller", "")).assert_problem(403, "caller-unknown");
    let keys: Vec<_> = server.runs().iter().map(|attempt| attempt.unwrap().key()).collect();
    assert_eq!(keys, ["alice", "bob"].map(|caller| Key::new("a").unwrap().scoped(caller)));
}

#[test]
fn a_different_request_gets_422() {
    let server = Server::counting();
    server.send(&Call::new("POST /a?b", "k").body("c")).assert_fresh("run 1");
    let others = [("PATCH /a?b", "c"), ("POST /x?b", "c"), ("POST /a?x", "c"), ("POST /a?b", "x"), ("POST /ab", "c")];
    for (line, body) in others {
        server.send(&Call::new(line, "k").body(body)).assert_problem(422, "key-reused");
    }
    server.send(&Call::new("POST /a?b", "k").header("Traceparent", "new").body("c")).assert_replay("run 1");
}

#[test]
fn nested_routers_tell_their_paths_apart() {
    let (_dir, store) = temporary(Store::builder());
    let inner = Router::new().route("/pay", post(async || "paid")).route_layer(layer(&store));
    let server = Server::of(Router::new().nest("/eur", inner.clone()).nest("/usd", inner));
    server.send(&Call::new("POST /eur/pay", "k")).assert_fresh("paid");
    server.send(&Call::new("POST /usd/pay", "k")).assert_problem(422, "key-reused");
}

#[test]
fn json_may_be_laid_out_anew() {
    let server = Server::counting();
    let send = |key, media, body| server.send(&Call::post(key).header("Content-Type", media).body(body));
    send("k", "application/json", r#"{"a":1,"b":2}"#).assert_fresh("run 1");
    send("k", "Application/JSON; charset=utf-8", r#"{ "b": 2, "a": 1 }"#).assert_replay("run 1");
    send("k", "application/merge-patch+json", r#"{"b":2,"a":1}"#).assert_replay("run 1");
    send("k", "application/json", r#"{"a":1,"b":3}"#).assert_problem(422, "key-reused");
    send("k", "text/plain", r#"{"b":2,"a":1}"#).assert_problem(422, "key-reused");
    send("malformed", "application/json", "{").assert_fresh("run 2");
    send("malformed", "application/json", "{").assert_replay("run 2");
    send("malformed", "application/json", "[").assert_problem(422, "key-reused");
}

#[test]
fn a_form_may_have_a_new_boundary() {
    let server = Server::counting();
    let send = |parameter: &str, value: &str| {
        let boundary = parameter.trim_matches('"');
        let field = "Content-Disposition: form-data; name=\"cents\"";
        let call = Call::post("k").header("Content-Type", &format!("multipart/form-data; boundary={parameter}"));
        server.send(&call.body(&format!("--{boundary}\r\n{field}\r\n\r\n{value}\r\n--{boundary}--\r\n")))
    };
    send("----First", "5").assert_fresh("run 1");
    send("\"The:Second\"", "5").assert_replay("run 1");
    send("----First", "6").assert_problem(422, "key-reused");
}

#[test]
fn past_retention_a_uuidv7_is_refused_and_another_key_is_new() {
    let (id, clock) = (uuid::Uuid::now_v7().to_string(), ManualClock::new());
    let (_dir, store) = temporary(Store::builder().clock(&clock));
    let server = Server::behind(layer(&store), count);
    server.post(&id).assert_fresh("run 1");
    server.post("a").assert_fresh("run 2");
    clock.advance(Duration::from_secs(10 * 86_400));
    server.post(&id).assert_problem(422, "key-expired");
    server.post("a").assert_fresh("run 3");
}
