//! Claiming all of a batch's keys in one commit.

use std::sync::Arc;

use super::{Batch, Place, waiting};
use crate::commit::Commit;
use crate::engine::{Halt, Lsn, Wait};
use crate::error::Result;
use crate::receiver::batch_keys::{BatchKeys, Firsts};
use crate::receiver::claim::Refusal;
use crate::receiver::{Fingerprint, Receiver, Request};

/// The change for a claim with a fingerprint and no label.
const CLAIM_BYTES: usize = 42;

impl Receiver {
    pub async fn claim_batch(self: &Arc<Self>, requests: Vec<Request>, wait: Wait) -> Result<Batch> {
        requests.iter().try_for_each(Request::check)?;
        let keys = BatchKeys::new(self, requests.iter().map(Request::key))?;
        let (places, lsn) = self.engine.waiter.run(wait, || self.try_claim_batch(&requests, &keys)).await?;
        // If the caller gives up during the wait, dropping this takes the claims back.
        let batch = Batch::new(Arc::clone(self), places, lsn);
        self.engine.waiter.wait_durable(wait, lsn).await?;
        for (request, place) in requests.iter().zip(&batch.places) {
            if let Place::Refused(refusal) = place {
                self.count_refusal(request.key, refusal);
            }
        }
        Ok(batch)
    }

    fn try_claim_batch(&self, requests: &[Request], keys: &BatchKeys) -> Result<(Vec<Place>, Lsn), Halt> {
        let (mut firsts, mut places) = (Firsts::new(keys), Vec::with_capacity(requests.len()));
        let changes = &mut Vec::with_capacity(requests.len() * CLAIM_BYTES);
        self.engine.writer.look_up(&keys.ids, &keys.hashes, |txn, lookup| {
            let mut any_held = false;
            for (index, request) in requests.iter().enumerate() {
                let state = txn.key_state(lookup, index);
                any_held |= state.lock.is_some();
                places.push(match self.decide(request, &state)? {
                    Err(refusal) => Place::Refused(refusal),
                    Ok(grant) => match firsts.add(index) {
                        None => Place::Waiting(grant),
                        Some(first) if Fingerprint::differ(requests[first].fingerprint, request.fingerprint) => {
                            Place::Refused(Refusal::Mismatch)
                        }
                        Some(first) => Place::Twin(first),
                    },
                });
            }
            // Also for a key that is in doubt already, whose old record expiry may be about to drop.
            for grant in waiting(&places) {
                grant.after(self, false, true).encode_change(grant.key.id(), grant.had_record, changes);
            }
            if waiting(&places).any(|grant| !grant.had_record) {
                self.engine.writer.check_budget(changes.len())?;
            }
            if !changes.is_empty() {
                txn.commit(Commit::Changes(changes))?;
            }
            let first_token = self.engine.catalog.next_sequences(waiting(&places).count());
            let grants =
                places.iter_mut().filter_map(|it| if let Place::Waiting(grant) = it { Some(grant) } else { None });
            for (grant, token) in grants.zip(first_token..) {
                grant.token = token;
                match any_held {
                    true => txn.set_key_lock(grant.key.id(), self.hold_for(token)),
                    false => txn.add_key_lock(grant.key.id(), self.hold_for(token)),
                }
            }
            Ok((places, txn.lsn()))
        })
    }
}
