//! Deleting the stores of partitions that have moved away, once they are too old to catch up from.

use std::fs;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;

use super::local;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::setup::Setup;
use crate::disk::Folder;
use crate::engine::manifest::layout::LOCK;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Sweeper {
    /// The partitions that this process is working on. Their stores are unlocked at times during a takeover.
    spared: Mutex<Vec<i32>>,
}

impl Sweeper {
    /// Leaves a partition's folder alone while `work` runs.
    pub fn spare<T>(&self, partition: i32, work: impl FnOnce() -> T) -> T {
        self.spared.lock().push(partition);
        let result = work();
        let mut spared = self.spared.lock();
        spared.iter().position(|&it| it == partition).map(|index| spared.swap_remove(index));
        result
    }

    /// Sweeps at intervals until the shutdown. A folder that cannot be read or deleted is left for the next time.
    pub fn run(&self, setup: &Setup, shutdown: &Shutdown) {
        let interval = Duration::from_millis(setup.facts.tombstone_ms / 4).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        shutdown.sleep(interval);
        while !shutdown.is_requested() {
            let entries = fs::read_dir(&setup.options.dir).into_iter().flatten().flatten();
            for (partition, folder) in entries.filter_map(|it| Some((partition_of(setup, &it.path())?, it.path()))) {
                let spared = self.spared.lock();
                if !spared.contains(&partition) && !shutdown.is_requested() {
                    discard_if_useless(setup, &folder);
                }
            }
            shutdown.sleep(interval);
        }
    }
}

fn partition_of(setup: &Setup, folder: &Path) -> Option<i32> {
    let partition = folder.file_name()?.to_str()?.rsplit_once('-')?.1.parse().ok()?;
    (setup.folder(partition) == folder).then_some(partition)
}

fn discard_if_useless(setup: &Setup, folder: &Path) {
    // The lock keeps out another process on this volume.
    let Ok(lock) = Folder::at(folder).and_then(|folder| folder.lock(LOCK)) else { return };
    if local::holds_useless_copy(setup, folder) {
        // Windows renames no folder that has an open file, which protects a new user of it just as well.
        let _lock = cfg!(unix).then_some(lock);
        let _discarded = local::discard(folder);
        #[cfg(feature = "tracing")]
        tracing::info!(folder = %folder.display(), outcome = ?_discarded, "discarding a partition's old store");
    }
}
