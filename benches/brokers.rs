//! Each adapter's throughput beside the same client with no deduplication.
//!
//!     .ci/brokers cargo bench --features amqp,nats,pulsar,sqs --bench brokers
//!
//! Each run drains a queue that was filled beforehand with persistent 100-byte messages, keyed by
//! UUIDv7, 1% of them repeats. The store is new and has the default durability. The clock runs from
//! subscribing until the broker has counted the last acknowledgement.

#[path = "../tests/brokers/servers/mod.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod servers;

use std::hint::black_box;
use std::time::{Duration, Instant};

use firstseen::Store;
use firstseen::adapters::{Consumer, KeyFrom, Message};
use tokio::sync::Notify;
use uuid::Uuid;

use self::servers::{Sent, Server, amqp::RabbitMq, nats::JetStream, pulsar::Standalone, sqs::Moto};

#[tokio::main]
async fn main() {
    // `cargo test` runs this without the flag, to check that it works.
    let measuring = std::env::args().any(|argument| argument == "--bench");
    if !measuring && std::env::var_os("AMQP_URL").is_none() {
        return println!("skipped: the servers are started by .ci/brokers");
    }
    let (runs, divisor) = if measuring { (5, 1) } else { (1, 50) };
    println!("| Broker | Messages a run | Client alone, per second | Deduplicated, per second | Ratio |");
    println!("|---|---|---|---|---|");
    compare::<RabbitMq>("RabbitMQ", 100_000 / divisor, runs).await;
    compare::<JetStream>("NATS JetStream", 200_000 / divisor, runs).await;
    compare::<Standalone>("Pulsar", 50_000 / divisor, runs).await;
    compare::<Moto>("SQS (moto)", 500 / divisor, runs).await;
}

async fn compare<S: Server>(name: &str, count: usize, runs: usize) {
    let server = S::connect().await;
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..runs {
        for (rates, deduplicate) in rates.iter_mut().zip([false, true]) {
            rates.push(count as f64 / drain(&server, count, deduplicate).await.as_secs_f64());
        }
    }
    let [alone, deduplicated] = rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[runs / 2]
    });
    println!("| {name} | {count} | {alone:.0} | {deduplicated:.0} | {:.0}% |", 100.0 * deduplicated / alone);
}

async fn drain(server: &impl Server, count: usize, deduplicate: bool) -> Duration {
    let mut messages: Vec<Sent> = Vec::with_capacity(count);
    for at in 0..count {
        let new = || Sent { key: Some(Uuid::now_v7().to_string()), payload: format!("{at:0100}") };
        messages.push(if at % 100 == 50 { messages[at / 200 * 100].clone() } else { new() });
    }
    let distinct = (0..count).filter(|at| at % 100 != 50).count();
    let queue = server.create(Duration::from_secs(600)).await;
    server.send(&queue, &messages).await;
    // A temporary folder may be in memory, where a sync costs nothing.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let store = Store::open(&dir).unwrap();

    let (start, mut handled, done) = (Instant::now(), 0, Notify::new());
    let (shutdown, all_handled) = (done.notified(), done.notified());
    let consume = async {
        if !deduplicate {
            server.consume_plainly(&queue, count, |payload| _ = black_box(payload)).await;
            return done.notify_waiters();
        }
        let consumer = Consumer::new(&store, KeyFrom::idempotency_header());
        let run = consumer.run(server.open(&queue, None).await.unwrap(), shutdown, async |message, _| {
            black_box(message.payload());
            handled += 1;
            if handled == distinct {
                done.notify_waiters();
            }
            Ok("")
        });
        run.await.unwrap();
    };
    let time = async {
        all_handled.await;
        while server.backlog(&queue).await > 0 {
            assert!(start.elapsed() < Duration::from_secs(600), "messages were left unacknowledged");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        start.elapsed()
    };
    let ((), elapsed) = tokio::join!(consume, time);
    server.delete(&queue).await;
    elapsed
}
