//! A consumer in a process of its own: this test binary, run again.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use crate::cluster::wait_for;
use crate::ledger::{self, Ledger, Running, apply, id_of};

/// A deposit with this id kills the process that handles it.
pub const FATAL: &str = "fatal";
/// The first handler to get a deposit with this id waits until [`Process::open_gate`].
pub const GATED: &str = "gated";

pub struct Process {
    child: Child,
    gate: PathBuf,
}

impl Process {
    /// Starts the calling test again, which must begin with [`Process::serve_if_child`].
    pub fn start(ledger: &Ledger, disk: &str, settings: &[(&str, &str)]) -> Self {
        let (test, gate) = (thread::current().name().unwrap().to_owned(), ledger.disk("gate"));
        let child = Command::new(env::current_exe().unwrap())
            .args(["--exact", &test, "--include-ignored", "--nocapture"])
            .env("LEDGER", &ledger.name)
            .env("LEDGER_DISK", ledger.disk(disk))
            .env("LEDGER_GATE", &gate)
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
        let running = Running::start(consumer.batch_size(200).max_attempts(3), move |message, work| {
            match &*id_of(message) {
                FATAL => signal("KILL", std::process::id()),
                GATED if fs::create_dir(&gate).is_ok() => {
                    wait_for("the gate", || gate.join("open").exists().then_some(()))
                }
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
