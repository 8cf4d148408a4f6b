//! A store with every kind of record, and what it should answer.
//!
//! It is written in four rounds. The first has expired, the next two are in buckets of their own, and
//! the last is in the log until the store is closed. Each round replaces records of the one before.

use std::path::Path;
use std::time::{Duration, SystemTime};

use firstseen::{
    Builder, Claim, Completion, CompletionKind, Error, Fingerprint, Key, Lease, ManualClock, Outgoing, Record, Request,
    Status, Store, Unfinished,
};

use crate::files::{Files, eventually};
use crate::support::{DAY, HOUR, YEAR, start, text, v7};

const LAST_ROUND: u64 = 3;

#[derive(Clone, Copy)]
pub struct Sample {
    /// How many plain keys of each kind, and how many state values, a round writes.
    pub bulk: u64,
    /// Whether its outbox messages have record keys and headers, which format version 1 lacks.
    pub has_headers: bool,
}

fn time_of_round(round: u64) -> SystemTime {
    start() + [Duration::ZERO, 2 * DAY, 2 * DAY + 6 * HOUR, 2 * DAY + 12 * HOUR][round as usize]
}

/// Keys that go through a claim are UUIDv7s in odd rounds, and text in even ones.
fn named(name: &str, round: u64) -> Key {
    if round % 2 == 1 { v7(time_of_round(round), 0).scoped(name) } else { text(format!("{name}/{round}")) }
}

fn fingerprint() -> Option<Fingerprint> {
    Some(Fingerprint::of(b"two coffees"))
}

pub fn lease(store: &Store, request: impl Into<Request>) -> Lease {
    match store.claim_with(request.into()).unwrap() {
        Claim::Acquired(lease) => lease,
        refused => panic!("no lease: {refused:?}"),
    }
}

impl Sample {
    pub const SMALL: Self = Self { bulk: 3, has_headers: true };
    /// Its segments have several pages.
    pub const LARGE: Self = Self { bulk: 500, has_headers: true };

    /// Options whose clock stands at the last round.
    pub fn options() -> Builder {
        Store::builder().clock(&ManualClock::starting_at(time_of_round(LAST_ROUND)))
    }

    /// Its files after a crash, and after a clean close.
    pub fn crashed_and_closed(self) -> [Files; 2] {
        let dir = tempfile::tempdir().unwrap();
        let store = self.write(dir.path());
        let mut crashed = Files::of(&dir);
        eventually("no file is half made", || {
            crashed = Files::of(&dir);
            let data_files = crashed.named(".segment").len() + crashed.named(".wal").len();
            firstseen::verify(crashed.write()).unwrap().files == data_files as u64 && crashed.named(".next").is_empty()
        });
        drop(store);
        [crashed, Files::of(&dir)]
    }

    pub fn write(self, dir: &Path) -> Store {
        let clock = ManualClock::starting_at(start());
        let options = Store::builder().clock(&clock).retention(DAY).max_attempts(2);
        let mut store = options.open(dir).unwrap();
        store.import([Record::Lost(Self::lost_time(), Self::lost_time())]).unwrap();
        for round in 0..=LAST_ROUND {
            drop(store);
            clock.advance(time_of_round(round).duration_since(clock.now()).unwrap());
            store = options.open(dir).unwrap();
            self.write_round(&store, round);
        }
        store
    }

    fn write_round(self, store: &Store, round: u64) {
        for keys in self.plain_keys(round).chunks(100) {
            let _ = store.insert_batch(keys).unwrap();
        }
        let mut work = lease(store, (named("completed", round), fingerprint()));
        for (name, value) in self.state_of(round) {
            work.state().put(&name, value).unwrap();
        }
        work.state().put(&format!("passing/{round}"), "soon deleted").unwrap();
        work.state().delete(&format!("passing/{}", round.wrapping_sub(1))).unwrap();
        let receipt = Outgoing::new("receipts", format!("receipt {round}"));
        work.send_message(if self.has_headers { receipt.key("alice").header("ce_type", "paid") } else { receipt })
            .unwrap();
        work.set_position("orders/3", 1000 + round).unwrap();
        work.complete("thank you").unwrap();

        lease(store, named("rejected", round)).reject("no funds").unwrap();
        lease(store, Request::new(named("failed", round)).label("order-42")).fail().unwrap();
        (0..2).for_each(|_| lease(store, named("poisoned", round)).fail().unwrap());
        store.forget(named("forgotten", round)).unwrap();
        lease(store, named("completed later", round)).nothing_applied().release().unwrap();
        store.forget(named("inserted later", round)).unwrap();
        if round > 1 {
            lease(store, named("completed later", round - 1)).complete("at last").unwrap();
            let _ = store.insert(named("inserted later", round - 1)).unwrap();
            store.outbox().acknowledge(&store.outbox().read(1).unwrap()).unwrap();
        }
    }

