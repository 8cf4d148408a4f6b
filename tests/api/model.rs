//! Random operations against a map, across seals, merges, expiry, restarts and crashes.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use firstseen::{
    Claim, Completion, CompletionKind, Durability, ErrorKind, Fingerprint, Key, Lease, Outcome, Status, Store,
    Unfinished, Verdict,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{TestStore, error_kind, key, v7};

const RETENTION: Duration = Duration::from_secs(800);
const LEASE_TIMEOUT: Duration = Duration::from_secs(1000);
const MAX_ATTEMPTS: u32 = 2;
const KEYS: usize = 12;

#[derive(Clone, Copy, Debug)]
enum End {
    Complete,
    Reject,
    Fail { applied: bool },
    Release { applied: bool },
    Drop,
}

#[derive(Clone, Debug)]
enum Op {
    Insert(Vec<usize>),
    Reserve(Vec<usize>, bool),
    Claim(usize, Option<u8>),
    End(End),
    ProcessBatch(Vec<usize>),
    Forget(usize),
    Retry(usize),
    Acknowledge,
    /// Enough other keys to fill a table.
    Fill,
    Advance(u64),
    Reopen,
    Crash,
}

fn op() -> impl Strategy<Value = Op> {
    let keys = || prop::collection::vec(0..KEYS, 1..4);
    let end = prop_oneof![
        Just(End::Complete),
        Just(End::Reject),
        Just(End::Drop),
        any::<bool>().prop_map(|applied| End::Fail { applied }),
        any::<bool>().prop_map(|applied| End::Release { applied }),
    ];
    prop_oneof![
        4 => keys().prop_map(Op::Insert),
        2 => (keys(), any::<bool>()).prop_map(|(keys, commit)| Op::Reserve(keys, commit)),
        24 => (0..KEYS, prop::option::weighted(0.3, 0..2_u8)).prop_map(|(key, payload)| Op::Claim(key, payload)),
        10 => end.prop_map(Op::End),
        2 => keys().prop_map(Op::ProcessBatch),
        8 => (0..KEYS).prop_map(Op::Forget),
        4 => (0..KEYS).prop_map(Op::Retry),
        2 => Just(Op::Acknowledge),
        1 => Just(Op::Fill),
        5 => prop_oneof![1..100_u64, 100..1200_u64].prop_map(Op::Advance),
        3 => Just(Op::Reopen),
        1 => Just(Op::Crash),
    ]
}

struct Entry {
    status: Status,
    changed: SystemTime,
    /// A live lease carries its record forward, so it may be kept from as late as this.
    kept_from: SystemTime,
}

struct Model {
    /// Each lease with the record from before it. Dropped before the store.
    leases: VecDeque<(Lease, Unfinished)>,
    store: TestStore,
    keys: Vec<Key>,
    entries: HashMap<Key, Entry>,
    /// The token and the timeout of each key's latest lease.
    holds: HashMap<Key, (u64, SystemTime)>,
    state: BTreeMap<String, Vec<u8>>,
    outbox: VecDeque<Key>,
    fills: u64,
    reached: BTreeSet<&'static str>,
}

impl Model {
    fn new() -> Self {
        let builder = Store::builder().retention(RETENTION).lease_timeout(LEASE_TIMEOUT).max_attempts(MAX_ATTEMPTS);
        let store = TestStore::with(builder.memory_budget(1 << 20).durability(Durability::ProcessCrash));
        let make = |index| match index % 3 {
            0 => key(index),
            _ => v7(store.clock.now() - Duration::from_secs(index * index), index),
        };
        let keys = (0..KEYS as u64).map(make).collect();
        let (leases, entries, holds, state, outbox, reached) = Default::default();
        Self { leases, store, keys, entries, holds, state, outbox, fills: 0, reached }
    }

    fn reach(&mut self, what: &'static str) {
        self.reached.insert(what);
    }

    fn set(&mut self, key: Key, status: Status) {
        let now = self.store.clock.now();
        self.entries.insert(key, Entry { status, changed: now, kept_from: now });
        self.holds.remove(&key);
    }

    fn status(&self, key: Key) -> Option<Status> {
        self.entries.get(&key).map(|entry| entry.status.clone())
    }

    fn is_held(&self, key: Key) -> bool {
        self.holds.get(&key).is_some_and(|(_, until)| self.store.clock.now() < *until)
    }

    fn verdict(&self, key: Key) -> Verdict {
        match self.status(key) {
            _ if self.is_held(key) => Verdict::InFlight,
            None if key.time().is_some() && key.time() <= self.store.horizon() => Verdict::Expired,
            Some(Status::Seen | Status::Completed { .. }) => Verdict::Duplicate,
            Some(Status::Unfinished(it)) if it.poisoned => Verdict::InFlight,
            _ => Verdict::New,
        }
    }

    fn unfinished(&self, key: Key) -> Unfinished {
        if let Some(Status::Unfinished(it)) = self.status(key) { it } else { Unfinished::default() }
    }

