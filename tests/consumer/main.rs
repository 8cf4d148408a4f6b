//! The receiver loop, on a broker in memory.

mod dead_letters;
mod handling;
mod keys;
mod memory;
mod stopping;
mod watching;
