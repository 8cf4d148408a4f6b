//! Many callers that want one key or one state value. These tests count runs and polls, and time nothing.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use firstseen::{Claim, Durability, Error, ErrorKind, Failure, Outcome, Request, Result, Store, Transaction, Work};

use crate::support::{Task, TestStore, error_kind, key};

const CALLERS: u32 = 64;
const CALLS_EACH: u32 = 4;
const HANDLER_TIME: Duration = Duration::from_millis(1);

fn unsynced_store() -> TestStore {
    TestStore::with(Store::builder().durability(Durability::ProcessCrash))
}

fn increment(state: &mut Transaction, name: &str) -> Result<()> {
    let count = state.get(name)?.map_or(0, |count| u32::from_le_bytes(count.try_into().unwrap()));
    state.put(name, (count + 1).to_le_bytes())
}

fn count_of(store: &Store, name: &str) -> u32 {
    u32::from_le_bytes(store.state().get(name).unwrap().unwrap().value.try_into().unwrap())
}

/// A little over two, since a thread that stalls for a second loses its turn.
#[track_caller]
fn assert_about_two_runs_each(runs: &AtomicU32) {
    let (runs, calls) = (runs.load(SeqCst), CALLERS * CALLS_EACH);
    assert!(runs <= calls * 9 / 4, "{runs} runs for {calls} calls");
}

/// Has every thread make its calls with `call`, which is given their keys and the change to make in each.
fn race(call: impl Fn(&Store, Vec<firstseen::Key>, &dyn Fn(&mut Transaction) -> Result<()>) + Sync) {
    let (store, runs, start) = (unsynced_store(), AtomicU32::new(0), Barrier::new(CALLERS as usize));
    let change = |state: &mut Transaction| {
        runs.fetch_add(1, SeqCst);
        increment(state, "count").inspect(|()| thread::sleep(HANDLER_TIME))
    };
    thread::scope(|scope| {
        for caller in 0..CALLERS {
            let keys = (0..CALLS_EACH).map(|serial| key(caller * CALLS_EACH + serial)).collect();
            let (store, change, call, start) = (&store, &change, &call, &start);
            scope.spawn(move || {
                start.wait();
                call(store, keys, change)
            });
        }
    });
    assert_eq!(count_of(&store, "count"), CALLERS * CALLS_EACH);
    assert_about_two_runs_each(&runs);
}

#[test]
fn handlers_of_one_value_run_about_twice() {
    race(|store, keys, change| {
        for key in keys {
            let _ = store.process(key, None, |work| Ok(change(work.state()).map(|()| "")?)).unwrap();
        }
    });
}

#[test]
fn batches_of_one_value_run_about_twice() {
    race(|store, keys, change| {
        drop(store.process_batch(keys, |_, work| Ok(change(work.state()).map(|()| "")?)).unwrap())
    });
}

#[test]
fn updates_of_one_value_run_about_twice() {
    race(|store, keys, change| keys.iter().for_each(|_| store.state().update(change).unwrap()));
}

#[test]
fn leases_of_one_value_run_about_twice() {
    race(|store, keys, change| {
        for key in keys {
            let mut lease = crate::support::acquired(store.claim(key, None).unwrap());
            change(lease.state()).unwrap();
            while let Err(error) = lease.complete("") {
                lease = error.into_lease().unwrap();
                change(lease.state()).unwrap();
            }
        }
    });
}

#[tokio::test]
async fn tasks_of_one_value_run_about_twice_on_one_worker() {
    let (store, runs) = (unsynced_store(), Arc::new(AtomicU32::new(0)));
    let task = |serial: u32| {
        let (store, runs) = (Store::clone(&store), Arc::clone(&runs));
        tokio::spawn(async move {
            let handler = async move |work: &mut Work| {
                runs.fetch_add(1, SeqCst);
                increment(work.state(), "count")?;
                tokio::time::sleep(HANDLER_TIME).await;
                Ok("")
            };
            match serial % 2 {
                0 => drop(store.process_async(key(serial), None, handler).await.unwrap()),
                _ => drop(
                    store.process_batch_async([key(serial)], async move |_, work| handler(work).await).await.unwrap(),
                ),
            }
        })
    };
    for task in (0..CALLERS * CALLS_EACH).map(task).collect::<Vec<_>>() {
        task.await.unwrap();
    }
    assert_eq!(count_of(&store, "count"), CALLERS * CALLS_EACH);
    assert_about_two_runs_each(&runs);
}

#[test]
fn handlers_that_take_several_values_in_any_order_run_about_twice() {
    let (store, runs, names) = (unsynced_store(), AtomicU32::new(0), ["a", "b", "c", "d"]);
    let call = |serial: u32| {
        let pair = [serial % 4, (serial + 1 + serial / 4 % 3) % 4].map(|index| names[index as usize]);
        let change = |state: &mut Transaction| {
            runs.fetch_add(1, SeqCst);
            pair.iter().try_for_each(|name| increment(state, name).inspect(|()| thread::sleep(HANDLER_TIME)))
        };
        store.state().update(change).unwrap();
    };
    thread::scope(|scope| {
        for caller in 0..CALLERS {
            scope.spawn(move || (0..CALLS_EACH).for_each(|serial| call(caller * CALLS_EACH + serial)));
        }
    });
    assert_eq!(names.iter().map(|name| count_of(&store, name)).sum::<u32>(), 2 * CALLERS * CALLS_EACH);
    assert_about_two_runs_each(&runs);
}

