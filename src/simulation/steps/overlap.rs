//! Async inserts that overlap on a few keys, are answered or cancelled in any order, and meet other calls meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::{Pin, pin};
use std::task::Poll;

use super::claims::check_claim;
use crate::key::Id;
use crate::simulation::coverage::Reached;
use crate::simulation::executor::{finish, poll, poll_past_room};
use crate::simulation::harness::{Simulation, Step};
use crate::simulation::model::{Ending, Serial};
use crate::{Key, Result, Status, Store, Verdict};

struct Overlap<'s> {
    store: &'s Store,
    keys: Vec<Key>,
    inserts: BTreeMap<Serial, Insert<'s>>,
    /// The keys that are recorded, though no caller has been told `New`.
    offers: BTreeMap<Id, Offer>,
}

struct Insert<'s> {
    call: Pin<Box<dyn Future<Output = Result<Vec<Verdict>>> + 's>>,
    keys: Vec<Key>,
    /// What it should answer if it returned now.
    expected: Vec<Verdict>,
    /// How many commits its answer rests on.
    commits: usize,
}

struct Offer {
    /// The key's status if it is taken back.
    replaced: Status,
    waiters: BTreeSet<Serial>,
    commits: usize,
}

pub(super) fn overlap(sim: &mut Simulation<'_>) -> Step {
    let (store, keys) = (sim.store(), sim.keys(4)?);
    let mut overlap = Overlap { store: &store, keys, inserts: BTreeMap::new(), offers: BTreeMap::new() };
    overlap.start_insert(sim)?;
    for _ in 0..sim.inputs.rng.u8(..8) {
        let key = overlap.keys[sim.inputs.rng.usize(..4)];
        match sim.inputs.rng.u8(..10) {
            0..3 => overlap.start_insert(sim),
            3..5 => overlap.end_insert(sim),
            5 | 6 => overlap.insert_blocking(sim, key),
            7 => overlap.contains(sim, key),
            8 => overlap.claim(sim, key),
            _ => overlap.reserve(sim, key),
        }?;
    }
    while !overlap.inserts.is_empty() {
        overlap.end_insert(sim)?;
    }
    Ok(())
}

