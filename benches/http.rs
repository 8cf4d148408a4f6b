//! Requests a second through the HTTP layer, beside the same server without it.
//!
//! ```text
//! cargo bench --features http --bench http
//! ```
//!
//! Each connection sends one JSON `POST` at a time over loopback, every one with a new UUIDv7 key.
//! The clients run on one thread of this process. Figures are medians of interleaved rounds, each
//! with a new store under `target/`. Under `cargo test` this only checks that it runs.

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::routing::post;
use firstseen::adapters::http::IdempotencyLayer;
use firstseen::{Durability, Store};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use uuid::Uuid;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ORDER: &str = r#"{"account":"4711","amount":1250,"currency":"EUR","description":"two coffees and a croissant"}"#;
/// Connections, and how long the handler waits, as it would for a database.
const LOADS: [(usize, Duration); 4] =
    [(1, Duration::ZERO), (64, Duration::ZERO), (512, Duration::ZERO), (64, Duration::from_millis(5))];
const SERVERS: [Option<Durability>; 3] = [None, Some(Durability::PowerLoss), Some(Durability::ProcessCrash)];

fn main() -> Result<()> {
    let (rounds, time) = match std::env::args().any(|argument| argument == "--bench") {
        true => (3, Duration::from_secs(1)),
        false => (1, Duration::ZERO),
    };
    println!("| Connections | Handler waits | No layer | `PowerLoss` | `ProcessCrash` |\n|---|---|---|---|---|");
    for (connections, wait) in LOADS {
        let mut rates = SERVERS.map(|_| Vec::new());
        for _ in 0..rounds {
            for (rates, durability) in rates.iter_mut().zip(SERVERS) {
                rates.push(requests_per_second(durability, connections, wait, time)?);
            }
        }
        let [plain, layered @ ..] = rates.map(|mut rates| {
            rates.sort_by(f64::total_cmp);
            rates[rounds / 2]
        });
        let layered = layered.map(|rate| format!("{rate:.0} ({:.0}%)", 100.0 * rate / plain)).join(" | ");
        println!("| {connections} | {} ms | {plain:.0} | {layered} |", wait.as_millis());
    }
    Ok(())
}

fn requests_per_second(
    durability: Option<Durability>,
    connections: usize,
    wait: Duration,
    time: Duration,
) -> Result<f64> {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let store = durability.map(|durability| Store::builder().durability(durability).open(&dir)).transpose()?;
    let handler = move |order: Bytes| async move {
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
        (StatusCode::CREATED, [(header::CONTENT_TYPE, "application/json")], order)
    };
    let mut app = Router::new().route("/orders", post(handler));
    if let Some(store) = &store {
        app = app.route_layer(IdempotencyLayer::new(store, |request| request.headers.get("account").cloned()));
    }
    let server = Runtime::new()?;
    let listener = server.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    server.spawn(async { axum::serve(listener, app.with_state::<()>(())).await });

    let (requests, elapsed) =
        Builder::new_current_thread().enable_io().build()?.block_on(load(address, connections, time))?;
    if let Some(store) = store {
        assert_eq!(store.stats().keys, requests);
    }
    Ok(requests as f64 / elapsed.as_secs_f64())
}

async fn load(address: SocketAddr, connections: usize, time: Duration) -> Result<(u64, Duration)> {
    let mut streams = Vec::new();
    for _ in 0..connections {
        streams.push(TcpStream::connect(address).await?);
    }
    let started = Instant::now();
    let counts = try_join_all(streams.into_iter().map(|stream| client(stream, started + time))).await?;
    Ok((counts.iter().sum(), started.elapsed()))
}

async fn client(mut stream: TcpStream, until: Instant) -> Result<u64> {
    let head = "POST /orders HTTP/1.1\r\nHost: localhost\r\nAccount: 4711\r\nContent-Type: application/json";
    let (mut response, mut requests) = (Vec::with_capacity(1024), 0);
    while requests == 0 || Instant::now() < until {
        let (key, length) = (Uuid::now_v7(), ORDER.len());
        let request = format!("{head}\r\nIdempotency-Key: \"{key}\"\r\nContent-Length: {length}\r\n\r\n{ORDER}");
        stream.write_all(request.as_bytes()).await?;
        response.clear();
        while !response.ends_with(b"}") {
            assert_ne!(stream.read_buf(&mut response).await?, 0, "the server hung up");
        }
        assert!(response.ends_with(ORDER.as_bytes()), "{}", response.escape_ascii());
        requests += 1;
    }
    Ok(requests)
}
