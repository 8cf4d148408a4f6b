use firstseen::{Durability, ErrorKind, Outcome, Store};

use crate::support::{DAY, TestStore, error_kind, eventually, key};

#[test]
fn completion_state_outbox_and_position_commit_together_and_never_expire() {
    let store = TestStore::new();
    let mut lease = store.lease(key("a"));
    lease.state().put("balance", "5").unwrap();
    lease.send("events", "paid").unwrap();
    lease.set_position("orders/3", 1207).unwrap();
    let present = |store: &Store| {
        let (state, outbox) = (store.state().get("balance").unwrap(), store.outbox().read(1).unwrap());
        [
            state.is_some(),
            !outbox.is_empty(),
            store.position("orders/3").unwrap() == Some(1207),
            store.contains(key("a")).unwrap(),
        ]
    };
    assert_eq!([present(&store), present(&store.after_crash())], [[false; 4]; 2]);
    lease.complete("").unwrap();
    assert_eq!([present(&store), present(&store.after_crash())], [[true; 4]; 2]);
    store.clock.advance(100 * DAY);
    assert_eq!(present(&store), [true, true, true, false]);
}

#[test]
fn a_stale_version_fails_the_whole_commit_and_hands_the_lease_back() {
    let store = TestStore::new();
    store.state().put("plan", "free").unwrap();
    let stale = store.state().get("plan").unwrap().unwrap().version;
    store.state().put("plan", "pro").unwrap();

    let mut lease = store.lease(key("a"));
    lease.state().expect("plan", stale).unwrap();
    lease.state().put("other", "").unwrap();
    let error = lease.complete("").unwrap_err();
    assert!(error.kind() == ErrorKind::Conflict && error.to_string().contains("\"plan\""), "{error}");
    let mut lease = error.into_lease().unwrap();
    lease.state().expect("plan", None).unwrap();
    assert_eq!(error_kind(lease.complete("")), ErrorKind::Conflict);

    let mut runs = 0;
    let handler = |work: &mut firstseen::Work| {
        runs += 1;
        Ok(work.state().expect("plan", stale).map(|()| "")?)
    };
    assert!(
        matches!(store.process(key("a"), None, handler).unwrap(), Outcome::Failed(failure) if failure.is_passing())
    );
    assert_eq!((runs, store.lease(key("a")).attempt()), (1, 1));
    assert_eq!(error_kind(store.state().update(|state| state.expect("plan", stale))), ErrorKind::Conflict);
    assert_eq!(store.state().get("other").unwrap(), None);
}

#[test]
fn versions_rise_across_deletes_restarts_and_crashes() {
    let mut store = TestStore::new();
    let mut versions = Vec::new();
    for round in 0..6 {
        store.state().put("a", "").unwrap();
        versions.push(store.state().get("a").unwrap().unwrap().version);
        store.state().delete("a").unwrap();
        match round % 3 {
            0 => store.reopen(),
            1 => store = store.after_crash(),
            _ => {}
        }
    }
    assert!(versions.is_sorted_by(|a, b| a < b), "{versions:?}");
}

#[test]
fn state_outgrows_memory_and_gives_its_space_back() {
    let mut store = TestStore::with(Store::builder().memory_budget(1 << 20).durability(Durability::ProcessCrash));
    let name = |index: usize| format!("user/{index:05}");
    for round in 0..8_u8 {
        (0..3000).for_each(|index| store.state().put(&name(index), [round; 1000]).unwrap());
    }
    store.state().put("users", "").unwrap();
    assert!(store.stats().memory_bytes < 1 << 20);
    eventually(|| store.stats().state_bytes < 7_000_000);
    let listed: Vec<_> = store.state().list("user/").map(Result::unwrap).collect();
    assert!(listed.iter().map(|(name, _)| name.clone()).eq((0..3000).map(name)));
    assert!(listed.iter().all(|(_, it)| it.value == [7; 1000]));

    (0..2999).for_each(|index| store.state().delete(&name(index)).unwrap());
    assert_eq!(store.state().list("").count(), 2);
    store.reopen();
    eventually(|| store.stats().state_bytes < 1_000_000);
    assert_eq!(store.state().list("").count(), 2);
}

#[tokio::test]
async fn the_async_list_gives_full_pages_across_deleted_names() {
    let store = TestStore::new();
    let (state, name) = (store.state(), |n: u32| format!("b/{n:04}"));
    state
        .update(|it| (0..3000).map(name).chain(["a".into(), "c".into()]).try_for_each(|name| it.put(&name, "")))
        .unwrap();
    state.update(|it| (2..2500).try_for_each(|n| it.delete(&name(n)))).unwrap();
    let names = async |after, limit| {
        Vec::from_iter(state.list_async("b/", after, limit).await.unwrap().into_iter().map(|(name, _)| name))
    };
    assert_eq!(names(None, 3).await, [0, 1, 2500].map(name));
    assert_eq!(names(Some("a"), 1).await, [name(0)]);
    assert_eq!(names(Some("b/2997"), 9).await, [2998, 2999].map(name));
    assert!(names(Some("b0"), 9).await.is_empty() && names(None, 0).await.is_empty());
}