impl Overlap<'_> {
    fn start_insert(&mut self, sim: &mut Simulation<'_>) -> Step {
        let (store, rng) = (self.store, &mut sim.inputs.rng);
        let keys: Vec<_> = (0..rng.u8(1..5)).map(|_| self.keys[rng.usize(..4)]).collect();
        let owned = keys.clone();
        let mut call = Box::pin(async move {
            match owned[..] {
                [key] => store.insert_async(key).await.map(|verdict| vec![verdict]),
                _ => store.insert_batch_async(&owned).await,
            }
        });
        let mut polled = poll(store, call.as_mut());
        if store.0.engine.waiter.is_asked_for_room() {
            store.0.engine.waiter.serve_by_hand();
            if sim.inputs.one_in(4) {
                return sim.dropped(call);
            }
            polled = poll_past_room(store, call.as_mut());
        }

        let (serial, (mut expected, new)) = (sim.model.next_serial(), sim.model.verdicts(&keys));
        let replaced = |key| sim.model.status(key).filter(|it| matches!(it, Status::Unfinished(_))).cloned();
        let replaced: Vec<_> = new.iter().map(|&key| replaced(key).unwrap_or(Status::Forgotten)).collect();
        sim.model.record(&new, &Status::Seen);
        for (key, replaced) in new.iter().zip(replaced) {
            self.offers
                .insert(key.id(), Offer { replaced, waiters: BTreeSet::new(), commits: sim.model.history.submitted });
        }
        let mut commits = 0;
        for (key, verdict) in keys.iter().zip(&mut expected) {
            if let Some(offer) = self.offers.get_mut(&key.id())
                && offer.waiters.insert(serial)
            {
                (*verdict, commits) = (Verdict::New, commits.max(offer.commits));
            }
        }
        let insert = Insert { call, keys, expected, commits };
        match polled {
            Poll::Ready(verdicts) => self.check_answer(sim, serial, &insert, verdicts),
            Poll::Pending => {
                self.inserts.insert(serial, insert);
                sim.value(Ok(()))
            }
        }
    }

    fn end_insert(&mut self, sim: &mut Simulation<'_>) -> Step {
        let Some(&serial) = sim.inputs.rng.choice(self.inserts.keys()) else { return Ok(()) };
        let mut insert = self.inserts.remove(&serial).expect("it was just chosen");
        if sim.inputs.rng.bool() {
            let verdicts = finish(self.store, &mut insert.call);
            return self.check_answer(sim, serial, &insert, verdicts);
        }
        sim.coverage.add(Reached::CancelledInsert, 1);
        let is_left_alone = |_: &Id, offer: &mut Offer| offer.waiters.remove(&serial) && offer.waiters.is_empty();
        for (id, offer) in self.offers.extract_if(.., is_left_alone) {
            sim.model.record(&[Key::from_id(id)], &offer.replaced);
        }
        sim.dropped(insert)
    }

    fn check_answer(
        &mut self,
        sim: &mut Simulation<'_>,
        serial: Serial,
        insert: &Insert<'_>,
        verdicts: Result<Vec<Verdict>>,
    ) -> Step {
        assert_eq!(sim.value(verdicts)?, insert.expected, "{:?}", insert.keys);
        sim.model.acknowledge_first(insert.commits);
        for &key in &insert.keys {
            if self.offers.get(&key.id()).is_some_and(|offer| offer.waiters.contains(&serial)) {
                self.end_offer(sim, key, Verdict::Duplicate);
            }
        }
        Ok(())
    }

    /// Has the inserts that wait for the key answer `verdict` for it. Gives the offer, if there was one.
    fn end_offer(&mut self, sim: &mut Simulation<'_>, key: Key, verdict: Verdict) -> Option<Offer> {
        let offer = self.offers.remove(&key.id())?;
        for (_, insert) in self.inserts.iter_mut().filter(|(serial, _)| offer.waiters.contains(serial)) {
            sim.coverage.add(Reached::InsertLostItsNew, 1);
            let copies = insert.keys.iter().zip(&mut insert.expected).filter(|(it, _)| **it == key);
            copies.for_each(|(_, expected)| *expected = verdict);
        }
        Some(offer)
    }

    fn take_back(&mut self, sim: &mut Simulation<'_>, key: Key) {
        if let Some(offer) = self.end_offer(sim, key, Verdict::InFlight) {
            sim.model.record(&[key], &offer.replaced);
        }
    }

    fn insert_blocking(&mut self, sim: &mut Simulation<'_>, key: Key) -> Step {
        let (expected, new) = sim.model.verdicts(&[key]);
        sim.model.record(&new, &Status::Seen);
        let expected = self.end_offer(sim, key, Verdict::Duplicate).map_or(expected[0], |_| Verdict::New);
        assert_eq!(sim.value(self.store.insert(key))?, expected, "{key}");
        sim.model.acknowledge_keys(&[key]);
        Ok(())
    }

    fn contains(&mut self, sim: &mut Simulation<'_>, key: Key) -> Step {
        let expected = sim.model.verdict(key) == Verdict::Duplicate && !self.offers.contains_key(&key.id());
        assert_eq!(sim.value(finish(self.store, self.store.contains_async(key)))?, expected, "{key}");
        sim.model.acknowledge_keys(&[key]);
        Ok(())
    }

    fn claim(&mut self, sim: &mut Simulation<'_>, key: Key) -> Step {
        self.take_back(sim, key);
        let (request, expected) = sim.request(key);
        expected.iter().for_each(|attempt| sim.model.start_alone(attempt));
        let mut call = Box::pin(self.store.claim_with_async(request));
        let claim = match poll_past_room(self.store, call.as_mut()) {
            Poll::Ready(claim) => claim,
            Poll::Pending if sim.inputs.rng.bool() => finish(self.store, call),
            Poll::Pending => {
                sim.coverage.note(Reached::CancelledClaim, expected.is_ok());
                if let Ok(attempt) = &expected {
                    sim.model.settle(
                        attempt,
                        &Ending::Unfinished { counted: false, in_doubt: attempt.before.in_doubt },
                        None,
                    );
                }
                return sim.dropped(call);
            }
        };
        check_claim(sim, key, claim, expected)
    }

    /// Reserves the key, and frees it by a drop or by cancelling the call.
    fn reserve(&mut self, sim: &mut Simulation<'_>, key: Key) -> Step {
        self.take_back(sim, key);
        let (keys, expected) = ([key], sim.model.verdict(key));
        if expected == Verdict::New {
            // This may take over a lease that has timed out.
            sim.model.holds.remove(&key.id());
        }
        let mut call = pin!(self.store.reserve_batch_async(&keys));
        let reservation = match poll_past_room(self.store, call.as_mut()) {
            Poll::Ready(reservation) => reservation,
            Poll::Pending if sim.inputs.rng.bool() => finish(self.store, call),
            Poll::Pending => return sim.value(Ok(())),
        };
        assert_eq!(sim.value(reservation)?.verdicts(), [expected], "{key}");
        sim.model.acknowledge_keys(&keys);
        Ok(())
    }
}
