//! Damage, repair, backup, clocks, the disk budget and stores of earlier releases.

mod aging;
mod backup;
mod budget;
mod clocks;
mod damage;
mod files;
mod formats;
mod repair;
mod retention;
mod sample;
mod support;
