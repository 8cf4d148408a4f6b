//! Kills the ledger example again and again, and compares where it ends with one clean pass.
//!
//! The ledger runs in a copy of this program, and reports on a pipe, where a short line arrives
//! whole or not at all.

#![cfg(unix)]

#[path = "../examples/ledger/broker.rs"]
mod broker;
#[path = "../examples/ledger/ledger.rs"]
mod ledger;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use firstseen::{Key, Store};

const CHILD_STORE: &str = "FIRSTSEEN_LEDGER_STORE";
const SIGKILL: i32 = 9;

#[test]
fn a_short_stream_survives_kills() -> ledger::Result<()> {
    // The least memory that a store takes, so that kills also land in seals and merges.
    check(Size { transfers: 20_000, kills: 10, memory_budget: 1 << 20 })
}

#[test]
#[ignore = "slow: run it with --release"]
fn a_million_transfers_survive_a_hundred_kills() -> ledger::Result<()> {
    check(Size { transfers: 1_000_000, kills: 100, memory_budget: 16 << 20 })
}

struct Size {
    transfers: u64,
    kills: usize,
    memory_budget: u64,
}

fn check(size: Size) -> ledger::Result<()> {
    if let Some(dir) = env::var_os(CHILD_STORE) {
        return be_the_ledger(dir.as_ref(), &size);
    }
    let (clean_dir, killed_dir) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let (mut clean, mut killed) = (Observer::default(), Observer::default());
    clean.run(clean_dir.path(), Kill::Never)?;

    let mut random = fastrand::Rng::with_seed(size.transfers);
    // The last tenth is left as room for the ledger to run on while a signal is on its way.
    let mut offsets: Vec<_> = (0..size.kills).map(|_| random.u64(..size.transfers / 10 * 9)).collect();
    offsets.sort_unstable();
    let (mut mid_run, mut restarting) = (0, 0);
    for offset in offsets {
        let died = killed.run(killed_dir.path(), Kill::Past(offset, Duration::from_micros(random.u64(..5000))))?;
        mid_run += usize::from(died && killed.offset + broker::POLL_TRANSFERS < size.transfers);
        if random.bool() {
            let delay = killed.time_to_first_poll.mul_f64(random.f64());
            restarting += usize::from(killed.run(killed_dir.path(), Kill::After(delay))?);
        }
    }
    killed.run(killed_dir.path(), Kill::Never)?;
    println!("{mid_run} of {} kills landed mid-run, and {restarting} more during restarts", size.kills);
    println!("{} receipts, and {} sent again", killed.receipts.len(), killed.resent);

    let (balances, receipts) = ledger::expected(size.transfers);
    for (dir, observer) in [(&clean_dir, &clean), (&killed_dir, &killed)] {
        let store = Store::open(dir)?;
        assert_eq!(ledger::balances(&store)?, balances);
        assert_eq!(observer.receipts.len(), receipts);
        assert_eq!(store.stats().keys, size.transfers);
        assert_eq!(store.unfinished()?, []);
        assert_eq!(store.outbox().read(1)?, []);
    }
    assert_eq!(clean.receipts.keys().find(|id| !killed.receipts.contains_key(id)), None);
    assert_eq!(clean.resent, 0);
    assert_eq!(mid_run, size.kills);
    Ok(())
}

fn be_the_ledger(dir: &Path, size: &Size) -> ledger::Result<()> {
    // The test runner may have left a line open.
    let report = |line: String| io::stdout().write_all(format!("\n{line}\n").as_bytes());
    let store = Store::builder().memory_budget(size.memory_budget).open(dir)?;
    ledger::run(
        &store,
        size.transfers,
        |offset| report(format!("acknowledged {offset}")).unwrap(),
        move |receipt| report(format!("sent {} {}", receipt.id, receipt.sequence)),
    )
}

#[derive(Clone, Copy)]
enum Kill {
    Never,
    /// This long after the ledger acknowledges a poll at or past the offset.
    Past(u64, Duration),
    /// This long after it is started.
    After(Duration),
}

/// What one ledger has reported, over all its runs.
#[derive(Default)]
struct Observer {
    /// Each outbox id, with its sequence number.
    receipts: HashMap<Key, u64>,
    resent: usize,
    /// The highest that was acknowledged.
    offset: u64,
    time_to_first_poll: Duration,
}

impl Observer {
    /// Runs the ledger once, and says whether it died of the signal.
    fn run(&mut self, dir: &Path, kill: Kill) -> ledger::Result<bool> {
        let mut child = Command::new(env::current_exe()?)
            .args([thread::current().name().expect("a test's thread has its name"), "--exact", "--include-ignored"])
            .arg("--nocapture")
            .env(CHILD_STORE, dir)
            .stdout(Stdio::piped())
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let (started, mut first_poll) = (Instant::now(), None);
        let mut kill_after = |delay| {
            thread::sleep(delay);
            child.kill()
        };
        if let Kill::After(delay) = kill {
            kill_after(delay)?;
        }
        let mut armed = kill;
        for line in lines {
            match line?.split(' ').collect::<Vec<_>>()[..] {
                ["sent", id, sequence] => self.receive(Key::new(id)?, sequence.parse()?),
                ["acknowledged", offset] => {
                    self.offset = self.offset.max(offset.parse()?);
                    self.time_to_first_poll = *first_poll.get_or_insert_with(|| started.elapsed());
                    if let Kill::Past(offset, delay) = armed
                        && self.offset >= offset
                    {
                        kill_after(delay)?;
                        armed = Kill::Never;
                    }
                }
                _ => {}
            }
        }
        let status = child.wait()?;
        assert!(status.success() || status.signal() == Some(SIGKILL), "the ledger ended with {status}");
        Ok(!status.success())
    }

    fn receive(&mut self, id: Key, sequence: u64) {
        if let Some(earlier) = self.receipts.insert(id, sequence) {
            assert_eq!(earlier, sequence, "the receipt {id} was queued twice");
            self.resent += 1;
        }
    }
}
