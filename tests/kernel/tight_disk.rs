//! State fits in the room that `docs/sizing.md` names, and gives its room back.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use firstseen::{Builder, Durability, Store};

use crate::mount::Mount;
use crate::support::v4;

const MIB: u64 = 1 << 20;
const VALUE_BYTES: usize = 32 << 10;
const VALUES: u64 = 1024;
const LIVE_BYTES: u64 = VALUES * VALUE_BYTES as u64;
/// The room for logs is the memory budget.
const LOG_BYTES: u64 = 16 * MIB;

fn options() -> Builder {
    Store::builder().memory_budget(LOG_BYTES).durability(Durability::ProcessCrash)
}

fn bytes_in(dir: &Path) -> u64 {
    fs::read_dir(dir).unwrap().filter_map(|entry| entry.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

/// The state, and the last byte that each of its values was filled with.
struct Overwriter {
    fills: Vec<u8>,
    random: fastrand::Rng,
}

impl Overwriter {
    fn new() -> Self {
        Self { fills: vec![0; VALUES as usize], random: fastrand::Rng::with_seed(1) }
    }

    /// Writes each value once, and then `rounds` times as many: in order, or at random.
    fn run(&mut self, store: &Store, rounds: u64, at_random: bool) {
        for write in 0..(rounds + 1) * VALUES {
            let name = if at_random && write >= VALUES { self.random.u64(..VALUES) } else { write % VALUES } as usize;
            self.fills[name] = self.random.u8(..);
            store.state().put(&name.to_string(), [self.fills[name]; VALUE_BYTES]).unwrap();
        }
    }

    fn check(&self, store: &Store) {
        for (name, &fill) in self.fills.iter().enumerate() {
            assert!(store.state().get(&name.to_string()).unwrap().unwrap().value == [fill; VALUE_BYTES], "{name}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn state_that_is_overwritten_for_ever_fits_in_twice_its_size_and_the_room_for_logs() {
    for at_random in [false, true] {
        let (mount, mut overwriter) = (Mount::tmpfs(2 * LIVE_BYTES + LOG_BYTES), Overwriter::new());
        overwriter.run(&options().open(mount.path("store")).unwrap(), 8, at_random);
        overwriter.check(&options().open(mount.path("store")).unwrap());
    }
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_is_full_of_overwritten_state_recovers_at_the_next_opening() {
    let (mount, mut overwriter) = (Mount::tmpfs(6 * LIVE_BYTES), Overwriter::new());
    let dir = mount.path("store");
    // On a roomy disk, with one large table for each opening and no time for a merge after it.
    let (roomy, elsewhere) = (options().memory_budget(2048 * MIB), tempfile::tempdir().unwrap());
    (0..2).for_each(|_| overwriter.run(&roomy.open(&elsewhere).unwrap(), 0, false));
    firstseen::backup(&elsewhere, &dir).unwrap();
    assert!(bytes_in(&dir) > 2 * LIVE_BYTES);
    mount.fill_up("ballast");

    let store = options().open(&dir).unwrap();
    assert!(bytes_in(&dir) < LIVE_BYTES + LIVE_BYTES / 4);
    overwriter.check(&store);
    store.state().put("more", "fits").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_drained_outbox_gives_its_room_back() {
    for disk_bytes in [2 * LIVE_BYTES + LOG_BYTES, 16 * LIVE_BYTES] {
        let mount = Mount::tmpfs(disk_bytes);
        let store = options().open(mount.path("store")).unwrap();
        for number in 0..VALUES {
            let _ =
                store.process(v4(number), None, |work| Ok(work.send("topic", [7; VALUE_BYTES]).map(|_| "")?)).unwrap();
        }
        while let messages @ [_, ..] = &store.outbox().read(100).unwrap()[..] {
            store.outbox().acknowledge(messages).unwrap();
        }
        let started = Instant::now();
        while store.stats().state_bytes > LIVE_BYTES / 16 {
            assert!(started.elapsed() < Duration::from_secs(60), "{:?}", store.stats());
            sleep(Duration::from_millis(10));
        }
    }
}
