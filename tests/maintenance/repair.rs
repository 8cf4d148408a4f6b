//! What a repair saves, and what it holds back.

use std::time::Duration;

use firstseen::{Claim, ErrorKind, Key, Store, Verdict};

use crate::files::{Files, Harm};
use crate::sample::{Sample, lease};
use crate::support::{DAY, HOUR, YEAR, one_day, start, text, v7};

fn count(verdicts: &[Verdict], wanted: Verdict) -> u64 {
    verdicts.iter().filter(|&&verdict| verdict == wanted).count() as u64
}

#[test]
fn one_bad_page_costs_only_its_blocks() {
    let (dir, (clock, options)) = (tempfile::tempdir().unwrap(), one_day());
    let keys = |salt: u64| (0..20_000).map(|n| v7(start() - Duration::from_millis(n), n + salt)).collect::<Vec<_>>();
    let _ = options.open(&dir).unwrap().insert_batch(&keys(0)).unwrap();
    let files = Files::of(&dir);
    let name = files.named(".segment")[0];

    // The middle of the data, and the second page of the fences.
    for (at, most_lost) in [(files.0[name].len() / 2, 512), (64 + 4096, 4096)] {
        let dir = files.write_harmed(name, Harm::Flip(at));
        let repair = firstseen::repair(&dir).unwrap();
        let (file, lost) = (&repair.files[0], repair.files[0].lost_records.unwrap());
        assert!((1..=most_lost).contains(&lost) && file.saved_records == 20_000 - lost, "{repair}");
        assert!(!file.lost_other_keys && !repair.state_is_stale);

        let store = options.open(&dir).unwrap();
        assert_eq!(store.stats().keys, 20_000 - lost);
        let verdicts = store.insert_batch(&keys(0)).unwrap();
        assert_eq!((count(&verdicts, Verdict::Expired), count(&verdicts, Verdict::New)), (lost, 0));
        assert!(count(&store.insert_batch(&keys(1)).unwrap(), Verdict::Expired) <= lost + 2);
    }

    let dir = files.write_harmed(name, Harm::Remove);
    firstseen::repair(&dir).unwrap();
    clock.advance(YEAR);
    assert_eq!(count(&options.open(&dir).unwrap().insert_batch(&keys(0)).unwrap(), Verdict::Expired), 20_000);
}

#[test]
fn a_lost_key_from_a_wild_clock_expires_no_later_key() {
    let (dir, (_clock, options)) = (tempfile::tempdir().unwrap(), one_day());
    let _ = options.open(&dir).unwrap().insert_batch(&[v7(start(), 0), v7(start() + 200 * YEAR, 0)]).unwrap();
    Files::of(&dir).named(".segment").iter().for_each(|name| Harm::Remove.apply(&dir.path().join(name)));
    assert!(firstseen::repair(&dir).unwrap().files.iter().any(|file| file.lost_other_keys));
    let verdicts = options.open(&dir).unwrap().insert_batch(&[v7(start(), 0), v7(start() + HOUR, 0)]).unwrap();
    assert_eq!(verdicts, [Verdict::Expired, Verdict::New]);
}

#[test]
fn commits_behind_a_damaged_one_are_saved() {
    let (dir, (clock, options)) = (tempfile::tempdir().unwrap(), one_day());
    let (store, keys) = (options.open(&dir).unwrap(), [0, 1, 2].map(|n| v7(start(), n)));
    assert_eq!(keys.map(|key| store.insert(key).unwrap()), [Verdict::New; 3]);
    let files = Files::of(&dir);
    let (log, at) = files.find(&keys[1].to_uuid().as_u128().to_le_bytes()).unwrap();

    let dir = files.write_harmed(log, Harm::Flip(at));
    let repair = firstseen::repair(&dir).unwrap();
    assert_eq!((repair.files[0].saved_records, repair.files[0].lost_records), (2, None));
    let store = options.open(&dir).unwrap();
    clock.advance(DAY - HOUR);
    assert_eq!(store.insert_batch(&keys).unwrap(), [Verdict::Duplicate, Verdict::Expired, Verdict::Duplicate]);
    clock.advance(4 * HOUR);
    assert_eq!(store.stats().keys, 0);
    assert_eq!(store.insert(v7(std::time::SystemTime::now() + HOUR, 0)).unwrap(), Verdict::New);
}

