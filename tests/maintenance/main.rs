//! Damage, repair, backup, clocks, the disk budget and stores of earlier releases.

mod aging;
mod backup;
mod budget;
mod clocks;
mod damage;
mod files;
mod formats;
#[cfg(unix)]
mod one_writer;
mod repair;
mod retention;
mod sample;
mod support;
mod wrong_clocks;
