//! The bodies of the targets in `fuzz/`. Each panics if it finds a fault.

mod files;
mod records;

pub use files::files;
pub use records::records;

use super::coverage::Coverage;
use super::run::simulate;

/// Runs a simulation: four bytes choose its setup, and each further four make a step.
pub fn operations(input: &[u8]) {
    let mut numbers = input.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    if let Some(seed) = numbers.next() {
        simulate(seed.into(), numbers, &mut Coverage::default());
    }
}

/// Keeps the targets working between runs of the fuzzer.
#[test]
fn random_inputs_pass() {
    let mut rng = fastrand::Rng::with_seed(0);
    for length in 0..200 {
        let input: Vec<_> = (0..length / 4).map(|_| rng.u8(..)).collect();
        [operations, files, records].into_iter().for_each(|target| target(&input));
    }
}
