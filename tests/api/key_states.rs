//! The manual's table of what `insert`, `contains` and `claim` answer in every state is true.

use std::any::Any;
use std::time::Duration;

use firstseen::{Claim, Fingerprint, Key, Lease, ManualClock, Result, Store};

const MANUAL: &str = include_str!("../../docs/receiver.md");
const LEASE_TIMEOUT: Duration = Duration::from_secs(30);

#[test]
fn every_row_holds() -> Result<()> {
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| The key is | `insert` |"));
    let rows: Vec<_> = table.skip(2).take_while(|line| line.starts_with('|')).collect();
    assert_eq!(rows.len(), 15);
    for row in rows {
        let state = row.split('|').nth(1).unwrap().trim();
        let answers = [
            ask(state, |store, key| Ok(format!("`{:?}`", store.insert(key)?)))?,
            ask(state, |store, key| Ok(store.contains(key)?.to_string()))?,
            ask(state, |store, key| store.claim(key, Some(Fingerprint::of("payload"))).map(describe))?,
            ask(state, |store, key| store.claim(key, Some(Fingerprint::of("another"))).map(describe))?,
        ];
        assert_eq!(format!("| {state} | {} |", answers.join(" | ")), row);
    }
    Ok(())
}

fn ask(state: &str, question: impl Fn(&Store, Key) -> Result<String>) -> Result<String> {
    let key = if state.ends_with("any other key") { Key::new("order-42")? } else { Key::new(uuid::Uuid::now_v7())? };
    let (dir, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
    let store = Store::builder().clock(&clock).max_attempts(2).lease_timeout(LEASE_TIMEOUT).open(&dir)?;
    let _held = enter(state, &store, &clock, key)?;
    question(&store, key)
}

/// Puts the key into the state, and returns whatever keeps it there.
fn enter(state: &str, store: &Store, clock: &ManualClock, key: Key) -> Result<Box<dyn Any>> {
    let lease = || -> Lease {
        let Ok(Claim::Acquired(lease)) = store.claim(key, Some(Fingerprint::of("payload"))) else { panic!("{state}") };
        lease
    };
    match state.trim_end_matches(", then retried") {
        "unknown" => {}
        "inserted" => drop(store.insert_batch(&[key])?),
        "reserved" => return Ok(Box::new(store.reserve_batch(&[key])?)),
        "leased" => return Ok(Box::new(lease())),
        "leased, past the timeout" => {
            let held = lease();
            clock.advance(2 * LEASE_TIMEOUT);
            return Ok(Box::new(held));
        }
        "failed or released" => lease().fail().and_then(|()| lease().release())?,
        "released with nothing applied" => lease().nothing_applied().release()?,
        "poisoned" => lease().fail().and_then(|()| lease().fail())?,
        "completed" => lease().complete("")?,
        "rejected" => lease().reject("")?,
        "forgotten" => {
            lease().complete("")?;
            store.forget(key)?;
        }
        "aged out, a UUIDv7" | "aged out, any other key" => {
            lease().complete("")?;
            clock.advance(Duration::from_secs(10 * 86_400));
        }
        _ => panic!("no such state: {state}"),
    }
    if state.ends_with("then retried") {
        assert!(store.retry(key)?);
    }
    Ok(Box::new(()))
}

fn describe(claim: Claim) -> String {
    match claim {
        Claim::Acquired(lease) => format!("`Acquired`{}", if lease.in_doubt() { ", in doubt" } else { "" }),
        Claim::Completed(done) => format!("`Completed`, `{:?}`", done.kind()),
        refusal => format!("`{refusal:?}`"),
    }
}
