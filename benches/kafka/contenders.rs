//! The consumers that are timed. Each has a thread for each partition, and compresses with LZ4.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use firstseen::Outcome;
use firstseen::adapters::kafka::KafkaConsumer;
use firstseen::adapters::{KeyFrom, Message as _};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::sync::oneshot;

use crate::cluster::{self, PATIENCE, Topic, Watcher, wait_for};

const BATCH: usize = 1 << 16;

#[derive(Clone)]
pub struct Job {
    pub group: String,
    pub partitions: i32,
    /// Where to forward each message, if anywhere.
    pub output: Option<String>,
    input: String,
}

impl Job {
    pub fn new(input: &Topic, forwards: bool) -> Self {
        let (group, partitions) = (uuid::Uuid::new_v4().to_string(), input.partitions);
        let output = forwards.then(|| Topic::create(&format!("{group}-output"), partitions, &[]).name);
        Self { group, partitions, output, input: input.name.clone() }
    }

    fn config(&self) -> ClientConfig {
        let mut config = cluster::config();
        config.set("group.id", &self.group);
        config
    }

    fn offset(&self, partition: i32, offset: i64) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.input, partition, Offset::Offset(offset)).unwrap();
        list
    }
}

/// Stops its contender when it is dropped.
pub struct Running(Option<Box<dyn FnOnce()>>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

pub fn firstseen(job: &Job) -> Running {
    start_firstseen(job, |consumer| consumer)
}

fn start_firstseen(job: &Job, adjust: impl FnOnce(KafkaConsumer) -> KafkaConsumer) -> Running {
    let (dir, output, (stop, stopped)) = (tempfile::tempdir().unwrap(), job.output.clone(), oneshot::channel::<()>());
    let consumer = KafkaConsumer::new(&job.config(), &job.input, dir.path(), KeyFrom::idempotency_header());
    let consumer = adjust(consumer.changelog_prefix(&job.group));
    let thread = thread::spawn(move || {
        let run = consumer.run(stopped, async move |message, work| {
            if let Some(output) = &output {
                work.send(output, message.payload())?;
            }
            Ok([])
        });
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run).unwrap();
    });
    Running(Some(Box::new(move || {
        drop(stop);
        thread.join().unwrap();
        drop(dir);
    })))
}

/// The time from starting on an empty disk until every partition has answered a repeat.
pub fn restore(job: &Job, input: &Topic) -> Duration {
    let reader: BaseConsumer = job.config().create().unwrap();
    for partition in 0..job.partitions {
        let (_, end) = reader.fetch_watermarks(&job.input, partition, PATIENCE).unwrap();
        reader.commit(&job.offset(partition, end - 1), CommitMode::Sync).unwrap();
    }
    let (watcher, start) = (Watcher::new(&job.group), Instant::now());
    let (_, end) = watcher.extent(input);
    let expect_repeats =
        |it: KafkaConsumer| it.on_outcome(|_, outcome| assert!(matches!(outcome, Outcome::Duplicate(_))));
    let _running = start_firstseen(job, expect_repeats);
    wait_for("the restore", || (watcher.committed(input) == end).then(|| start.elapsed()))
}

/// rdkafka with the settings that the adapter gives it, and no store.
pub fn plain(job: &Job) -> Running {
    let stop = Arc::new(AtomicBool::new(false));
    let start = |partition| {
        let (job, stop) = (job.clone(), stop.clone());
        thread::spawn(move || plain_partition(&job, partition, &stop))
    };
    let threads: Vec<_> = (0..job.partitions).map(start).collect();
    Running(Some(Box::new(move || {
        stop.store(true, Ordering::Relaxed);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    })))
}

fn plain_partition(job: &Job, partition: i32, stop: &AtomicBool) {
    let mut config = job.config();
    config.set("enable.auto.commit", "false").set("fetch.queue.backoff.ms", "10");
    config.set("compression.type", "lz4").set("partitioner", "murmur2_random");
    // The adapter's larger fetches help it to read, but not to forward.
    if job.output.is_none() {
        config.set("max.partition.fetch.bytes", "4194304");
    }
    let consumer: BaseConsumer = config.create().unwrap();
    consumer.assign(&job.offset(partition, 0)).unwrap();
    let forward = job.output.as_ref().map(|output| {
        let producer: BaseProducer = config.set("transactional.id", format!("{output}-{partition}")).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        (producer, output)
    });

    while !stop.load(Ordering::Relaxed) {
        let Some(first) = consumer.poll(Duration::from_millis(50)) else { continue };
        let batch = [first].into_iter().chain(std::iter::from_fn(|| consumer.poll(Duration::ZERO)));
        let batch = batch.take(BATCH).map(Result::unwrap);
        let Some((producer, output)) = &forward else {
            consumer.commit(&job.offset(partition, batch.last().unwrap().offset() + 1), CommitMode::Async).unwrap();
            continue;
        };

        producer.begin_transaction().unwrap();
        let mut next = 0;
        for message in batch {
            let record = BaseRecord::to(output).key(message.key().unwrap()).payload(message.payload().unwrap());
            producer.send(record.headers(message.headers().unwrap().detach())).unwrap();
            next = message.offset() + 1;
        }
        let member = consumer.group_metadata().unwrap();
        producer.send_offsets_to_transaction(&job.offset(partition, next), &member, PATIENCE).unwrap();
        // Like the adapter, it avoids the 100 ms steps of rdkafka's own flush.
        while producer.flush(Duration::from_millis(1)).is_err() {}
        producer.commit_transaction(PATIENCE).unwrap();
    }
}

pub fn streams(job: &Job) -> Running {
    let (dir, config) = (tempfile::tempdir().unwrap(), job.config());
    let mut child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/run-java"))
        .arg("kafka-streams/Deduplicator.java")
        .arg(dir.path())
        .args([config.get("bootstrap.servers").unwrap(), &job.group, &job.input, job.output.as_ref().unwrap()])
        .arg(dir.path())
        .arg(job.partitions.to_string())
        .spawn()
        .unwrap();
    Running(Some(Box::new(move || {
        child.kill().and_then(|()| child.wait()).unwrap();
        drop(dir);
    })))
}
