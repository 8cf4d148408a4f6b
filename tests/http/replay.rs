//! What is stored, and what a retry gets.

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{AppendHeaders, Redirect};
use axum::routing::post;
use firstseen::{CompletionKind, Key, Status, Store};
use http_body_util::{BodyExt, BodyStream, StreamBody};

use crate::support::{Call, Server, count, layer, temporary};

#[test]
fn the_status_headers_and_body_are_replayed_and_marked() {
    let server = Server::with(
        |layer| layer,
        async |run, request| {
            let body = axum::body::to_bytes(request.into_body(), 100).await.unwrap();
            let headers = [("location", &*format!("/orders/{run}")), ("link", "<a>"), ("link", "<\u{e9}>")];
            let headers = headers.map(|(name, value)| (name, HeaderValue::from_bytes(value.as_bytes()).unwrap()));
            (StatusCode::CREATED, AppendHeaders(headers), body)
        },
    );
    let [first, retry] = [(); 2].map(|()| server.send(&Call::post("a").body("two coffees")));
    first.assert_fresh("two coffees");
    retry.assert_replay("two coffees");
    for reply in [first, retry] {
        assert_eq!((reply.status, reply.header("location")), (201, vec!["/orders/1"]));
        assert_eq!(reply.header("link"), ["<a>", "<\u{e9}>"]);
        assert_eq!(reply.header("content-type"), ["application/octet-stream"]);
    }
    assert_eq!(server.doubts(), [false]);
}

#[test]
fn trailers_are_replayed() {
    let server = Server::with(
        |layer| layer,
        async |_, _| {
            let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), "7".parse().unwrap())]);
            let frames = BodyStream::new(Body::from("data").with_trailers(async { Some(Ok(trailers)) }));
            ([("trailer", "checksum")], Body::new(StreamBody::new(frames)))
        },
    );
    let [first, retry] = [(); 2].map(|()| server.send(&Call::post("a").header("TE", "trailers")));
    retry.assert_replay("data");
    assert_eq!([first.header("checksum"), retry.header("checksum")], [["7"]; 2]);
}

#[test]
fn a_response_is_replayed_after_a_restart() {
    let (dir, store) = temporary(Store::builder());
    Server::behind(layer(&store), count).post("a").assert_fresh("run 1");
    drop(store);
    let server = Server::behind(layer(&Store::open(dir.path().join("store")).unwrap()), count);
    server.post("a").assert_replay("run 1");
    server.send(&Call::post("a").body("other")).assert_problem(422, "key-reused");
    assert!(server.runs().is_empty());
}

#[test]
fn a_cookie_is_sent_once_and_never_stored() {
    let (_dir, store) = temporary(Store::builder());
    let server = Server::behind(layer(&store), async |_, _| ([("set-cookie", "session=secret")], "ok"));
    assert_eq!(server.post("a").header("set-cookie"), ["session=secret"]);
    assert!(server.post("a").header("set-cookie").is_empty());

    // The format and the fingerprint are frozen: a retry may arrive after an upgrade.
    let Some(Status::Completed { completion, fingerprint, .. }) = status(&store, "a") else { panic!("not completed") };
    let stored = b"\xc8\0\x01\0\0\0\x0c\0\0\0content-type\x19\0\0\0text/plain; charset=utf-8\0\0\0\0ok";
    assert_eq!(completion.result().escape_ascii().to_string(), stored.escape_ascii().to_string());
    assert_eq!(fingerprint.unwrap().to_string(), "51055c27cd17304103e378b9900b14c3");
}

#[test]
fn final_statuses_are_stored() {
    let (_dir, store) = temporary(Store::builder());
    let server = Server::behind(layer(&store), async |_, request| requested_status(request.uri().path()));
    for code in [200, 204, 302, 303, 400, 402, 404, 409, 422] {
        let [first, retry] = [(); 2].map(|()| server.send(&Call::new(&format!("POST /{code}"), &code.to_string())));
        retry.assert_replay("");
        assert_eq!([first.status, retry.status], [code; 2]);
        let Some(Status::Completed { completion, .. }) = status(&store, &code.to_string()) else { panic!("{code}") };
        assert_eq!(completion.kind() == CompletionKind::Rejection, code >= 400);
    }
    assert_eq!(server.runs().len(), 9);
}