    fn judge(&mut self, keys: &[Key], verdicts: &[Verdict], record: bool) {
        let mut new = Vec::new();
        for (&key, &verdict) in keys.iter().zip(verdicts) {
            assert_eq!(verdict, if new.contains(&key) { Verdict::Duplicate } else { self.verdict(key) });
            new.extend((verdict == Verdict::New).then_some(key));
        }
        for key in new {
            self.holds.remove(&key);
            if record {
                self.set(key, Status::Seen);
            }
        }
    }

    fn claim(&mut self, key: Key, fingerprint: Option<Fingerprint>) {
        let stored = match self.status(key) {
            Some(Status::Completed { fingerprint, .. } | Status::Unfinished(Unfinished { fingerprint, .. })) => {
                fingerprint
            }
            _ => None,
        };
        let mismatch = stored.zip(fingerprint).is_some_and(|(a, b)| a != b);
        let reached = match (self.store.claim(key, fingerprint).unwrap(), self.verdict(key), mismatch) {
            (Claim::Mismatch, _, true) => "mismatch",
            (Claim::Expired, Verdict::Expired, false) => "expired",
            (Claim::InFlight, Verdict::InFlight, false) if self.is_held(key) => "in flight",
            (Claim::Poisoned, Verdict::InFlight, false) if !self.is_held(key) => "poisoned",
            (Claim::Completed(done), Verdict::Duplicate, false) => match self.status(key) {
                Some(Status::Completed { completion, .. }) if completion == done => "replayed",
                Some(Status::Seen) if done.kind() == CompletionKind::NoResult => "no result",
                status => panic!("{done:?} for {status:?}"),
            },
            (Claim::Acquired(lease), Verdict::New, false) => {
                let before = Unfinished { fingerprint: stored.or(fingerprint), ..self.unfinished(key) };
                assert_eq!((lease.attempt(), lease.in_doubt()), (before.attempts + 1, before.in_doubt));
                assert!(self.holds.values().all(|(token, _)| *token < lease.token()));
                let reached = if before.in_doubt { "in doubt" } else { "acquired" };
                self.set(key, after(&before, true, true));
                self.holds.insert(key, (lease.token(), self.store.clock.now() + LEASE_TIMEOUT));
                self.leases.push_back((lease, before));
                reached
            }
            unexpected => panic!("{unexpected:?}"),
        };
        self.reach(reached);
    }

    fn end(&mut self, end: End) {
        let Some((mut lease, before)) = self.leases.pop_front() else { return };
        let (key, value) = (lease.key(), lease.token().to_le_bytes());
        let still_held = self.holds.get(&key).is_some_and(|(token, _)| *token == lease.token());
        lease.state().put(&key.to_string(), value).unwrap();
        let message = lease.send("topic", "").unwrap();
        let vouched = |lease: Lease, applied| if applied { lease } else { lease.nothing_applied() };
        let completed = |kind| Status::Completed {
            fingerprint: before.fingerprint,
            attempts: before.attempts + 1,
            completion: Completion::new(kind, value),
        };
        let (result, status) = match end {
            End::Complete => (lease.complete(value).map_err(Into::into), completed(CompletionKind::Success)),
            End::Reject => (lease.reject(value).map_err(Into::into), completed(CompletionKind::Rejection)),
            End::Fail { applied } => (vouched(lease, applied).fail(), after(&before, true, applied)),
            End::Release { applied } => (vouched(lease, applied).release(), after(&before, false, applied)),
            End::Drop => return self.holds.retain(|held, _| !(still_held && *held == key)),
        };
        if !still_held {
            assert_eq!(error_kind(result), ErrorKind::LeaseLost);
            return self.reach("taken over");
        }
        result.unwrap();
        if matches!(status, Status::Completed { .. }) {
            self.state.insert(key.to_string(), value.into());
            self.outbox.push_back(message);
        }
        self.set(key, status);
    }

    fn process_batch(&mut self, keys: &[Key]) {
        let outcomes = self
            .store
            .process_batch(keys.to_vec(), |_, work| Ok(work.state().delete(&keys[0].to_string()).map(|()| "")?));
        for (&key, outcome) in keys.iter().zip(outcomes.unwrap()) {
            match (outcome, self.verdict(key)) {
                (Outcome::Processed(completion), Verdict::New) => {
                    let Unfinished { fingerprint, attempts, .. } = self.unfinished(key);
                    self.set(key, Status::Completed { fingerprint, attempts: attempts + 1, completion });
                    self.state.remove(&keys[0].to_string());
                }
                (Outcome::Duplicate(_), Verdict::Duplicate) | (Outcome::Expired, Verdict::Expired) => {}
                (Outcome::InFlight | Outcome::Poisoned(None), Verdict::InFlight) => {}
                unexpected => panic!("{unexpected:?}"),
            }
        }
    }

    fn retry(&mut self, key: Key) {
        let revived = match self.verdict(key) {
            Verdict::Expired => Some(Unfinished { in_doubt: true, ..Unfinished::default() }),
            Verdict::InFlight => Some(Unfinished { attempts: 0, poisoned: false, ..self.unfinished(key) }),
            _ => None,
        };
        assert_eq!(self.store.retry(key).unwrap(), revived.is_some());
        if let Some(revived) = revived {
            self.set(key, Status::Unfinished(revived));
            self.reach("retried");
        }
    }

