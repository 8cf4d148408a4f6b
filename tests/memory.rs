//! The heap stays within the memory budget, and the values that are being written. This test has its process to
//! itself, since it counts every allocation.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use firstseen::limits::MAX_VALUE_BYTES;
use firstseen::{Key, Outcome, Pool, Store};

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(added: usize, freed: usize) {
    IN_USE.fetch_sub(freed, Relaxed);
    PEAK.fetch_max(IN_USE.fetch_add(added, Relaxed) + added, Relaxed);
}

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller keeps the contract.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size, layout.size());
        // SAFETY: the caller keeps the contract.
        unsafe { System.realloc(pointer, layout, new_size) }
    }
}

#[test]
fn the_largest_results_from_many_threads_take_the_budget_and_two_copies_each() {
    const THREADS: usize = 8;
    let (dir, result) = (tempfile::tempdir().unwrap(), vec![7; MAX_VALUE_BYTES]);
    let (store, before) = (Store::open(&dir).unwrap(), IN_USE.load(Relaxed));
    let process = |thread: usize| {
        for serial in 0..3 {
            let outcome = store.process(Key::of_payload([thread as u8, serial]), None, |_| Ok(&result)).unwrap();
            assert!(matches!(outcome, Outcome::Processed(done) if done.result().len() == MAX_VALUE_BYTES));
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || process(thread))));

    let (peak_mib, budget) = ((PEAK.load(Relaxed) - before) >> 20, Pool::DEFAULT_MEMORY_BUDGET as usize);
    println!("the heap reached {peak_mib} MiB");
    assert!(peak_mib <= (budget + THREADS * 2 * MAX_VALUE_BYTES) >> 20);
}