#[test]
fn a_handler_that_hangs_in_its_rerun_holds_no_one_up_for_good() {
    let (store, (hung, has_hung), (resume, resumed)) = (unsynced_store(), mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        let (store, mut runs) = (&store, 0);
        scope.spawn(move || {
            let handler = |work: &mut Work| {
                runs += 1;
                increment(work.state(), "count")?;
                match runs {
                    1 => store.state().update(|state| increment(state, "count"))?,
                    2 => hung.send(()).map(|()| resumed.recv())??,
                    _ => {}
                }
                Ok("")
            };
            assert!(matches!(store.process(key("hangs"), None, handler).unwrap(), Outcome::Processed(_)));
        });
        has_hung.recv().unwrap();
        store.state().update(|state| increment(state, "count")).unwrap();
        resume.send(()).unwrap();
    });
    assert_eq!(count_of(&store, "count"), 3);
}

#[test]
fn a_handler_that_is_cancelled_in_its_rerun_frees_the_value_at_once() {
    let store = unsynced_store();
    store.state().put("count", 0_u32.to_le_bytes()).unwrap();
    let mut rerunning = Task::new(store.process_async(key("cancelled"), None, async |work| {
        increment(work.state(), "count")?;
        if work.in_doubt() {
            std::future::pending::<()>().await;
        }
        Ok(store.state().update(|state| increment(state, "count")).map(|()| "")?)
    }));
    assert!(rerunning.poll_if_woken().is_pending());
    let mut next = Task::new(
        store.process_async(key("next"), None, async |work| Ok(increment(work.state(), "count").map(|()| "")?)),
    );
    assert!(next.poll_if_woken().is_pending(), "it overtook the rerun");
    drop(rerunning);
    assert!(matches!(next.poll_if_woken(), Poll::Ready(Ok(Outcome::Processed(_)))));
    assert_eq!(count_of(&store, "count"), 2);
}

#[test]
fn a_closure_that_changes_its_own_reads_from_outside_is_stopped() {
    let (store, runs) = (unsynced_store(), AtomicU32::new(0));
    let change = |state: &mut Transaction| {
        assert!(runs.fetch_add(1, SeqCst) < 200, "it loops forever");
        state.get("name")?;
        store.state().put("name", "written from outside")
    };
    let assert_stopped = |message: String| {
        assert!(message.contains("\"name\"") && message.contains("own transaction"), "{message}");
        assert!(runs.swap(0, SeqCst) <= 4);
    };
    let failure = |outcome| if let Outcome::Failed(failure) = outcome { failure.to_string() } else { panic!() };
    let handler = |work: &mut Work| Ok::<_, Failure>(change(work.state()).map(|()| "")?);

    let error: Error = store.state().update(change).unwrap_err();
    assert_stopped(error.to_string());
    assert_eq!(error_kind(Err::<(), _>(error)), ErrorKind::Conflict);
    assert_stopped(failure(store.process(key("a"), None, handler).unwrap()));
    assert_stopped(failure(store.process_batch([key("b")], |_, work| handler(work)).unwrap().remove(0)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_stopped(failure(runtime.block_on(store.process_async(key("c"), None, async |work| handler(work))).unwrap()));
}

fn waiting_copies(store: &Store, count: usize) -> Vec<Task<'_, Result<Claim>>> {
    let wait = || Task::new(store.claim_with_async(Request::new(key("wanted")).wait(Duration::MAX)));
    let mut copies: Vec<_> = (0..count).map(|_| wait()).collect();
    assert!(copies.iter_mut().all(|copy| copy.poll_if_woken().is_pending()));
    copies
}

#[test]
fn unrelated_calls_wake_none_of_ten_thousand_waiting_copies() {
    let store = unsynced_store();
    let lease = store.lease(key("wanted"));
    let mut copies = waiting_copies(&store, 10_000);
    // Enough keys to share every stripe with the wanted one.
    let others: Vec<_> = (0..3000).map(key).collect();
    others[..1000].iter().for_each(|&key| drop(store.process(key, None, |_| Ok("")).unwrap()));
    store.process_batch(others[1000..2000].to_vec(), |_, _| Ok("")).unwrap();
    store.reserve_batch(&others[2000..]).unwrap().commit().unwrap();
    assert!(copies.iter().all(|copy| !copy.is_woken()));

    lease.complete("done").unwrap();
    assert!(copies.iter_mut().all(|copy| matches!(copy.poll_if_woken(), Poll::Ready(Ok(Claim::Completed(_))))));
}

/// As in an outage, where each copy in turn gets the key and releases it.
#[test]
fn a_key_that_is_released_unfinished_wakes_only_the_next_copy() {
    let store = unsynced_store();
    let mut lease = store.lease(key("wanted"));
    let mut copies = waiting_copies(&store, 200);
    while !copies.is_empty() {
        lease.release().unwrap();
        let polled = copies.iter_mut().map(Task::poll_if_woken).enumerate();
        let mut answered: Vec<_> = polled.filter(|(_, answer)| answer.is_ready()).collect();
        let Some((index, Poll::Ready(Ok(Claim::Acquired(next))))) = answered.pop() else { panic!("no one got it") };
        assert_eq!(copies.remove(index).polls, 2);
        lease = next;
    }
}

#[test]
fn a_woken_copy_that_is_cancelled_or_refused_wakes_the_others() {
    for max_attempts in [1, 10] {
        let store = TestStore::with(Store::builder().durability(Durability::ProcessCrash).max_attempts(max_attempts));
        let lease = store.lease(key("wanted"));
        let mut copies = waiting_copies(&store, 5);
        lease.fail().unwrap();
        if max_attempts == 1 {
            assert!(copies.iter_mut().all(|copy| matches!(copy.poll_if_woken(), Poll::Ready(Ok(Claim::Poisoned)))));
        } else {
            drop(copies.remove(0));
            assert!(copies.iter_mut().any(|copy| matches!(copy.poll_if_woken(), Poll::Ready(Ok(Claim::Acquired(_))))));
        }
    }
}
