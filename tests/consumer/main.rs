//! The receiver loop, on a broker in memory.

mod concurrency;
mod crashes;
mod dead_letters;
mod handling;
mod keys;
mod memory;
mod stopping;
mod watching;
