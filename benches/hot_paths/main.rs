//! Criterion benchmarks of each public hot path. `cargo test --bench hot_paths` runs each once, at
//! a tiny size.

mod claims;
mod inserts;
mod keys;
mod reference;
#[allow(dead_code, unused_imports, reason = "the peers package uses the rest")]
#[path = "../workload/mod.rs"]
mod workload;

use std::time::{Duration, Instant};

use criterion::{Bencher, criterion_group, criterion_main};
use firstseen::{Durability, Key, Store};
use tempfile::TempDir;

use crate::workload::{Shape, Stream};

const SEED: u64 = 1;
const BATCH: usize = 1000;
const MODES: [Durability; 2] = [Durability::PowerLoss, Durability::ProcessCrash];

/// `full` when measuring, and a few batches when criterion only checks that the benchmarks run.
fn sized(full: usize) -> usize {
    let has = |flag| std::env::args().any(|arg| arg == flag);
    if has("--bench") && !has("--test") { full } else { 3 * BATCH }
}

/// An empty directory on the disk that holds `target`; `/tmp` is often in memory.
fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// An empty store, and a supply of keys that it has not seen.
struct Fixture {
    store: Store,
    fresh: Stream,
    _dir: TempDir,
}

impl Fixture {
    fn new(durability: Durability) -> Self {
        let dir = scratch();
        let store = Store::builder().durability(durability).open(dir.path()).unwrap();
        Self { store, fresh: Stream::new(Shape::V7, SEED, 0).repeating(0, 0), _dir: dir }
    }

    /// Times `call` on `size` new keys at a time, leaving out the time to make them.
    fn time(&mut self, bencher: &mut Bencher, size: usize, mut call: impl FnMut(&Store, &[Key])) {
        bencher.iter_custom(|iterations| {
            let (mut elapsed, mut left) = (Duration::ZERO, iterations as usize * size);
            while left > 0 {
                let count = left.min(BATCH * size);
                let keys = self.fresh.take(count).keys(0..count);
                let started = Instant::now();
                keys.chunks(size).for_each(|keys| call(&self.store, keys));
                elapsed += started.elapsed();
                left -= count;
            }
            elapsed
        });
    }
}

criterion_group!(
    benches,
    keys::keys,
    keys::fingerprints,
    inserts::new_keys,
    inserts::old_keys,
    claims::claims,
    claims::state,
    reference::reference,
);
criterion_main!(benches);
