//! Another process that writes rounds until it is killed: this test binary, run again.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use firstseen::{Durability, Store};

use crate::workload::{self, BOTH_MODES};

const DIR: &str = "FIRSTSEEN_TEST_DIR";
const MODE: &str = "FIRSTSEEN_TEST_MODE";
const ROUNDS_PER_SYNC: u64 = 7;

/// The command that runs one test of this binary in a process of its own.
pub fn rerun(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command
}

pub struct Writer {
    child: Child,
    progress: Arc<Progress>,
    listener: Option<JoinHandle<()>>,
}

/// Counts of rounds, as the writer has reported them.
#[derive(Default)]
pub struct Progress {
    pub acknowledged: AtomicU64,
    pub synced: AtomicU64,
}

impl Writer {
    pub fn start(dir: &Path, durability: Durability) -> Self {
        let mut command = rerun("writer::each_run_goes_on_where_the_last_ended");
        let mut child =
            command.env(DIR, dir).env(MODE, format!("{durability:?}")).stdout(Stdio::piped()).spawn().unwrap();
        let (lines, progress) = (BufReader::new(child.stdout.take().unwrap()).lines(), Arc::<Progress>::default());
        let heard = Arc::clone(&progress);
        let listener = thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                match line.split_once(' ') {
                    Some(("acknowledged", rounds)) => heard.acknowledged.store(rounds.parse().unwrap(), SeqCst),
                    Some(("synced", rounds)) => heard.synced.store(rounds.parse().unwrap(), SeqCst),
                    _ => {}
                }
            }
        });
        Self { child, progress, listener: Some(listener) }
    }

    pub fn acknowledged(&self) -> u64 {
        self.progress.acknowledged.load(SeqCst)
    }

    pub fn wait_for(&mut self, rounds: u64) {
        let started = Instant::now();
        while self.acknowledged() < rounds {
            assert!(self.child.try_wait().unwrap().is_none(), "the writer failed");
            assert!(started.elapsed() < Duration::from_secs(60), "the writer hangs");
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// `kill -9`.
    pub fn kill(mut self) -> Arc<Progress> {
        assert!(self.child.try_wait().unwrap().is_none(), "the writer failed");
        Arc::clone(&self.progress)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = self.listener.take().map(JoinHandle::join);
    }
}

fn write_rounds(store: &Store, count: usize, report: impl Fn(&str, u64)) {
    for round in (workload::rounds_in(store)..).take(count) {
        workload::write_round(store, round).unwrap();
        report("acknowledged", round + 1);
        if round % ROUNDS_PER_SYNC == 0 {
            store.sync().unwrap();
            report("synced", round + 1);
        }
    }
}

/// As a [`Writer`], this never ends.
#[test]
fn each_run_goes_on_where_the_last_ended() {
    if let Some(dir) = env::var_os(DIR) {
        let durability = BOTH_MODES.into_iter().find(|it| env::var(MODE) == Ok(format!("{it:?}"))).unwrap();
        let store = workload::options(durability).open(dir).unwrap();
        // The test harness may have left its line open.
        write_rounds(&store, usize::MAX, |what, rounds| println!("\n{what} {rounds}"));
    }
    let dir = tempfile::tempdir().unwrap();
    BOTH_MODES.into_iter().for_each(|it| write_rounds(&workload::options(it).open(&dir).unwrap(), 3, |_, _| ()));
    assert_eq!(workload::check(&Store::open(&dir).unwrap(), 6), 6);
}
