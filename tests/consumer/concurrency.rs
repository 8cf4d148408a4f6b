//! Several handlers at once.

use std::collections::{BTreeMap, HashSet};
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use firstseen::adapters::{Backoff, Concurrent, Consumer, KeyFrom, Message};
use firstseen::{Failure, Key, Outcome, Status, Store, Work};
use tempfile::TempDir;
use tokio::sync::{Barrier, Notify};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

use crate::memory::{Letter, Memory, letter, setup};

const MILLISECOND: Duration = Duration::from_millis(1);

fn to_account(account: &str, key: &str) -> Letter {
    let mut letter = letter(key, key);
    letter.headers.push(("Account", account.into()));
    letter
}

fn by_account(concurrency: usize) -> (TempDir, Store, Consumer<Concurrent>) {
    let (dir, store, consumer) = setup();
    let consumer = consumer.backoff(Backoff::new(MILLISECOND, 5 * MILLISECOND));
    (dir, store, consumer.concurrency(concurrency).group_by(KeyFrom::header("Account")))
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(MILLISECOND).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.expect("the consumer hangs");
}

async fn settled(broker: &Memory, count: usize) {
    until(|| {
        let books = broker.books();
        books.acknowledged.len() >= count
    })
    .await;
}

fn add(work: &mut Work, name: &str, text: &str) -> Result<(), Failure> {
    let before = work.state().get(name)?.unwrap_or_default();
    Ok(work.state().put(name, [&before, text.as_bytes(), b" "].concat())?)
}

fn value(store: &Store, name: &str) -> String {
    String::from_utf8(store.state().get(name).unwrap().unwrap_or_else(|| panic!("no {name}")).value).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn just_so_many_handlers_run_at_once_and_a_run_can_be_spawned() {
    let (_dir, _store, consumer) = setup();
    let broker = Memory::new((0..200).map(|n| letter(&format!("key {n}"), "")));
    let shared = Arc::new((Barrier::new(20), AtomicUsize::new(0)));
    let run = async move {
        let run = consumer.concurrency(20);
        let run = run.run(broker.clone(), settled(&broker, 200), async move |_, _| {
            let (all_running, running) = &*shared;
            assert!(running.fetch_add(1, SeqCst) < 20);
            all_running.wait().await;
            running.fetch_sub(1, SeqCst);
            Ok("")
        });
        run.await.unwrap();
        broker.books().retried.len()
    };
    assert_eq!(tokio::spawn(run).await.unwrap(), 0);
}

#[tokio::test]
async fn a_hung_or_failing_message_holds_up_its_own_group_alone() {
    let (_dir, store, consumer) = by_account(2);
    let first = [("slow", "hangs"), ("down", "fails"), ("slow", "after hanging"), ("down", "after failing")];
    let others = (0..3000).map(|n| to_account(&format!("account {}", n % 7), &format!("key {n}")));
    let broker = Memory::new(first.map(|(account, key)| to_account(account, key)).into_iter().chain(others));
    let run = consumer.run(broker.clone(), settled(&broker, 3004), async |letter, work| {
        match &*letter.payload {
            "hangs" => settled(&broker, 3000).await,
            "fails" if broker.books().acknowledged.len() < 3000 => return Err(Failure::passing("it is down")),
            _ => {}
        }
        add(work, str::from_utf8(&letter.header("Account").unwrap())?, &letter.payload).map(|()| "")
    });
    run.await.unwrap();
    assert_eq!([value(&store, "slow"), value(&store, "down")], ["hangs after hanging ", "fails after failing "]);
    assert_eq!(broker.books().retried, []);
}

/// Repeats, failures, panics, poisoned messages and a value that all groups write.
#[tokio::test]
async fn any_mix_ends_as_one_clean_pass_would() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (_dir, store, consumer) = by_account([1, 3, 50][seed as usize % 3]);
        let consumer = consumer.batch_size(random.usize(1..80));
        let mut numbers = Vec::new();
        for n in 0..150 {
            numbers.push(n);
            if random.u8(..4) == 0 {
                numbers.push(n - random.u32(..=n.min(12)));
            }
        }
        let broker = Memory::new(numbers.iter().map(|n| to_account(&(n % 9).to_string(), &format!("{n} deposit"))));
        let (random, started) = (Mutex::new(random), Mutex::new(HashSet::new()));
        let roll = |sides| random.lock().unwrap().u32(..sides);
        let handler = async |letter: &Letter, work: &mut Work| {
            let n: u32 = letter.payload.split(' ').next().unwrap().parse()?;
            let is_first_run = started.lock().unwrap().insert(n);
            assert_eq!(work.in_doubt(), !is_first_run, "seed {seed}");
            add(work, &(n % 9).to_string(), &n.to_string())?;
            let total = if n.is_multiple_of(10) { work.state().get("total")?.unwrap_or_default() } else { Vec::new() };
            for _ in 0..roll(20) {
                yield_now().await;
            }
            match roll(12) {
                _ if n % 50 == 7 => return Err("it never works".into()),
                0 => return Err(Failure::passing("not now")),
                1 if work.attempt() == 1 => return Err("once".into()),
                _ if n.is_multiple_of(10) => work.state().put("total", [&total[..], b"+"].concat())?,
                _ => {}
            }
            Ok(work.send("receipts", n.to_string())?.to_string())
        };
        consumer.run(broker.clone(), settled(&broker, numbers.len()), handler).await.unwrap();

        let mut expected = BTreeMap::<_, String>::new();
        let good = || (0..150).filter(|n| n % 50 != 7);
        good().for_each(|n| *expected.entry((n % 9).to_string()).or_default() += &format!("{n} "));
        expected.iter().for_each(|(account, history)| assert_eq!(&value(&store, account), history, "seed {seed}"));
        assert_eq!(value(&store, "total").len(), 15, "seed {seed}");
        let books = broker.books();
        let mut receipts: Vec<u32> =
            books.published.iter().map(|it| str::from_utf8(&it.payload).unwrap().parse().unwrap()).collect();
        receipts.sort();
        assert!(receipts.into_iter().eq(good()), "seed {seed}");
        assert_eq!(books.dead.len(), numbers.iter().filter(|&n| n % 50 == 7).count(), "seed {seed}");
    }
}

