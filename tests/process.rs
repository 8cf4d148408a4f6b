//! What happens to a store's whole process: a fork, and a shortage of file descriptors.
//!
//! Each test runs in a forked child of its own, so that it can disturb no other.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use firstseen::{Claim, Durability, Error, ErrorKind, Key, Pool, Request, Store, Verdict};

/// Runs `work` on `value` in a forked child, and gives the parent's copy back. Fails if the child does.
fn in_child<T>(value: T, work: impl FnOnce(T)) -> T {
    // SAFETY: the child runs `work` and exits without returning to the test harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: neither call takes a pointer. The alarm ends a child that hangs.
        unsafe { libc::alarm(120) };
        let passed = catch_unwind(AssertUnwindSafe(|| work(value))).is_ok();
        // SAFETY: as above.
        unsafe { libc::_exit((!passed).into()) }
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0, "the child failed");
    value
}

/// A fork must not find another test's thread in the middle of something.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn keys(numbers: Range<u32>) -> Vec<Key> {
    numbers.map(|number| Key::of_payload(number.to_le_bytes())).collect()
}

#[track_caller]
fn assert_forked<T>(result: Result<T, impl Into<Error>>) {
    let error: Error = result.err().expect("the call must fail").into();
    assert!(error.to_string().contains("forked"), "{error}");
}

#[test]
fn a_forked_child_fails_its_calls_and_touches_nothing_when_it_drops_its_handles() {
    let _turn = ONE_AT_A_TIME.lock();
    for durability in [Durability::PowerLoss, Durability::ProcessCrash] {
        let (dir, copy, pool) =
            (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap(), Pool::new(1 << 26).unwrap());
        let store = Store::builder().durability(durability).pool(&pool).open(&dir).unwrap();
        store.insert_batch(&keys(0..1000)).unwrap();
        let [leased, reserved, other] = ["leased", "reserved", "other"].map(|name| Key::new(name).unwrap());
        let Claim::Acquired(lease) = store.claim(leased, None).unwrap() else { panic!("the key is new") };
        let (reservation, batch) =
            (store.reserve_batch(&[reserved]).unwrap(), store.claim_batch(keys(5000..5003)).unwrap());
        let relay = store.outbox().relay(|_| Ok::<_, Error>(())).unwrap();

        let handles = in_child((store, pool, lease, reservation, batch, relay), drop);
        let (store, _, lease, ..) = in_child(handles, |(store, pool, lease, reservation, batch, _relay)| {
            assert_forked(store.insert(other));
            assert_forked(store.contains(other));
            assert_forked(store.state().get("name"));
            assert_forked(store.outbox().read(1));
            assert_forked(store.export(|_| Ok::<_, Error>(())));
            assert_forked(store.sync());
            assert_forked(lease.complete(""));
            assert_forked(reservation.commit());
            assert_forked(batch.finish());
            assert_forked(Store::builder().pool(&pool).open(&copy));
            assert_eq!(store.stats().keys, 0);
        });

        assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::InUse);
        store.insert_batch(&keys(1000..2000)).unwrap();
        lease.complete("").unwrap();
        firstseen::backup(&dir, &copy).unwrap();
        assert_eq!(Store::open(&copy).unwrap().insert_batch(&keys(0..2000)).unwrap(), [Verdict::Duplicate; 2000]);
    }
}

#[test]
fn a_forked_child_fails_the_waits_and_turns_that_it_inherits() {
    let _turn = ONE_AT_A_TIME.lock();
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    let batch = store.claim_batch(keys(0..2)).unwrap();
    let relay = store.outbox().relay(|_| Ok::<_, Error>(())).unwrap();
    let mut claim = Box::pin(store.claim_with_async(Request::new(keys(0..1)[0]).wait(Duration::MAX)));
    assert!(claim.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());

    in_child((batch, relay, claim), |(mut batch, relay, mut claim)| {
        let Poll::Ready(claim) = claim.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
            panic!("it hangs")
        };
        assert_forked(claim);
        assert_forked(batch.next_turn());
        assert!(relay.last_error().is_some_and(|error| error.contains("forked")));
        assert_forked(relay.stop());
    })
    .1
    .stop()
    .unwrap();
}

#[test]
fn a_shortage_of_descriptors_fails_calls_only_while_it_lasts() {
    let _turn = ONE_AT_A_TIME.lock();
    in_child(tempfile::tempdir().unwrap(), |dir| {
        // SAFETY: the limit outlives the call.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 128, rlim_max: 128 }) }, 0);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (store, mut recorded) = (Store::builder().memory_budget(1 << 20).open(&dir).unwrap(), 0);
        for is_async in [false, true] {
            let mut insert_next = || {
                let batch = keys(recorded..recorded + 500);
                let verdicts = if is_async {
                    runtime.block_on(store.insert_batch_async(&batch))
                } else {
                    store.insert_batch(&batch)
                };
                assert_eq!(verdicts?, [Verdict::New; 500]);
                recorded += 500;
                Ok::<_, Error>(())
            };
            let mut taken = Vec::new();
            let error = loop {
                taken.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
                if let Err(error) = insert_next() {
                    break error;
                }
            };
            assert_eq!(error.io_error().and_then(|cause| cause.raw_os_error()), Some(libc::EMFILE), "{error}");
            drop(taken);
            (0..100).try_for_each(|_| insert_next()).unwrap();
        }
        drop(store);
        assert_eq!(Store::open(&dir).unwrap().stats().keys, u64::from(recorded));
    });
}
