//! A scratch folder to run the command in.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use firstseen::{Key, ManualClock, Store, Verdict};
use serde_json::Value;

pub const UUID: &str = "017f22e2-79b0-7cc3-98c4-dc0c0c07398f";

pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file in the folder, with its bytes.
    pub fn contents(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = self.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap_or_default())).collect()
    }

    /// The command, with its arguments split at spaces and all three streams piped.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_firstseen"));
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a line in bash, with the command on its path.
    #[cfg(unix)]
    pub fn shell(&self, line: &str) -> Run {
        use std::{env, iter, path::Path};

        let binaries = Path::new(env!("CARGO_BIN_EXE_firstseen")).parent().unwrap().to_owned();
        let path = env::join_paths(iter::once(binaries).chain(env::split_paths(&env::var_os("PATH").unwrap())));
        let mut shell = Command::new("bash");
        shell.args(["-c", line]).env("PATH", path.unwrap()).current_dir(&self.0);
        finish(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap(), b"")
    }

    pub fn spawn(&self, arguments: &str) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.feed(arguments, "")
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Run {
        finish(self.spawn(arguments), input.as_ref())
    }

    pub fn keys_in(&self, store: &str) -> u64 {
        self.run(&format!("stats {store} --json")).json()["keys"].as_u64().unwrap()
    }

    /// Makes a store that has dropped [`UUID`], so that it is expired.
    pub fn store_with_expired_uuid(&self, name: &str) {
        let clock = ManualClock::starting_at(SystemTime::now() - Duration::from_secs(10 * 86_400));
        let store =
            Store::builder().clock(&clock).retention(Duration::from_secs(86_400)).open(self.path(name)).unwrap();
        assert_eq!(store.insert(key(UUID)).unwrap(), Verdict::New);
    }

    /// Opens a store, as a consumer does, in which the key `poison` is poisoned.
    pub fn consumer_with_poison(&self, name: &str) -> Store {
        let store = Store::builder().max_attempts(1).open(self.path(name)).unwrap();
        let _ = store.process(key("poison"), None, |_| Err::<&str, _>(std::io::Error::other("down").into())).unwrap();
        assert_eq!(store.insert(key("poison")).unwrap(), Verdict::InFlight);
        store
    }
}

/// Gives the child its input, if it still takes any, and waits for it.
pub fn finish(mut child: Child, input: &[u8]) -> Run {
    let stdin = child.stdin.take();
    let output = thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Run { code: output.status.code().unwrap(), stdout, stderr }
}

impl Run {
    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{}", self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) -> &Self {
        assert_eq!(self.code, code, "{self:?}");
        self.says(cause)
    }
}

pub fn key(id: &str) -> Key {
    Key::new(id).unwrap()
}

/// Lines of distinct UUIDv7s.
pub fn uuid_lines(count: u64) -> Vec<String> {
    (0..count).map(|it| format!("0198{:04x}-{:04x}-7000-8000-{it:012x}\n", it >> 26, (it >> 10) & 0xffff)).collect()
}
