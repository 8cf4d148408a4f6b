//! firstseen, with its default settings.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use firstseen::{ManualClock, Outcome, Store, Verdict};

use super::{Contestant, Engine, Handler, Pending, Setup};
use crate::ticker::Ticker;
use crate::workload::{Messages, Shape, wait_for_background_work};

pub const INSERTING: Contestant = Contestant::new("firstseen", |dir, setup| open(dir, setup, false));
pub const RESERVING: Contestant = Contestant::new("firstseen, reserve", |dir, setup| open(dir, setup, true));

struct Ours {
    store: Store,
    ticker: Option<Ticker>,
    shape: Shape,
    reserves: bool,
}

fn open(dir: &Path, setup: &Setup, reserves: bool) -> Result<Arc<dyn Engine>> {
    let (mut builder, mut ticker) = (Store::builder().durability(setup.durability), None);
    if let Some((retention, start)) = setup.expiry {
        let clock = ManualClock::starting_at(start);
        builder = builder.retention(retention).clock(&clock);
        ticker = Some(Ticker::new(clock, retention));
    }
    Ok(Arc::new(Ours { store: builder.open(dir)?, ticker, shape: setup.shape, reserves }))
}

fn is_new(verdict: Verdict) -> Result<bool> {
    match verdict {
        Verdict::New => Ok(true),
        Verdict::Duplicate => Ok(false),
        Verdict::Expired | Verdict::InFlight => bail!("no message should be {verdict:?}"),
    }
}

pub fn are_new(verdicts: &[Verdict]) -> Result<Vec<bool>> {
    verdicts.iter().copied().map(is_new).collect()
}

impl Engine for Ours {
    fn insert(&self, id: &[u8]) -> Result<bool> {
        is_new(self.store.insert(self.shape.key(id))?)
    }

    fn insert_async(&self, id: &[u8]) -> Option<Pending<'_>> {
        let key = self.shape.key(id);
        Some(Box::pin(async move { is_new(self.store.insert_async(key).await?) }))
    }

    fn insert_batch(&self, messages: &Messages, batch: Range<usize>) -> Result<Vec<bool>> {
        let keys = messages.keys(batch);
        if !self.reserves {
            return are_new(&self.store.insert_batch(&keys)?);
        }
        let reservation = self.store.reserve_batch(&keys)?;
        let is_new = are_new(reservation.verdicts())?;
        reservation.commit()?;
        Ok(is_new)
    }

    fn process_batch(&self, messages: &Messages, batch: Range<usize>, handler: &Handler) -> Result<Vec<bool>> {
        let ids = batch.clone().map(|index| messages.id(index));
        let requests = ids.map(|id| (self.shape.key(id), Some(Handler::fingerprint(id))));
        let outcomes = self.store.process_batch(requests, |index, work| {
            if handler.keeps_ledger {
                let account = Handler::account(messages.serials[batch.start + index]);
                let balance = Handler::credit(work.state().get(&account)?.as_deref())?;
                work.state().put(&account, balance)?;
                work.send("credited", &handler.result)?;
            }
            Ok(&handler.result)
        })?;
        let is_new = |outcome| match outcome {
            Outcome::Processed(_) => Ok(true),
            Outcome::Duplicate(first) if first.result() == handler.result => Ok(false),
            _ => bail!("no message should end as {outcome:?}"),
        };
        outcomes.into_iter().map(is_new).collect()
    }

    fn set_time(&self, now: SystemTime) {
        if let Some(ticker) = &self.ticker {
            ticker.set(now);
        }
    }

    fn settle(&self) -> Result<()> {
        self.store.sync()?;
        wait_for_background_work();
        Ok(())
    }
}
