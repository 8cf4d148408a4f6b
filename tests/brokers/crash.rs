//! A consumer process that is killed mid-stream, again and again, with and without concurrency.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use firstseen::adapters::{Broker, Consumer, KEY_HEADER, KeyFrom, Message};
use firstseen::{Failure, Store, Work};

use crate::harness::{NEVER, header, sent, up_to};
use crate::servers::Server;

const KILLS: usize = 8;
const ACCOUNTS: usize = 7;

/// Set in the child process: its queue, its outbox's queue and its store.
const CHILD: &str = "FIRSTSEEN_CRASH_CHILD";
const CHILD_CONCURRENCY: &str = "FIRSTSEEN_CRASH_CONCURRENCY";

/// Adds to a balance, which shows a deposit that was lost or applied twice, and sends a receipt.
fn deposit(message: &impl Message, work: &mut Work, receipts: &str) -> Result<&'static str, Failure> {
    let amount: usize = str::from_utf8(message.payload())?.parse()?;
    let account = format!("account {}", amount % ACCOUNTS);
    let balance = work.state().get(&account)?.map_or(0, |bytes| number(&bytes));
    work.state().put(&account, (balance + amount).to_string())?;
    work.send(receipts, message.payload())?;
    Ok("")
}

fn number(text: &[u8]) -> usize {
    str::from_utf8(text).unwrap().parse().unwrap()
}

async fn consume<S: Server>(
    server: &S,
    [queue, receipts, dir]: [&str; 3],
    concurrency: usize,
    shutdown: impl Future,
    on_run: impl Fn(),
) {
    let store = Store::open(dir).unwrap();
    // Small batches, so that kills land in every step of the loop.
    let consumer = Consumer::new(&store, KeyFrom::idempotency_header()).batch_size(25).concurrency(concurrency);
    let run = consumer.run(server.open(queue, None).await.unwrap(), shutdown, async |message, work| {
        on_run();
        if concurrency > 1 {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..4))).await;
        }
        deposit(message, work, receipts)
    });
    run.await.unwrap();
}

/// Runs this test again in a process that is killed `delay` after its handler has run `runs` times.
fn run_and_kill(test: &str, names: [&str; 3], concurrency: usize, runs: usize, delay: Duration) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture"]).env(CHILD, names.join("\n"));
    command.env(CHILD_CONCURRENCY, concurrency.to_string());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let seen = lines.by_ref().filter(|line| line.as_ref().unwrap().ends_with("ran")).take(runs).count();
    std::thread::sleep(delay);
    child.kill().unwrap();
    assert_eq!((seen, child.wait().unwrap().code()), (runs, None), "the consumer ended by itself");
}

fn balances(dir: &Path) -> BTreeMap<String, usize> {
    let state = Store::open(dir).unwrap().state();
    state.list("account").map(Result::unwrap).map(|(name, balance)| (name, number(&balance.value))).collect()
}

pub async fn every_effect_is_applied_once<S: Server>(module: &str, count: usize) {
    let server = S::connect().await;
    if let Ok(names) = std::env::var(CHILD) {
        let names = names.lines().collect::<Vec<_>>().try_into().unwrap();
        let concurrency = std::env::var(CHILD_CONCURRENCY).unwrap().parse().unwrap();
        return consume(&server, names, concurrency, std::future::pending::<()>(), || println!("ran")).await;
    }
    let test = format!("{}::every_effect_is_applied_once_across_kills", module.split_once("::").unwrap().1);
    let (queue, receipts) = (server.create(Duration::from_secs(2)).await, server.create(NEVER).await);
    let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9));
    let names = [&queue, &receipts, dir.path().to_str().unwrap()];

    // Each kill has a share of new deposits to land in, mixed with repeats of any so far.
    let (share, mut mid_stream) = (count / KILLS, 0);
    for (first, concurrency) in (1..=share * KILLS).step_by(share).zip([1, 16].into_iter().cycle()) {
        let mut amounts: Vec<_> = (first..first + share).collect();
        amounts.extend((0..share / 3).map(|_| random.usize(1..first + share)));
        random.shuffle(&mut amounts);
        let messages: Vec<_> = amounts.iter().map(|n| sent(&format!("deposit {n}"), &n.to_string())).collect();
        server.send(&queue, &messages).await;
        run_and_kill(&test, names, concurrency, random.usize(1..share), Duration::from_micros(random.u64(..3000)));
        mid_stream += usize::from(server.backlog(&queue).await > 0);
    }
    assert!(mid_stream >= KILLS / 2, "only {mid_stream} kills were mid-stream");
    while server.backlog(&queue).await > 0 {
        consume(&server, names, 16, tokio::time::sleep(Duration::from_secs(3)), || ()).await;
    }

    let mut expected = BTreeMap::new();
    (1..=share * KILLS).for_each(|n| *expected.entry(format!("account {}", n % ACCOUNTS)).or_default() += n);
    assert_eq!(balances(dir.path()), expected);

    // A receipt may be sent twice, but then with the same id.
    assert_eq!(Store::open(&dir).unwrap().outbox().read(1).unwrap(), []);
    let (mut left, mut distinct) = (server.backlog(&receipts).await, BTreeSet::new());
    let mut broker = server.open(&receipts, None).await.unwrap();
    while left > 0 {
        let batch = broker.receive(up_to(1000)).await.unwrap();
        distinct.extend(batch.iter().map(|receipt| (number(receipt.payload()), header(receipt, KEY_HEADER))));
        left -= batch.len();
        broker.acknowledge(batch).await.unwrap();
    }
    assert!(distinct.iter().map(|(amount, _)| *amount).eq(1..=share * KILLS));
}
