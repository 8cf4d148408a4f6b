//! Handlers that panic, and stores that fail.

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::post;
use firstseen::{Error, Key, Store};

use crate::support::{Server, count, layer, temporary};

#[test]
fn panics_leave_doubt_and_then_poison_the_key() {
    let (_dir, store) = temporary(Store::builder().max_attempts(2));
    let server = Server::behind(layer(&store), async |run, _| assert!(run > 2, "a bug in the handler"));
    assert_eq!([(); 2].map(|()| server.post("a").status), [0, 0]);
    server.post("a").assert_problem(500, "key-poisoned");
    assert!(store.retry(Key::new("a").unwrap().scoped("alice")).unwrap());
    assert_eq!(server.post("a").status, 200);
    assert_eq!(server.doubts(), [false, true, true]);
}

#[test]
fn a_store_that_cannot_claim_gives_503_and_runs_nothing() {
    let (_dir, writer) = temporary(Store::builder());
    let store = Store::builder().read_only(true).open(writer.path()).unwrap();
    let server = Server::behind(layer(&store), count);
    let reply = server.post("a");
    reply.assert_problem(503, "store-failed");
    assert_eq!(reply.header("retry-after"), ["1"]);
    assert!(!reply.body.contains(store.path().to_str().unwrap()));
    assert!(server.runs().is_empty());

    let log = async |response: Response| format!("{:?}", response.extensions().get::<Error>().map(Error::kind));
    let app = Router::new().route("/", post(async || ())).layer(layer(&store)).layer(map_response(log));
    assert_eq!(Server::of(app).post("a").body, "Some(ReadOnly)");
}

#[cfg(unix)]
#[test]
fn a_response_that_cannot_be_stored_is_not_sent() {
    let (dir, store) = temporary(Store::builder());
    let away = dir.path().join("away");
    let paths = (store.path().to_owned(), away.clone());
    let server = Server::behind(layer(&store), move |_, _| {
        // A response this large needs a new log file, and there is no folder to put it in.
        std::fs::rename(&paths.0, &paths.1).unwrap();
        async { "x".repeat(8 << 20) }
    });
    server.post("a").assert_problem(503, "store-failed");
    server.post("b").assert_problem(503, "store-failed");
    assert_eq!(server.doubts(), [false]);
    drop((server, store));

    let server = Server::behind(layer(&Store::open(away).unwrap()), count);
    server.post("a").assert_fresh("run 1");
    assert_eq!(server.doubts(), [true]);
}
