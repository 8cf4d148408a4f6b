//! A message that kills the process while others are running.

use std::process::{Command, exit};
use std::time::Duration;
use std::{env, thread};

use firstseen::{Key, Outcome, Store};

const CHILD: &str = "FIRSTSEEN_CRASHING_STORE";
const CRASHED: i32 = 42;

/// The fatal message comes among the others, and they take longer, so they are running whenever it is allowed to.
async fn run_batch(dir: &str, max_attempts: u32) -> Vec<Outcome> {
    let store = Store::builder().max_attempts(max_attempts).open(dir).unwrap();
    let requests = (0..9).map(|n| (Key::new(format!("order {n}")).unwrap(), n));
    let run = store.process_concurrently(requests, 9, async |index, _| {
        tokio::time::sleep(Duration::from_millis(if index == 4 { 1 } else { 30 })).await;
        if index == 4 { exit(CRASHED) } else { Ok("") }
    });
    run.await.unwrap()
}

#[tokio::test]
async fn only_the_message_that_kills_the_process_is_poisoned() {
    if let Ok(names) = env::var(CHILD) {
        let (max_attempts, dir) = names.split_once(' ').unwrap();
        run_batch(dir, max_attempts.parse().unwrap()).await;
        return;
    }
    for (max_attempts, expected_crashes) in [(1, 3), (2, 3), (5, 6)] {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().to_str().unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", thread::current().name().unwrap()]).env(CHILD, format!("{max_attempts} {dir}"));
        let crashes = (0..20).take_while(|_| child.output().unwrap().status.code() == Some(CRASHED)).count();
        assert_eq!(crashes, expected_crashes);
        for (index, outcome) in run_batch(dir, max_attempts).await.iter().enumerate() {
            let is_right =
                if index == 4 { matches!(outcome, Outcome::Poisoned(_)) } else { outcome.completion().is_some() };
            assert!(is_right, "message {index} of {max_attempts} attempts: {outcome:?}");
        }
    }
}
