//! The store on a real kernel: killed processes, full disks, power cuts and long runs.
//!
//! The tests that mount file systems need root. They are ignored, and `.ci/kernel` runs them.

#![cfg(target_os = "linux")]

#[path = "../../benches/workload/background.rs"]
mod background;
mod bad_sectors;
mod full_disk;
mod kills;
mod mount;
mod power_cut;
mod soak;
#[allow(dead_code)]
#[path = "../maintenance/support.rs"]
mod support;
mod tight_disk;
mod workload;
mod writer;
