//! The application under test: it adds each deposit to a balance, and sends a receipt.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use firstseen::adapters::kafka::{KafkaConsumer, KafkaMessage};
use firstseen::adapters::{Backoff, ConsumerError, KeyFrom, Message, REASON_HEADER};
use firstseen::{Failure, Work};
use rdkafka::admin::TopicReplication;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message as _, Offset};
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::cluster::{self, Topic, Watcher, wait_for};

/// What the name of a ledger's second topic ends with.
pub const REFUNDS: &str = "-refunds";

#[derive(Clone, Debug, PartialEq)]
pub struct Deposit {
    pub id: String,
    pub account: String,
    pub amount: i64,
}

pub fn deposit(id: impl ToString, account: &str, amount: i64) -> Deposit {
    Deposit { id: id.to_string(), account: account.to_owned(), amount }
}

/// Deposits to 50 accounts. Every fifth is followed by a repeat of any earlier one.
pub fn deposits_with_repeats(count: usize) -> Vec<Deposit> {
    let (mut random, mut deposits) = (fastrand::Rng::with_seed(6), Vec::new());
    for at in 0..count {
        deposits.push(deposit(Uuid::now_v7(), &format!("account-{}", random.u8(..50)), random.i64(1..1000)));
        if at % 5 == 0 {
            deposits.push(deposits[random.usize(..deposits.len())].clone());
        }
    }
    deposits
}

#[derive(Debug, PartialEq)]
pub struct Receipt {
    pub id: String,
    pub account: String,
    pub balance: i64,
    pub in_doubt: bool,
    pub token: u64,
}

/// The handler. A balance that falls to zero is deleted.
pub fn apply(message: &KafkaMessage, work: &mut Work) -> Result<&'static str, Failure> {
    let account = str::from_utf8(message.id().ok_or("no account")?)?;
    let amount: i64 = str::from_utf8(message.payload())?.parse()?;
    let before = work.state().get(account)?.map_or(0, |bytes| i64::from_le_bytes(bytes.try_into().unwrap()));
    match before + amount {
        0 => work.state().delete(account)?,
        balance => work.state().put(account, balance.to_le_bytes())?,
    }
    let receipt = format!("{} {} {} {}", id_of(message), before + amount, work.in_doubt(), work.token());
    work.send(&format!("{}-receipts", message.topic().trim_end_matches(REFUNDS)), receipt)?;
    Ok("deposited")
}

pub fn id_of(message: &KafkaMessage) -> String {
    String::from_utf8(message.header("Idempotency-Key").unwrap().into_owned()).unwrap()
}

/// A member of the group `name` that reads the topic `name`.
pub fn consumer(name: &str, dir: &Path, settings: impl FnOnce(&mut ClientConfig)) -> KafkaConsumer {
    let mut config = cluster::config();
    settings(config.set("group.id", name));
    if config.get("group.protocol").is_none() {
        config.set("session.timeout.ms", "3000").set("heartbeat.interval.ms", "200");
    }
    let soon = Backoff::new(Duration::from_millis(10), Duration::from_millis(50));
    KafkaConsumer::new(&config, name, dir, KeyFrom::idempotency_header()).changelog_prefix(name).backoff(soon)
}

#[track_caller]
pub fn assert_says(error: &str, words: &str) {
    assert!(error.contains(words), "{error}");
}

/// One test's topics and group.
pub struct Ledger {
    pub name: String,
    pub deposits: Topic,
    pub watcher: Watcher,
    receipts: Topic,
    disks: tempfile::TempDir,
}

impl Ledger {
    pub fn new(partitions: i32) -> Self {
        Self::with_topics(&Uuid::new_v4().simple().to_string(), partitions, 1, &[])
    }

    pub fn with_topics(name: &str, partitions: i32, replicas: i32, settings: &[(&str, &str)]) -> Self {
        let create = |name: &str, count| Topic::replicated(name, count, TopicReplication::Fixed(replicas), settings);
        let (deposits, receipts) = (create(name, partitions), create(&format!("{name}-receipts"), 1));
        let name = name.to_owned();
        Self { watcher: Watcher::new(&name), name, deposits, receipts, disks: tempfile::tempdir().unwrap() }
    }

    /// One of the topics that the consumer makes.
    pub fn topic(&self, suffix: &str) -> Topic {
        Topic { name: format!("{}-{suffix}", self.name), partitions: 1 }
    }

    pub fn disk(&self, name: &str) -> std::path::PathBuf {
        self.disks.path().join(name)
    }

    /// The folder of one partition's store.
    pub fn folder(&self, disk: &str, partition: i32) -> std::path::PathBuf {
        self.disk(disk).join(format!("{}-{partition}", self.name))
    }

    /// Moves the group's offsets as Kafka's own tool does.
    pub fn reset_offsets(&self, offset: i64) {
        self.reset_offsets_of(&self.deposits, offset);
    }

    pub fn reset_offsets_of(&self, topic: &Topic, offset: i64) {
        let operator: BaseConsumer = cluster::config().set("group.id", &self.name).create().unwrap();
        let offsets = topic.at(Offset::Offset(offset));
        wait_for("the group to be empty", || operator.commit(&offsets, CommitMode::Sync).ok());
    }

    pub fn consumer(&self, disk: &str) -> KafkaConsumer {
        consumer(&self.name, &self.disk(disk), |_| {})
    }

    pub fn send(&self, deposits: &[Deposit]) {
        self.send_with(&cluster::config(), deposits);
    }

