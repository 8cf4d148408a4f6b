//! The Kafka consumer beside the same client without deduplication and beside Kafka Streams, and
//! the rate at which it restores. `docs/kafka.md` has the command and the method.
//!
//! `MESSAGES`, `PARTITIONS` and `RUNS` set the size. Under `cargo test` it is tiny. Words after `--`,
//! such as `Forward firstseen`, choose the rows that have them all.

#[path = "../../tests/kafka/cluster.rs"]
mod cluster;
mod contenders;

use std::time::Instant;

use cluster::{Topic, Watcher, admin, wait_for};
use contenders::{Job, Running};
use uuid::Uuid;

type Row = (&'static str, fn(&Bench) -> f64);

const ROWS: [Row; 6] = [
    ("Consume | rdkafka, no deduplication", |it| it.throughput(contenders::plain, None)),
    ("Consume | firstseen", |it| it.throughput(contenders::firstseen, None)),
    ("Forward | rdkafka transactions, no deduplication", |it| it.throughput(contenders::plain, Some(it.messages))),
    ("Forward | firstseen", |it| it.throughput(contenders::firstseen, Some(it.keys))),
    ("Forward | Kafka Streams deduplicator", |it| it.throughput(contenders::streams, Some(it.keys))),
    ("Restore keys | firstseen", Bench::restore),
];

fn main() {
    let is_measuring = std::env::args().any(|argument| argument == "--bench");
    let size = |name, full: usize, tiny| match std::env::var(name) {
        Ok(text) => text.parse().expect(name),
        Err(_) if is_measuring => full,
        Err(_) => tiny,
    };
    let (messages, partitions, runs) =
        (size("MESSAGES", 5_000_000, 2000), size("PARTITIONS", 2, 2), size("RUNS", 3, 1));
    let words: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |row: &&Row| words.iter().all(|word| row.0.contains(word));
    let mut rows: Vec<_> = ROWS.iter().filter(is_chosen).map(|row| (row, Vec::new())).collect();

    let bench = Bench::load(messages, partitions as i32);
    for _ in 0..runs {
        rows.iter_mut().for_each(|((_, measure), rates)| rates.push(measure(&bench)));
    }

    println!("{messages} messages, {} keys, {partitions} partitions; thousands a second over {runs} runs", bench.keys);
    println!("| Job | Consumer | Median | Range |\n|---|---|--:|--:|");
    for ((name, _), mut rates) in rows {
        rates.sort_by(f64::total_cmp);
        let [least, median, most] = [0, runs / 2, runs - 1].map(|at| rates[at] / 1000.0);
        println!("| {name} | {median:.0} | {least:.0} to {most:.0} |");
    }
}

struct Bench {
    input: Topic,
    messages: usize,
    keys: usize,
}

impl Bench {
    /// Messages of 100 bytes with UUIDv7 keys. One in a hundred repeats any earlier one.
    fn load(messages: usize, partitions: i32) -> Self {
        let input = Topic::create(&Uuid::new_v4().to_string(), partitions, &[]);
        let (mut random, mut ids) = (fastrand::Rng::with_seed(1), Vec::new());
        input.send((0..messages).map(|at| {
            if at % 100 == 99 {
                return message(ids[random.usize(..ids.len())]);
            }
            message(*ids.push_mut(Uuid::now_v7()))
        }));
        Self { input, messages, keys: ids.len() }
    }

    /// Runs a contender, and checks that it forwarded as many messages as it should.
    fn throughput(&self, start: fn(&Job) -> Running, forwards: Option<usize>) -> f64 {
        let job = Job::new(&self.input, forwards.is_some());
        let rate = self.time(&job, start(&job));
        if let Some(name) = job.output.clone() {
            let mut forwarded = 0;
            Topic { name, partitions: job.partitions }.read(|_| forwarded += 1);
            assert_eq!(Some(forwarded), forwards);
        }
        delete_topics(&job);
        rate
    }

    fn restore(&self) -> f64 {
        let job = Job::new(&self.input, false);
        self.time(&job, contenders::firstseen(&job));
        let restore = self.keys as f64 / contenders::restore(&job, &self.input).as_secs_f64();
        delete_topics(&job);
        restore
    }

    /// The rate of the group's committed offsets, from the last commit within the first tenth of
    /// the input to the first within the last tenth. That leaves out start-up and a last wait.
    fn time(&self, job: &Job, running: Running) -> f64 {
        let (watcher, mut commits) = (Watcher::new(&job.group), vec![(Instant::now(), 0)]);
        while let Some(&(_, done)) = commits.last().filter(|last| last.1 < self.messages) {
            let further = || Some(watcher.committed(&self.input) as usize).filter(|&now| now > done);
            let done = wait_for("a commit", further);
            commits.push((Instant::now(), done));
        }
        drop(running);
        let from = commits.iter().rfind(|commit| commit.1 <= self.messages / 10).unwrap();
        let to = commits.iter().find(|commit| commit.1 >= self.messages / 10 * 9).unwrap();
        (to.1 - from.1) as f64 / (to.0 - from.0).as_secs_f64()
    }
}

fn message(id: Uuid) -> (String, Option<String>, Vec<u8>) {
    let account = format!("account-{}", id.as_u128() % 10_007);
    let payload = format!("{:<100}", format!(r#"{{"id":"{id}","to":"{account}","amount":{}}}"#, id.as_u128() % 997));
    (account, Some(id.to_string()), payload.into_bytes())
}

fn delete_topics(job: &Job) {
    let names = ["output", "keys", "state", "dead-letters", "seen-changelog"].map(|it| format!("{}-{it}", job.group));
    admin(async |admin, options| admin.delete_topics(&names.each_ref().map(String::as_str), options).await);
}
