//! Alone in its process, since it counts the process's threads.
#![cfg(target_os = "linux")]

use std::fs;
use std::time::Duration;

use firstseen::{Key, Store};

/// How often each of the store's threads has gone to sleep.
fn sleeps() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
    let ours = statuses.filter(|status| status.starts_with("Name:\tfirstseen-"));
    ours.map(|status| {
        status.lines().filter(|line| line.contains("ctxt_switches") || line.starts_with("State")).collect()
    })
    .collect()
}

#[tokio::test]
async fn an_idle_store_sleeps_and_a_dropped_one_leaves_no_threads() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let _ = store.insert_async(Key::new("a").unwrap()).await.unwrap();
    let undisturbed_for_a_while = || {
        let before = sleeps();
        std::thread::sleep(Duration::from_millis(500));
        before.len() == 3 && before.iter().all(|it| it.contains("sleeping")) && before == sleeps()
    };
    assert!((0..10).any(|_| undisturbed_for_a_while()));

    drop(store);
    // A joined thread can stay listed for a moment.
    assert!((0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(5));
        sleeps().is_empty()
    }));
}