#[test]
fn statuses_that_invite_a_retry_are_not_stored_and_leave_doubt() {
    for code in [401, 403, 408, 425, 429, 500, 502, 503, 504] {
        let (_dir, store) = temporary(Store::builder().max_attempts(2));
        let handler = move |run, _| async move { StatusCode::from_u16(if run <= 3 { code } else { 201 }).unwrap() };
        let server = Server::behind(layer(&store), handler);
        assert_eq!([(); 5].map(|()| server.post("a").status), [code, code, code, 201, 201]);
        assert_eq!(server.doubts(), [false, true, true, true]);
    }
}

fn requested_status(path: &str) -> StatusCode {
    path[1..].parse().unwrap()
}

fn status(store: &Store, key: &str) -> Option<Status> {
    store.inspect(Key::new(key).unwrap().scoped("alice")).unwrap().status
}

#[test]
fn a_client_that_corrects_its_content_type_is_handled() {
    let (_dir, store) = temporary(Store::builder());
    let order = async |headers: HeaderMap| match headers["content-type"] == "application/json" {
        true => StatusCode::CREATED,
        false => StatusCode::UNSUPPORTED_MEDIA_TYPE,
    };
    let server = Server::of(Router::new().route("/", post(order)).layer(layer(&store)));
    // The first is the same request to the layer whatever its type. The second is not.
    for (key, body) in [("a", r#"{"cups":2}"#), ("b", r#"{ "cups": 2 }"#)] {
        let send = |media| server.send(&Call::post(key).header("Content-Type", media).body(body));
        assert_eq!(send("text/plain").status, 415);
        let [corrected, retry] = [(); 2].map(|()| send("application/json"));
        corrected.assert_fresh("");
        retry.assert_replay("");
        assert_eq!([corrected.status, retry.status], [201; 2]);
    }
}

#[test]
fn a_client_that_is_told_to_change_its_request_may_keep_its_key() {
    for code in [301, 307, 308, 405, 406, 407, 411, 412, 413, 414, 415, 416, 417, 421, 426, 428, 431] {
        let server = Server::with(|layer| layer, async |_, request| requested_status(request.uri().path()));
        let send = |path| server.send(&Call::new(&format!("POST /{path}"), "a"));
        assert_eq!([code, code, 201].map(|path| send(path).status), [code, code, 201]);
        send(201).assert_replay("");
        send(200).assert_problem(422, "key-reused");
        assert_eq!(server.doubts(), [false, true, true], "{code}");
    }
}

#[test]
fn a_key_stays_bound_to_its_request_after_a_server_error() {
    let server = Server::with(|layer| layer, async |_, request| requested_status(request.uri().path()));
    let send = |path| server.send(&Call::new(&format!("POST /{path}"), "a"));
    assert_eq!([307, 503].map(|path| send(path).status), [307, 503]);
    send(201).assert_problem(422, "key-reused");
}

#[test]
fn a_client_that_retries_from_before_a_redirect_is_redirected_to_its_response() {
    let (_dir, store) = temporary(Store::builder());
    let app = Router::new().route("/old", post(Redirect::temporary("/new"))).route("/new", post("placed"));
    let server = Server::of(app.layer(layer(&store)));
    let send = |path, body| server.send(&Call::new(&format!("POST /{path}"), "a").body(body));
    let [first, followed, retry, followed_again] = ["old", "new", "old", "new"].map(|path| send(path, "tea"));
    for redirect in [first, retry] {
        assert_eq!((redirect.status, redirect.header("location")), (307, vec!["/new"]));
    }
    followed.assert_fresh("placed");
    followed_again.assert_replay("placed");
    send("old", "coffee").assert_problem(422, "key-reused");
}
