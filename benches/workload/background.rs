//! Counting the work that a store leaves to its own threads.

use std::fs;
use std::time::Duration;

/// Returns once firstseen's background threads have nothing left to do. Closing a store may leave
/// that work for the next opening, where no benchmark would pay for it. Does nothing outside Linux.
pub fn wait_for_background_work() {
    // One thread can wake another between two readings, so one quiet look is not enough.
    let mut quiet_looks = 0;
    while quiet_looks < 2 {
        std::thread::sleep(Duration::from_micros(500));
        quiet_looks = if any_is_busy() { 0 } else { quiet_looks + 1 };
    }
}

fn any_is_busy() -> bool {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let mut stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
    // A line starts "42 (name) S", where S is asleep; waiting for the disk is D.
    stats.any(|stat| stat.contains("(firstseen-") && !stat.contains(") S "))
}
