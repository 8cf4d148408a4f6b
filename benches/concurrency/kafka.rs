//! The contenders on a Kafka topic of two partitions.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use firstseen::Outcome;
use firstseen::adapters::kafka::KafkaConsumer;
use firstseen::adapters::{KeyFrom, Message as _};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::cluster::{self, Topic};
use crate::workload::{self, Case, Meter, Wait};

pub struct Bench(Topic);

impl Bench {
    pub fn load(messages: usize) -> Self {
        let input = Topic::create(&Uuid::new_v4().to_string(), 2, &[]);
        input.send(workload::messages(messages).map(|(account, id, payload)| (account, Some(id), payload.into())));
        Self(input)
    }

    /// A message counts once Kafka has committed it.
    pub fn firstseen(&self, case: Case) -> f64 {
        let (dir, meter) = (tempfile::tempdir().unwrap(), Arc::new(Meter::new(case)));
        let counter = Arc::clone(&meter);
        let consumer = KafkaConsumer::new(&new_group(), &self.0.name, dir.path(), KeyFrom::idempotency_header())
            .concurrency(case.concurrency)
            .on_outcome(move |_, outcome| {
                if matches!(outcome, Outcome::Processed(_)) {
                    counter.count();
                }
            });
        let run = consumer.run(meter.ended(), async move |it, _| case.handle(it.id().unwrap(), it.payload()).await);
        workload::runtime().block_on(run).unwrap();
        meter.rate().unwrap()
    }

    /// It keeps no order, and commits offsets without waiting for the handlers.
    pub fn plain(&self, case: Case) -> f64 {
        let consumer: BaseConsumer = new_group().set("fetch.queue.backoff.ms", "10").create().unwrap();
        consumer.assign(&self.0.at(Offset::Beginning)).unwrap();
        let slots = Arc::new(Semaphore::new(case.concurrency));
        let (runtime, meter) = (workload::runtime(), Arc::new(Meter::new(case)));
        loop {
            if let Some(rate) = meter.rate() {
                return rate;
            }
            let Some(record) = consumer.poll(Duration::from_millis(50)) else { continue };
            let (record, meter) = (record.unwrap().detach(), Arc::clone(&meter));
            let slot = runtime.block_on(Arc::clone(&slots).acquire_owned());
            runtime.spawn(async move {
                case.handle(record.key().unwrap(), record.payload().unwrap()).await.unwrap();
                meter.count();
                drop(slot);
            });
        }
    }

    pub fn parallel_consumer(&self, case: Case) -> f64 {
        let (scratch, config) = (tempfile::tempdir().unwrap(), new_group());
        let wait = if let Wait::Fixed(ms) = case.wait { ms as usize } else { 0 };
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/run-java"))
            .arg("parallel-consumer/Waiter.java")
            .arg(scratch.path())
            .args([config.get("bootstrap.servers").unwrap(), config.get("group.id").unwrap(), &self.0.name])
            .args([case.concurrency, case.messages, wait].map(|number| number.to_string()))
            .stderr(Stdio::inherit())
            .output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().parse().unwrap()
    }
}

fn new_group() -> ClientConfig {
    let mut config = cluster::config();
    config.set("group.id", Uuid::new_v4().to_string());
    config
}
