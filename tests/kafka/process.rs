//! A consumer in a process of its own: this test binary, run again.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use crate::cluster::wait_for;
use crate::ledger::{self, Ledger, REFUNDS, Running, apply, id_of};

/// A deposit with this id kills the process that handles it.
pub const FATAL: &str = "fatal";
/// The first handler to get a deposit with this id waits until [`Process::open_gate`].
pub const GATED: &str = "gated";

/// A deposit whose id starts with this is set aside for as long as the file [`BUG`] is beside the disks.
pub const BUGGY: &str = "buggy";
pub const BUG: &str = "bug";

/// The file that stands for an outside system. It has a line for each run of a handler.
const CALLS: &str = "calls";

/// What a process consumes.
#[derive(Clone, Copy)]
pub enum Reads {
    Deposits,
    RefundsToo,
    Rerouted,
}

pub struct Process {
    child: Child,
    gate: PathBuf,
}

impl Process {
    /// Starts the calling test again, which must begin with [`Process::serve_if_child`].
    pub fn start(ledger: &Ledger, disk: &str, settings: &[(&str, &str)]) -> Self {
        Self::start_concurrent(ledger, disk, settings, 1)
    }

    pub fn start_concurrent(ledger: &Ledger, disk: &str, settings: &[(&str, &str)], concurrency: usize) -> Self {
        Self::start_reading(ledger, disk, settings, concurrency, Reads::Deposits)
    }

    pub fn start_reading(
        ledger: &Ledger,
        disk: &str,
        settings: &[(&str, &str)],
        concurrency: usize,
        reads: Reads,
    ) -> Self {
        let (test, gate) = (thread::current().name().unwrap().to_owned(), ledger.disk("gate"));
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", &test, "--include-ignored", "--nocapture"])
            .env("LEDGER", &ledger.name)
            .env("LEDGER_DISK", ledger.disk(disk))
            .env("LEDGER_GATE", &gate)
            .env("LEDGER_CONCURRENCY", concurrency.to_string())
            .env("LEDGER_READS", (reads as u8).to_string())
            .envs(settings.iter().map(|(name, value)| (format!("LEDGER_SET_{name}"), value)))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Self { child: child.unwrap(), gate }
    }

    /// In a child, consumes until standard input is closed, and exits.
    pub fn serve_if_child() {
        let Ok(name) = env::var("LEDGER") else { return };
        let [disk, gate] = ["LEDGER_DISK", "LEDGER_GATE"].map(|it| PathBuf::from(env::var_os(it).unwrap()));
        let consumer = ledger::consumer(&name, &disk, |config| {
            config
                .extend(env::vars().filter_map(|(name, it)| Some((name.strip_prefix("LEDGER_SET_")?.to_owned(), it))));
        });
        let concurrency = env::var("LEDGER_CONCURRENCY").map_or(1, |it| it.parse().unwrap());
        let calls = fs::File::options().create(true).append(true).open(gate.with_file_name(CALLS)).unwrap();
        let consumer = consumer.batch_size(200).max_attempts(3).concurrency(concurrency);
        let consumer = match env::var("LEDGER_READS").map(|it| it.parse::<u8>().unwrap()) {
            Ok(reads) if reads == Reads::RefundsToo as u8 => consumer.add_topic(format!("{name}{REFUNDS}")),
            Ok(reads) if reads == Reads::Rerouted as u8 => consumer.reroute(),
            _ => consumer,
        };
        let running = Running::start_async(consumer, async move |message, work| {
            (&calls).write_all(format!("{} {}\n", id_of(message), work.in_doubt()).as_bytes()).unwrap();
            match &*id_of(message) {
                FATAL => signal("KILL", std::process::id()),
                id if id.starts_with(BUGGY) && gate.with_file_name(BUG).exists() => {
                    return Err(firstseen::Failure::dead_letter("a bug"));
                }
                GATED if fs::create_dir(&gate).is_ok() => {
                    wait_for("the gate", || gate.join("open").exists().then_some(()))
                }
                _ if concurrency > 1 => tokio::time::sleep(Duration::from_millis(fastrand::u64(1..20))).await,
                // Kills should find the handler at work as often as the commit.
                _ => thread::sleep(Duration::from_micros(100)),
            }
            apply(message, work)
        });
        let input = thread::spawn(|| io::read_to_string(io::stdin()));
        while !input.is_finished() && !running.has_ended() {
            thread::sleep(Duration::from_millis(20));
        }
        running.stop().unwrap();
        std::process::exit(0);
    }

    /// The id of each message that a handler has started on, in any process, and whether it was in doubt.
    pub fn calls(ledger: &Ledger) -> Vec<(String, bool)> {
        let text = fs::read_to_string(ledger.disk(CALLS)).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(id, doubt)| (id.to_owned(), doubt == "true"))
            .collect()
    }

    pub fn await_gate(&self) {
        wait_for("the handler to reach the gate", || self.gate.exists().then_some(()));
    }

    pub fn open_gate(&self) {
        fs::write(self.gate.join("open"), "").unwrap();
    }

    pub fn signal(&self, name: &str) {
        signal(name, self.child.id());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(mut self) {
        assert!(!self.has_ended(), "the consumer ended by itself");
    }

    pub fn stop(mut self) {
        drop(self.child.stdin.take());
        assert!(wait_for("the consumer to stop", || self.child.try_wait().unwrap()).success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}