    fn plain_keys(self, round: u64) -> Vec<Key> {
        let time = time_of_round(round);
        let timed = (0..self.bulk).map(|n| v7(time - Duration::from_millis(n), n));
        let untimed = (0..self.bulk).map(|n| text(format!("plain/{round}/{n}")));
        timed.chain(untimed).chain([v7(time - HOUR, 0), v7(time + 200 * YEAR, 0)]).collect()
    }

    fn state_of(self, round: u64) -> impl Iterator<Item = (String, String)> {
        let accounts = (0..self.bulk.div_ceil(4)).map(move |n| format!("account/{round}/{n:03}"));
        accounts.chain(["total".to_owned()]).map(move |name| (name, format!("as of round {round}")))
    }

    fn lost_time() -> SystemTime {
        start() + DAY
    }

    /// A key that has been dropped, and one from a range that is listed as lost.
    pub fn expired_keys() -> [Key; 2] {
        [v7(start(), 0), v7(Self::lost_time(), 0)]
    }

    pub fn keys(self) -> Vec<(Key, Status)> {
        let completed = |fingerprint, kind, result: &str| Status::Completed {
            fingerprint,
            attempts: 1,
            completion: Completion::new(kind, result),
        };
        let failed = |attempts, poisoned, label: &str| {
            let label = label.to_owned();
            Status::Unfinished(Unfinished { fingerprint: None, attempts, in_doubt: true, poisoned, label })
        };
        let of_round = |round| {
            let (completed_later, inserted_later) = match round {
                LAST_ROUND => (Status::Unfinished(Unfinished::default()), Status::Forgotten),
                _ => (completed(None, CompletionKind::Success, "at last"), Status::Seen),
            };
            let claimed = [
                ("completed", completed(fingerprint(), CompletionKind::Success, "thank you")),
                ("rejected", completed(None, CompletionKind::Rejection, "no funds")),
                ("failed", failed(1, false, "order-42")),
                ("poisoned", failed(2, true, "")),
                ("forgotten", Status::Forgotten),
                ("completed later", completed_later),
                ("inserted later", inserted_later),
            ];
            let plain = self.plain_keys(round).into_iter().map(|key| (key, Status::Seen));
            plain.chain(claimed.map(|(name, status)| (named(name, round), status)))
        };
        (1..=LAST_ROUND).flat_map(of_round).collect()
    }

    /// Panics if the state or the position is wrong, unless reading them fails.
    pub fn check_state(self, store: &Store) -> Result<(), Error> {
        let mut expected: std::collections::BTreeMap<_, _> =
            (0..=LAST_ROUND).flat_map(|it| self.state_of(it)).collect();
        expected.insert(format!("passing/{LAST_ROUND}"), "soon deleted".to_owned());
        let listed = store.state().list("").map(|it| it.map(|(name, it)| (name, String::from_utf8(it.value).unwrap())));
        assert_eq!(listed.collect::<Result<Vec<_>, _>>()?, Vec::from_iter(expected));
        assert_eq!(store.state().get("total")?.unwrap().value, b"as of round 3");
        assert_eq!(store.position("orders/3")?, Some(1000 + LAST_ROUND));
        Ok(())
    }

    /// Panics if the outbox is wrong, unless reading it fails.
    pub fn check_outbox(self, store: &Store) -> Result<(), Error> {
        let messages = store.outbox().read(10)?;
        for message in &messages {
            assert_eq!(message.key.as_deref(), self.has_headers.then_some(&b"alice"[..]));
            assert_eq!(message.headers, Vec::from_iter(self.has_headers.then(|| ("ce_type".into(), "paid".into()))));
        }
        let waiting: Vec<_> = messages.into_iter().map(|it| (it.topic, it.payload)).collect();
        assert_eq!(waiting, [b"receipt 2", b"receipt 3"].map(|payload| ("receipts".to_owned(), payload.to_vec())));
        Ok(())
    }

    /// Panics at any wrong answer, and returns the errors that stood in for answers.
    pub fn check(self, store: &Store, keys: &[(Key, Status)]) -> Vec<Error> {
        let check_key = |(key, status): &(Key, Status)| {
            store.inspect(*key).map(|found| assert_eq!(found.status.as_ref(), Some(status), "{key}"))
        };
        let check_expired = |key| store.inspect(key).map(|found| assert!(found.expired, "{key}"));
        let results = keys.iter().map(check_key).chain(Self::expired_keys().map(check_expired));
        results.chain([self.check_state(store), self.check_outbox(store)]).filter_map(Result::err).collect()
    }

    #[track_caller]
    pub fn assert_whole(self, store: &Store) {
        let keys = self.keys();
        let errors = self.check(store, &keys);
        assert!(errors.is_empty(), "{errors:?}");
        assert_eq!(store.stats().keys, keys.iter().filter(|(_, status)| *status != Status::Forgotten).count() as u64);
    }
}