    /// Between 1 and 1.25 retentions a record may be there or not, and the model follows the store.
    fn advance(&mut self, by: Duration) {
        self.store.clock.advance(by);
        let (now, horizon) = (self.store.clock.now(), self.store.horizon());
        assert!(horizon <= Some(now - RETENTION));
        self.entries.retain(|key, entry| {
            let present = self.store.inspect(*key).unwrap().status.is_some();
            if self.holds.contains_key(key) {
                entry.kept_from = now;
            }
            if present {
                assert!(now <= entry.kept_from + RETENTION.mul_f64(1.25), "kept for too long");
            } else {
                assert!(now >= entry.changed + RETENTION && !self.holds.contains_key(key), "dropped early");
                assert!(key.time() <= horizon, "it would be new again");
            }
            present
        });
    }

    fn apply(&mut self, op: Op) {
        let pick = |indices: Vec<usize>| indices.into_iter().map(|index| self.keys[index]).collect::<Vec<_>>();
        match op {
            Op::Insert(indices) => {
                let keys = pick(indices);
                let single = (keys.len() == 1).then(|| vec![self.store.insert(keys[0]).unwrap()]);
                self.judge(&keys, &single.unwrap_or_else(|| self.store.insert_batch(&keys).unwrap()), true);
            }
            Op::Reserve(indices, commit) => {
                let keys = pick(indices);
                let reservation = self.store.reserve_batch(&keys).unwrap();
                self.judge(&keys, reservation.verdicts(), commit);
                if commit {
                    reservation.commit().unwrap();
                }
            }
            Op::Claim(index, payload) => self.claim(self.keys[index], payload.map(|byte| Fingerprint::of([byte]))),
            Op::End(end) => self.end(end),
            Op::ProcessBatch(indices) => self.process_batch(&pick(indices)),
            Op::Forget(index) | Op::Retry(index) if self.is_held(self.keys[index]) => {
                assert_eq!(error_kind(self.store.forget(self.keys[index])), ErrorKind::InFlight);
                assert_eq!(error_kind(self.store.retry(self.keys[index])), ErrorKind::InFlight);
            }
            Op::Forget(index) => {
                self.store.forget(self.keys[index]).unwrap();
                self.set(self.keys[index], Status::Forgotten);
            }
            Op::Retry(index) => self.retry(self.keys[index]),
            Op::Acknowledge => {
                self.store.outbox().acknowledge(&self.store.outbox().read(1).unwrap()).unwrap();
                self.outbox.pop_front();
            }
            Op::Fill => {
                let filler: Vec<_> =
                    (self.fills..self.fills + 5000).map(|serial| self.store.fresh(1000 + serial)).collect();
                assert!(self.store.insert_batch(&filler).unwrap().iter().all(|&verdict| verdict == Verdict::New));
                self.fills += 5000;
            }
            Op::Advance(seconds) => self.advance(Duration::from_secs(seconds)),
            Op::Reopen | Op::Crash => {
                let crashed = matches!(op, Op::Crash).then(|| self.store.after_crash());
                self.leases.clear();
                self.holds.clear();
                match crashed {
                    Some(crashed) => self.store = crashed,
                    None => self.store.reopen(),
                }
                self.advance(Duration::ZERO);
            }
        }
    }

    fn check(&self) {
        for &key in &self.keys {
            assert_eq!(self.store.inspect(key).unwrap().status, self.status(key));
            assert_eq!(self.store.contains(key).unwrap(), self.verdict(key) == Verdict::Duplicate);
        }
        let state = self.store.state().list("").map(Result::unwrap).map(|(name, it)| (name, it.value));
        assert_eq!(state.collect::<BTreeMap<_, _>>(), self.state);
        assert_eq!(
            self.store.outbox().read(1000).unwrap().iter().map(|it| it.id).collect::<VecDeque<_>>(),
            self.outbox
        );
    }
}

fn after(before: &Unfinished, counted: bool, in_doubt: bool) -> Status {
    let attempts = before.attempts + u32::from(counted);
    Status::Unfinished(Unfinished { attempts, in_doubt, poisoned: attempts == MAX_ATTEMPTS, ..before.clone() })
}

#[test]
fn the_store_behaves_like_the_model() {
    let reached = std::cell::RefCell::new(BTreeSet::new());
    let config = Config { cases: 40, rng_seed: RngSeed::Fixed(9562), failure_persistence: None, ..Config::default() };
    let run = |ops: Vec<Op>| {
        let mut model = Model::new();
        for op in ops {
            model.apply(op);
            model.check();
        }
        reached.borrow_mut().append(&mut model.reached);
        Ok(())
    };
    TestRunner::new(config).run(&prop::collection::vec(op(), 1..250), run).unwrap();
    let every_state = [
        "acquired",
        "expired",
        "in doubt",
        "in flight",
        "mismatch",
        "no result",
        "poisoned",
        "replayed",
        "retried",
        "taken over",
    ];
    assert_eq!(reached.into_inner(), every_state.into());
}
