//! Numbered rounds of writes, and the check that a store holds the first so many.

use std::time::Duration;

use firstseen::{Action, Builder, Durability, Key, Result, Store};

use crate::support::{start, v4, v7};

pub const BOTH_MODES: [Durability; 2] = [Durability::PowerLoss, Durability::ProcessCrash];
const BATCH_KEYS: u64 = 200;
/// A batch, a single insert and a processed message.
const ROUND_KEYS: u64 = BATCH_KEYS + 2;

/// The smallest tables, so that logs are reused and segments sealed and merged all the time.
pub fn options(durability: Durability) -> Builder {
    Store::builder().durability(durability).memory_budget(1 << 20).max_attempts(u32::MAX)
}

pub fn keys_of(round: u64) -> Vec<Key> {
    let time = start() - Duration::from_secs(3600) + Duration::from_millis(round);
    let numbers = round * ROUND_KEYS..(round + 1) * ROUND_KEYS;
    numbers.map(|n| if n % 3 == 0 { v4(n) } else { v7(time, n) }).collect()
}

/// The rounds that the store has to their end.
pub fn rounds_in(store: &Store) -> u64 {
    store.position("rounds").unwrap().unwrap_or(0)
}

pub fn write_round(store: &Store, round: u64) -> Result<()> {
    let keys = keys_of(round);
    let [batch @ .., single, message] = &keys[..] else { unreachable!() };
    store.insert_batch(batch)?;
    let _ = store.insert(*single)?;
    let outcome = store.process(*message, None, |work| {
        let count = work.state().get("count")?.map_or(0, |it| u64::from_le_bytes(it.try_into().unwrap()));
        work.state().put("count", (count + 1).to_le_bytes())?;
        work.send("rounds", round.to_le_bytes())?;
        work.set_position("rounds", round + 1)?;
        Ok([round as u8; 300])
    })?;
    assert_eq!(outcome.action(), Action::Acknowledge, "{outcome:?}");
    Ok(())
}

/// Panics unless the store holds the acknowledged rounds, whole commits only, and nothing else.
/// Returns how many rounds it holds.
#[track_caller]
pub fn check(store: &Store, acknowledged: u64) -> u64 {
    let rounds = rounds_in(store);
    assert!(rounds >= acknowledged, "{acknowledged} rounds were acknowledged, and {rounds} are there");
    let count = store.state().get("count").unwrap().map_or(0, |it| u64::from_le_bytes(it.value.try_into().unwrap()));
    assert_eq!(count, rounds);
    let sent = store.outbox().read(usize::MAX).unwrap();
    assert!(sent.iter().map(|message| u64::from_le_bytes(message.payload[..].try_into().unwrap())).eq(0..rounds));

    // The count shows that none is missing, and some of each round that they are the right ones.
    let unfinished = store.stats().keys.checked_sub(rounds * ROUND_KEYS);
    assert!([0, BATCH_KEYS, BATCH_KEYS + 1, ROUND_KEYS].map(Some).contains(&unfinished), "{unfinished:?} more keys");
    for round in 0..rounds {
        let keys = keys_of(round);
        assert!(keys[keys.len() - 5..].iter().all(|&key| store.contains(key).unwrap()), "round {round}");
    }
    assert!(!store.contains(*keys_of(rounds).last().unwrap()).unwrap());
    rounds
}