#[test]
fn a_claim_whose_completion_is_lost_does_not_run_again_unasked() {
    let dir = tempfile::tempdir().unwrap();
    let (paid, later) = (text("paid"), text("failed after the loss"));
    lease(&Store::open(&dir).unwrap(), paid).nothing_applied().release().unwrap();
    lease(&Store::open(&dir).unwrap(), paid).complete("the receipt").unwrap();
    lease(&Store::open(&dir).unwrap(), later).fail().unwrap();
    let files = Files::of(&dir);
    let (segment, at) = files.find(b"the receipt").unwrap();

    let dir = files.write_harmed(segment, Harm::Flip(at));
    assert_eq!(firstseen::repair(&dir).unwrap().poisoned, [paid]);
    let store = Store::open(&dir).unwrap();
    assert!(matches!(store.claim(paid, None).unwrap(), Claim::Poisoned));
    assert!(store.retry(paid).unwrap());
    assert!(lease(&store, paid).in_doubt());
    assert_eq!(lease(&store, later).attempt(), 2);
}

#[test]
fn state_that_may_be_stale_is_an_error_until_it_is_accepted() {
    let dir = tempfile::tempdir().unwrap();
    Store::open(&dir).unwrap().state().update(|it| it.put("alice", "old balance").and(it.put("bob", "7"))).unwrap();
    Store::open(&dir).unwrap().state().put("alice", "new balance").unwrap();
    let files = Files::of(&dir);
    let (segment, at) = files.find(b"new balance").unwrap();
    let dir = files.write_harmed(segment, Harm::Flip(at));
    assert!(firstseen::repair(&dir).unwrap().state_is_stale);

    for _opening in 0..2 {
        let store = Store::open(&dir).unwrap();
        assert_eq!(store.state().get("alice").unwrap_err().kind(), ErrorKind::StaleState);
        assert_eq!(store.position("orders/3").unwrap_err().kind(), ErrorKind::StaleState);
        let outcome = store.process(text("transfer"), None, |work| Ok(work.state().get("alice")?.unwrap())).unwrap();
        assert!(matches!(outcome, firstseen::Outcome::Failed(failure) if failure.is_passing()));
        store.state().put("bob", "put right").unwrap();
        assert!(firstseen::verify(&dir).unwrap().state_is_stale);
    }
    Store::open(&dir).unwrap().accept_stale_state().unwrap();
    let state = Store::open(&dir).unwrap().state();
    assert_eq!(
        ["alice", "bob"].map(|name| state.get(name).unwrap().unwrap().value),
        [&b"old balance"[..], b"put right"]
    );
}

#[test]
fn a_sound_store_is_left_untouched() {
    for files in Sample::SMALL.crashed_and_closed() {
        let dir = files.write();
        assert_eq!(firstseen::repair(&dir).unwrap().to_string(), "nothing to repair");
        assert!(Files::of(&dir) == files && std::fs::read_dir(&dir).unwrap().count() == files.0.len());
    }
}

#[test]
fn only_a_store_that_is_not_in_use_is_repaired() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(firstseen::repair(&dir).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(firstseen::verify(&dir).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(Files::of(&dir).0.is_empty());
    let store = Store::open(&dir).unwrap();
    assert_eq!(firstseen::repair(&dir).unwrap_err().kind(), ErrorKind::InUse);
    assert_eq!(store.insert(Key::new("order-42").unwrap()).unwrap(), Verdict::New);
}
