//! Handlers that write to the state and the outbox.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::post;
use firstseen::adapters::http::RequestWork;
use firstseen::{Key, Store};

use crate::support::{Call, Server, layer, temporary};

/// Adds one to the tally, sends a receipt, and returns the new tally.
fn add_one(work: &mut RequestWork) -> String {
    let before = work.state().get("tally").unwrap().map_or(0, |tally| tally.len());
    work.state().put("tally", vec![0; before + 1]).unwrap();
    work.send("receipts", "").unwrap();
    (before + 1).to_string()
}

/// The tally and the number of receipts.
fn effects(store: &Store) -> (usize, usize) {
    (store.state().get("tally").unwrap().map_or(0, |it| it.value.len()), store.outbox().read(1000).unwrap().len())
}

fn serve(store: &Store, routes: Router) -> Server {
    Server::of(routes.layer(layer(store)))
}

#[test]
fn writes_are_committed_exactly_when_the_response_is_stored() {
    for (code, committed) in [(201, 1), (402, 1), (307, 0), (415, 0), (429, 0), (500, 0)] {
        let (_dir, store) = temporary(Store::builder());
        let handler = async |Path(code): Path<u16>, mut work: RequestWork| {
            (StatusCode::from_u16(code).unwrap(), add_one(&mut work))
        };
        let server = serve(&store, Router::new().route("/{code}", post(handler)));
        for _ in 0..2 {
            assert_eq!(server.send(&Call::new(&format!("POST /{code}"), "a")).status, code);
        }
        assert_eq!(effects(&store), (committed, committed), "{code}");
    }
}

#[test]
fn a_crash_between_the_writes_and_the_response_applies_them_once() {
    let (dir, store) = temporary(Store::builder());
    let (image, live) = (dir.path().join("image"), store.clone());
    let copy = image.clone();
    let handler = move |mut work: RequestWork| async move {
        let tally = add_one(&mut work);
        // The files as a crash at this point would leave them.
        live.sync().unwrap();
        std::fs::create_dir(&copy).unwrap();
        for file in std::fs::read_dir(live.path()).unwrap().map(Result::unwrap) {
            // A spare log may be renamed meanwhile, and a socket cannot be copied.
            let _ = std::fs::copy(file.path(), copy.join(file.file_name()));
        }
        tally
    };
    serve(&store, Router::new().route("/", post(handler))).post("a").assert_fresh("1");

    let recovered = Store::open(image).unwrap();
    assert_eq!(effects(&recovered), (0, 0));
    let handler = async |mut work: RequestWork| format!("{} {}", add_one(&mut work), work.in_doubt());
    let server = serve(&recovered, Router::new().route("/", post(handler)));
    server.post("a").assert_fresh("1 true");
    server.post("a").assert_replay("1 true");
    assert_eq!(effects(&recovered), (1, 1));
}

#[test]
fn a_panic_discards_the_writes_and_counts_an_attempt() {
    let (_dir, store) = temporary(Store::builder());
    let handler = async |mut work: RequestWork| {
        let tally = add_one(&mut work);
        assert!(work.attempt() > 1, "a bug in the handler");
        tally
    };
    let server = serve(&store, Router::new().route("/", post(handler)));
    assert_eq!(server.post("a").status, 0);
    server.post("a").assert_fresh("1");
    assert_eq!(effects(&store), (1, 1));
}

#[test]
fn concurrent_requests_lose_no_update() {
    let (_dir, store) = temporary(Store::builder());
    let handler = async |mut work: RequestWork, body: String| {
        let tally = add_one(&mut work);
        tokio::task::yield_now().await;
        format!("{body}{tally}")
    };
    let server = serve(&store, Router::new().route("/", post(handler)));
    let send = |n: usize| server.send(&Call::post(&format!("key {n}")).body("#")).body[1..].parse::<usize>().unwrap();
    let mut tallies: Vec<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..32).map(|n| scope.spawn(move || send(n))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    });
    tallies.sort();
    assert!(tallies.into_iter().eq(1..=32));
    assert_eq!(effects(&store), (32, 32));
}

#[test]
fn a_handler_whose_reads_keep_changing_runs_again_in_doubt_and_then_gives_409() {
    for (conflicts, status, runs) in [(2, 200, 3), (usize::MAX, 409, 100)] {
        let (_dir, store) = temporary(Store::builder());
        let (rival, doubts) = (store.clone(), Arc::new(Mutex::new(Vec::new())));
        let log = Arc::clone(&doubts);
        let handler = move |mut work: RequestWork, body: String| async move {
            work.state().get("price").unwrap();
            add_one(&mut work);
            let mut log = log.lock().unwrap();
            log.push(work.in_doubt());
            if log.len() <= conflicts {
                let change = rival.process(Key::new(format!("change {}", log.len())).unwrap(), None, |work| {
                    Ok(work.state().put("price", "").map(|_| "")?)
                });
                assert!(change.unwrap().completion().is_some());
            }
            body
        };
        let reply = serve(&store, Router::new().route("/", post(handler))).send(&Call::post("a").body("tea"));
        assert_eq!(*doubts.lock().unwrap(), (0..runs).map(|run| run > 0).collect::<Vec<_>>());
        if status == 200 {
            reply.assert_fresh("tea");
            assert_eq!(effects(&store), (1, 1));
        } else {
            reply.assert_problem(409, "state-changed");
            assert_eq!(effects(&store), (0, 0));
        }
    }
}

#[test]
fn a_stale_expectation_gives_409_after_one_run() {
    let (_dir, store) = temporary(Store::builder());
    let runs = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&runs);
    let create = move |mut work: RequestWork| async move {
        count.fetch_add(1, Ordering::Relaxed);
        work.state().expect("tally", None).unwrap();
        add_one(&mut work)
    };
    let server = serve(&store, Router::new().route("/", post(create)));
    server.post("a").assert_fresh("1");
    server.post("b").assert_problem(409, "state-changed");
    assert_eq!((runs.load(Ordering::Relaxed), effects(&store)), (2, (1, 1)));
}

#[test]
fn work_that_outlives_its_response_is_an_error_and_commits_nothing() {
    let (_dir, store) = temporary(Store::builder());
    let kept = Arc::new(Mutex::new(None));
    let keeper = Arc::clone(&kept);
    let handler = move |mut work: RequestWork| async move {
        add_one(&mut work);
        *keeper.lock().unwrap() = Some(work);
    };
    let server = serve(&store, Router::new().route("/", post(handler)));
    server.post("a").assert_problem(500, "work-not-dropped");
    server.post("a").assert_problem(409, "in-flight");
    kept.lock().unwrap().take();
    assert_eq!(effects(&store), (0, 0));
    assert!(store.unfinished().unwrap()[0].1.in_doubt);
}

#[test]
fn without_a_key_there_is_no_work() {
    let (_dir, store) = temporary(Store::builder());
    let routes = Router::new()
        .route("/needed", post(async |_: RequestWork| ()))
        .route("/optional", post(async |work: Option<RequestWork>| work.is_some().to_string()));
    let server = Server::of(routes.layer(layer(&store).require_key(false)));
    assert_eq!(server.send(&Call::bare("POST /needed")).status, 500);
    assert_eq!(server.send(&Call::bare("POST /optional")).body, "false");
    assert_eq!(server.send(&Call::new("POST /optional", "a")).body, "true");
}