    pub fn send_with(&self, config: &ClientConfig, deposits: &[Deposit]) {
        let record = |it: &Deposit| (it.account.clone(), Some(it.id.clone()), it.amount.to_string().into_bytes());
        self.deposits.send_with(config, deposits.iter().map(record));
    }

    /// The offsets that are not committed yet, as if the partitions were one.
    pub fn pending(&self) -> Range<i64> {
        self.watcher.committed(&self.deposits)..self.watcher.extent(&self.deposits).1
    }

    #[track_caller]
    pub fn await_drained(&self) {
        wait_for("the consumer to catch up", || self.pending().is_empty().then_some(()));
    }

    /// Whether the group has committed all of these topics.
    pub fn has_drained(&self, topics: &[&Topic]) -> bool {
        topics.iter().all(|topic| self.watcher.committed(topic) >= self.watcher.extent(topic).1)
    }

    /// Stops a consumer once it has handled all of these topics, or has failed.
    pub fn stop_after(&self, topics: &[&Topic], running: Running) -> Result<(), ConsumerError> {
        wait_for("the consumer to catch up", || (running.has_ended() || self.has_drained(topics)).then_some(()));
        running.stop()
    }

    /// Runs a consumer until it has handled all there is, or fails.
    pub fn drain(&self, consumer: KafkaConsumer) -> Result<(), ConsumerError> {
        self.drain_with(consumer, apply)
    }

    pub fn drain_with<R: AsRef<[u8]>>(
        &self,
        consumer: KafkaConsumer,
        handler: impl Fn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Result<(), ConsumerError> {
        self.stop_after(&[&self.deposits], Running::start(consumer, handler))
    }

    /// The error that a consumer stops with.
    #[track_caller]
    pub fn refusal(&self, consumer: KafkaConsumer) -> String {
        Running::start(consumer, apply).error()
    }

    /// Like [`Self::refusal`], with messages waiting. It fails at once if the consumer handles them all.
    #[track_caller]
    pub fn drain_error(&self, consumer: KafkaConsumer) -> String {
        self.drain(consumer).expect_err("the consumer went on").to_string()
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        let mut receipts = Vec::new();
        self.receipts.read(|record| {
            let fields: Vec<_> = str::from_utf8(record.payload().unwrap()).unwrap().split(' ').collect();
            receipts.push(Receipt {
                id: fields[0].to_owned(),
                account: str::from_utf8(record.key().unwrap()).unwrap().to_owned(),
                balance: fields[1].parse().unwrap(),
                in_doubt: fields[2].parse().unwrap(),
                token: fields[3].parse().unwrap(),
            });
        });
        receipts
    }

    /// Checks that the receipts are those of one clean pass: each once, in order, with its balance.
    #[track_caller]
    pub fn assert_applied_once(&self, deposits: &[Deposit]) {
        let (mut expected, mut found) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut seen = HashSet::new();
        for deposit in deposits.iter().filter(|deposit| seen.insert(&deposit.id)) {
            let history: &mut Vec<(String, i64)> = expected.entry(deposit.account.clone()).or_default();
            history.push((deposit.id.clone(), history.last().map_or(0, |last| last.1) + deposit.amount));
        }
        for receipt in self.receipts() {
            found.entry(receipt.account).or_default().push((receipt.id, receipt.balance));
        }
        assert!(found.keys().eq(expected.keys()), "{:?}", found.keys());
        found.values().zip(expected.values()).for_each(|(found, expected)| assert_eq!(found, expected));
    }

    /// The first word of each dead letter's reason, and its payload.
    pub fn dead_letters(&self) -> Vec<String> {
        let mut letters = Vec::new();
        self.topic("dead-letters").read(|record| {
            let headers = record.headers().unwrap();
            let [reason, origin] = [2, 1].map(|back| headers.get_as::<str>(headers.count() - back).unwrap());
            assert_eq!(reason.key, REASON_HEADER);
            assert!(origin.value.unwrap().starts_with(&format!("{}/", self.name)));
            let kind = reason.value.unwrap().split(':').next().unwrap();
            letters.push(format!("{kind} {}", record.payload().unwrap().escape_ascii()));
        });
        letters
    }
}

/// A consumer in this process.
pub struct Running(JoinHandle<Result<(), ConsumerError>>, Option<oneshot::Sender<()>>);

impl Running {
    pub fn start<R: AsRef<[u8]>>(
        consumer: KafkaConsumer,
        handler: impl Fn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self::start_async(consumer, async move |message, work| {
            tokio::task::yield_now().await;
            handler(message, work)
        })
    }

    pub fn start_async<R: AsRef<[u8]>>(
        consumer: KafkaConsumer,
        handler: impl AsyncFn(&KafkaMessage, &mut Work) -> Result<R, Failure> + Send + Sync + 'static,
    ) -> Self {
        let (stop, stopped) = oneshot::channel();
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            runtime.block_on(consumer.run(stopped, handler))
        };
        Self(thread::spawn(run), Some(stop))
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    pub fn request_stop(&mut self) {
        self.1 = None;
    }

    #[track_caller]
    pub fn stop(mut self) -> Result<(), ConsumerError> {
        self.request_stop();
        wait_for("the consumer to stop", || self.has_ended().then_some(()));
        self.0.join().unwrap()
    }

    #[track_caller]
    pub fn error(self) -> String {
        wait_for("the consumer to fail", || self.has_ended().then_some(()));
        self.stop().unwrap_err().to_string()
    }
}
