//! How many copies of a large value a call makes and keeps.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Waker};

use firstseen::{Claim, Durability, Failure, Fingerprint, Outcome, Store};

use crate::support::{TestStore, acquired, key};

const VALUE_BYTES: usize = 2 << 20;

/// Counts the blocks that could hold a copy of the value, for each thread.
struct CountingAllocator;

thread_local! {
    static MADE: Cell<i32> = const { Cell::new(0) };
    static FREED: Cell<i32> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        MADE.set(MADE.get() + i32::from(layout.size() >= VALUE_BYTES));
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + i32::from(layout.size() >= VALUE_BYTES));
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn copies_made(call: impl FnOnce()) -> i32 {
    let before = MADE.get();
    call();
    MADE.get() - before
}

/// The copies that a call has when it first waits. In a new store that does not sync, it waits for room in the log.
fn copies_kept_while_waiting(call: impl AsyncFn(&Store, &[u8])) -> i32 {
    let value = vec![7; VALUE_BYTES];
    let attempt = || {
        let store = TestStore::with(Store::builder().durability(Durability::ProcessCrash));
        store.state().put("room for small commits", "").unwrap();
        let (before, mut call) = (MADE.get() - FREED.get(), pin!(call(&store, &value)));
        let is_waiting = call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
        is_waiting.then(|| MADE.get() - FREED.get() - before)
    };
    // The room may be made before the call has begun to wait.
    (0..100).find_map(|_| attempt()).unwrap()
}

#[test]
fn a_commit_that_waits_for_room_keeps_no_encoded_copy() {
    let lease = copies_kept_while_waiting(async |store, value| {
        acquired(store.claim(key("a"), None).unwrap()).complete_async(value).await.unwrap();
    });
    // These keep the one copy that their outcome will own.
    let single = copies_kept_while_waiting(async |store, value| {
        drop(store.process_async(key("a"), None, async |_| Ok(value.to_vec())).await);
    });
    let rejected = copies_kept_while_waiting(async |store, value| {
        drop(store.process_async(key("a"), None, async |_| Err::<&str, _>(Failure::reject(value))).await);
    });
    let batch = copies_kept_while_waiting(async |store, value| {
        drop(store.process_batch_async([key("a")], async |_, _| Ok(value.to_vec())).await);
    });
    assert_eq!([lease, single, rejected, batch], [0, 1, 1, 1]);
}

#[test]
fn a_read_copies_a_value_once_and_only_if_it_returns_it() {
    let (store, value) = (TestStore::new(), vec![7; VALUE_BYTES]);
    let mut lease = acquired(store.claim(key("a"), Some(Fingerprint::of("one"))).unwrap());
    lease.state().put("name", &value).unwrap();
    lease.send("topic", &value).unwrap();
    lease.complete(&value).unwrap();

    let copies = [
        copies_made(|| drop(store.state().get("name").unwrap())),
        copies_made(|| store.state().list("").for_each(drop)),
        copies_made(|| drop(store.outbox().read(1).unwrap())),
        copies_made(|| assert!(matches!(store.process(key("a"), None, |_| Ok("")), Ok(Outcome::Duplicate(_))))),
        copies_made(|| assert!(store.state().update(|state| state.version("name")).unwrap().is_some())),
        copies_made(|| assert!(matches!(store.claim(key("a"), Some(Fingerprint::of("two"))), Ok(Claim::Mismatch)))),
    ];
    assert_eq!(copies, [1, 1, 1, 1, 0, 0]);
}
