//! A server on loopback, and a client that writes its requests byte by byte.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use axum::response::IntoResponse;
use firstseen::adapters::http::{Attempt, IdempotencyLayer};
use firstseen::{Builder, Store};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(60);

pub fn temporary(builder: Builder) -> (TempDir, Store) {
    let dir = tempfile::tempdir().unwrap();
    let store = builder.open(dir.path().join("store")).unwrap();
    (dir, store)
}

/// A layer that believes the `Caller` header.
pub fn layer(store: &Store) -> IdempotencyLayer {
    IdempotencyLayer::new(store, |request| request.headers.get("caller").cloned())
}

pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub struct Server {
    pub address: SocketAddr,
    runs: Arc<Mutex<Vec<Option<Attempt>>>>,
    _runtime: Runtime,
    _dir: Option<TempDir>,
}

impl Server {
    pub fn of(app: Router) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { address, runs: Arc::default(), _runtime: runtime, _dir: None }
    }

    /// Serves every path with `handler`, which is told the number of its run, from 1.
    pub fn behind<F: Future<Output: IntoResponse> + Send>(
        layer: IdempotencyLayer,
        handler: impl Fn(usize, Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let runs = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&runs);
        let counted = move |attempt: Option<Attempt>, request: Request| async move {
            let run = {
                let mut log = log.lock().unwrap();
                log.push(attempt);
                log.len()
            };
            handler(run, request).await.into_response()
        };
        Self { runs, ..Self::of(Router::new().fallback(counted).layer(layer)) }
    }

    /// [`Self::behind`] a layer with a store of its own.
    pub fn with<F: Future<Output: IntoResponse> + Send>(
        options: impl FnOnce(IdempotencyLayer) -> IdempotencyLayer,
        handler: impl Fn(usize, Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let (dir, store) = temporary(Store::builder());
        Self { _dir: Some(dir), ..Self::behind(options(layer(&store)), handler) }
    }

    pub fn counting() -> Self {
        Self::with(|layer| layer, count)
    }

    pub fn runs(&self) -> Vec<Option<Attempt>> {
        self.runs.lock().unwrap().clone()
    }

    /// Whether each run was in doubt.
    pub fn doubts(&self) -> Vec<bool> {
        self.runs().iter().map(|attempt| attempt.unwrap().in_doubt()).collect()
    }

    pub fn send(&self, call: &Call) -> Reply {
        Reply::read(call.start(self.address))
    }

    pub fn post(&self, key: &str) -> Reply {
        self.send(&Call::post(key))
    }
}

pub async fn count(run: usize, _: Request) -> String {
    format!("run {run}")
}

#[derive(Clone)]
pub struct Call {
    line: String,
    headers: String,
    body: String,
}

impl Call {
    /// A request with no caller and no key, from a line such as `POST /orders`.
    pub fn bare(line: &str) -> Self {
        Self { line: line.to_owned(), headers: String::new(), body: String::new() }
    }

    pub fn new(line: &str, key: &str) -> Self {
        Self::bare(line).header("Caller", "alice").header("Idempotency-Key", key)
    }

    pub fn post(key: &str) -> Self {
        Self::new("POST /", key)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, body: &str) -> Self {
        self.header("Content-Length", &body.len().to_string()).raw_body(body)
    }

    pub fn raw_body(self, body: &str) -> Self {
        Self { body: body.to_owned(), ..self }
    }

    pub fn start(&self, address: SocketAddr) -> TcpStream {
        let (Self { line, headers, body }, mut stream) = (self, TcpStream::connect(address).unwrap());
        let request = format!("{line} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n{headers}\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }
}

#[derive(Debug)]
pub struct Reply {
    /// Zero if the connection was closed with no answer.
    pub status: u16,
    /// Headers and trailers.
    fields: Vec<String>,
    pub body: String,
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        let (head, mut rest) = text.split_once("\r\n\r\n").unwrap_or_default();
        let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
        let mut reply = Self { status, fields: head.lines().map(str::to_owned).collect(), body: String::new() };
        if reply.header("transfer-encoding").is_empty() {
            return Self { body: rest.to_owned(), ..reply };
        }
        loop {
            let (size, tail) = rest.split_once("\r\n").unwrap();
            let (chunk, tail) = tail.split_at(usize::from_str_radix(size, 16).unwrap());
            if chunk.is_empty() {
                reply.fields.extend(tail.lines().map(str::to_owned));
                return reply;
            }
            reply.body += chunk;
            rest = &tail[2..];
        }
    }

    pub fn header(&self, name: &str) -> Vec<&str> {
        self.fields.iter().filter_map(|field| field.strip_prefix(name)?.strip_prefix(": ")).collect()
    }

    #[track_caller]
    pub fn assert_fresh(&self, body: &str) {
        assert_eq!((self.body.as_str(), self.header("idempotent-replayed")), (body, vec![]));
    }

    #[track_caller]
    pub fn assert_replay(&self, body: &str) {
        assert_eq!((self.body.as_str(), self.header("idempotent-replayed")), (body, vec!["true"]));
    }

    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) -> serde_json::Value {
        assert_eq!((self.status, self.header("content-type")), (status, vec!["application/problem+json"]), "{self:?}");
        let problem: serde_json::Value = serde_json::from_str(&self.body).unwrap();
        assert!(problem["status"] == status && problem["code"] == code, "{problem}");
        assert!(["type", "title", "detail"].iter().all(|member| problem[member].is_string()), "{problem}");
        problem
    }
}