#[tokio::test]
async fn a_repeat_that_arrives_while_its_original_waits_for_a_retry_blocks_nothing() {
    let (_dir, store, consumer) = by_account(4);
    let (broker, runs) =
        (Memory::new([to_account("alice", "first"), to_account("alice", "second")]), AtomicUsize::new(0));
    let inbox = broker.clone();
    let consumer =
        consumer.backoff(Backoff::new(100 * MILLISECOND, 100 * MILLISECOND)).on_outcome(move |_, outcome| {
            if matches!(outcome, Outcome::Failed(_)) {
                inbox.books().queue.push_back(to_account("alice", "first"));
            }
        });
    let run = consumer.run(broker.clone(), settled(&broker, 3), async |letter, work| match runs.fetch_add(1, SeqCst) {
        0 => Err("once".into()),
        _ => add(work, "alice", &letter.payload).map(|()| ""),
    });
    run.await.unwrap();
    assert_eq!(value(&store, "alice"), "first second ");
}

#[tokio::test]
async fn a_brokers_own_group_goes_back_to_it_behind_a_failure() {
    let (_dir, _store, consumer) = setup();
    let letters =
        [("a", "x"), ("b", "y"), ("c", "x")].map(|(key, group)| Letter { group: Some(group), ..letter(key, key) });
    let (broker, consumer) = (Memory::new(letters), consumer.concurrency(8));
    let run = consumer.run(broker.clone(), settled(&broker, 3), async |letter, work| {
        assert_eq!(work.in_doubt(), letter.payload == "a" && letter.deliveries == 2);
        if letter.payload == "a" && letter.deliveries == 1 { Err("once".into()) } else { Ok("") }
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, ["b", "a", "c"]);
    assert_eq!(broker.books().retried, [("a".to_owned(), Duration::from_secs(1)), ("c".to_owned(), Duration::ZERO)]);
}

#[tokio::test]
async fn a_brokers_ordering_key_keeps_its_order_through_a_retry() {
    let (_dir, _store, consumer) = by_account(8);
    let broker = Memory::new(["a", "b"].map(|key| Letter { id: Some("alice"), ..letter(key, key) }));
    let run = consumer.run(broker.clone(), settled(&broker, 2), async |letter, work| {
        if letter.payload == "a" && work.attempt() == 1 { Err("once".into()) } else { Ok("") }
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, ["a", "b"]);
    assert_eq!(broker.books().retried, []);
}

#[tokio::test]
async fn messages_pile_up_behind_a_hung_one_only_to_a_limit() {
    let (_dir, _store, consumer) = by_account(8);
    let large = |n| Letter { payload: "x".repeat(1 << 20), ..to_account("alice", &format!("key {n}")) };
    let (broker, consumer) = (Memory::new((0..100).map(large)), consumer.grace(Duration::ZERO));
    let stop = async {
        until(|| broker.books().queue.len() <= 36).await;
        sleep(200 * MILLISECOND).await;
        assert_eq!(broker.books().queue.len(), 36);
    };
    consumer.run(broker.clone(), stop, async |_, _| pending::<Result<&str, _>>().await).await.unwrap();
    assert_eq!(broker.books().queue.len(), 100);
}

#[tokio::test]
async fn a_shutdown_finishes_or_cancels_what_runs_and_leaves_no_doubt_on_the_rest() {
    let (_dir, store, consumer) = by_account(2);
    let broker = Memory::new(["hangs", "ends", "unstarted"].map(|key| to_account(key, key)));
    let (consumer, stop) = (consumer.grace(200 * MILLISECOND), Notify::new());
    let run = consumer.run(broker.clone(), stop.notified(), async |letter, _| {
        if letter.payload == "hangs" {
            pending::<()>().await;
        }
        stop.notify_one();
        sleep(10 * MILLISECOND).await;
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(broker.books().acknowledged, ["ends"]);
    assert!(broker.books().retried.iter().map(|(payload, _)| payload).eq(["hangs", "unstarted"]));
    let left = ["hangs", "unstarted"].map(|key| match store.inspect(Key::new(key).unwrap()).unwrap().status {
        Some(Status::Unfinished(it)) => (it.attempts, it.in_doubt),
        other => panic!("{other:?}"),
    });
    assert_eq!(left, [(0, true), (0, false)]);
}

#[tokio::test]
async fn running_handlers_may_finish_after_the_broker_has_failed() {
    let (_dir, store, consumer) = by_account(2);
    let broker = Memory::new(["quick", "slow"].map(|key| to_account(key, key)));
    broker.books().refuses_to_publish = true;
    let readiness = consumer.readiness();
    let run = consumer.run(broker.clone(), pending::<()>(), async |letter, work| {
        if letter.payload == "slow" {
            until(|| !readiness.is_ready()).await;
        }
        Ok(work.send("receipts", "")?.to_string())
    });
    assert_eq!(run.await.unwrap_err().to_string(), "cannot publish: refused");
    assert_eq!(store.outbox().read(9).unwrap().len(), 2);
}

#[tokio::test]
async fn a_users_own_loop_can_run_a_batch_concurrently() {
    let (_dir, store, _) = setup();
    const BATCH: [(&str, &str); 7] =
        [("a1", "a"), ("b1", "b"), ("a2", "a"), ("c1", "c"), ("c2", "c"), ("a1", "a"), ("b2", "b")];
    let requests = BATCH.map(|(key, group)| (Key::new(key).unwrap(), group));
    let (own_store, all_running) = (store.clone(), Barrier::new(3));
    let run = async move {
        let run = own_store.process_concurrently(requests, 3, async move |index, work| {
            let (key, group) = BATCH[index];
            if key.ends_with('1') {
                all_running.wait().await;
            }
            if key == "c1" { Err("no".into()) } else { add(work, group, key).map(|()| key) }
        });
        run.await
    };
    let outcomes = tokio::spawn(run).await.unwrap().unwrap();
    use Outcome::{Duplicate, Failed, InFlight, Processed};
    let [Processed(_), Processed(_), Processed(_), Failed(_), InFlight, Duplicate(first), Processed(_)] = &outcomes[..]
    else {
        panic!("{outcomes:?}");
    };
    assert_eq!(first.result(), b"a1");
    assert_eq!([value(&store, "a"), value(&store, "b")], ["a1 a2 ", "b1 b2 "]);
    let freed = store.process(requests[4].0, None, |work| Ok([work.in_doubt().into()])).unwrap();
    assert_eq!(freed.completion().unwrap().result(), [0]);
}
