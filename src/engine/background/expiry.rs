//! Dropping whole buckets once they have expired.

use std::sync::Arc;

use crate::commit::{Change, Commit};
use crate::engine::catalog::Catalog;
use crate::engine::compaction::Compactor;
use crate::engine::context::Context;
use crate::engine::manifest::ManifestEdit;
use crate::engine::memtable::Memtable;
use crate::engine::wal::oldest_in_logs_ms;
use crate::engine::write::{Halt, Writer};
use crate::error::Result;
use crate::key::Id;

/// A wall clock that has moved by more than this against store time is written down, so that a crash
/// does not make the step count as time spent closed.
const MAX_UNRECORDED_STEP_MS: u64 = 1000;

pub(crate) struct Expiry {
    context: Arc<Context>,
    memtable: Arc<Memtable>,
    catalog: Arc<Catalog>,
    compactor: Arc<Compactor>,
    writer: Arc<Writer>,
}

impl Expiry {
    pub(in crate::engine) fn new(
        context: &Arc<Context>,
        memtable: &Arc<Memtable>,
        catalog: &Arc<Catalog>,
        compactor: &Arc<Compactor>,
        writer: &Arc<Writer>,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            memtable: Arc::clone(memtable),
            catalog: Arc::clone(catalog),
            compactor: Arc::clone(compactor),
            writer: Arc::clone(writer),
        }
    }

    /// Does all that the passing of time calls for. Buckets are dropped even in a store that has failed, since a
    /// full disk is the likely cause.
    pub(super) fn run(&mut self) -> Result<()> {
        let is_writable = self.context.check_writable().is_ok();
        if is_writable {
            self.writer.periods.end_if_due();
            self.seal_overdue_logs()?;
        }
        self.drop_expired_buckets()?;
        if is_writable { self.record_clock_step() } else { Ok(()) }
    }

    /// Seals the frozen tables whose log files may hold records that have expired.
    fn seal_overdue_logs(&mut self) -> Result<()> {
        let (time, view) = (&self.context.time, self.memtable.view());
        let young =
            view.frozen.iter().take_while(|it| !time.has_expired(oldest_in_logs_ms(it, time.retention))).count();
        if young == view.frozen.len() {
            return Ok(());
        }
        drop(view);
        self.drop_expired_buckets()?;
        self.compactor.seal_down_to(young)
    }

    fn record_clock_step(&self) -> Result<()> {
        let time = &self.context.time;
        let step_ms = time.wall_offset_ms().abs_diff(self.catalog.sealed().manifest.written_at.wall_offset_ms());
        if step_ms > time.retention.bucket_ms().max(MAX_UNRECORDED_STEP_MS) {
            // The keys from before the step must not outvote those after it on which clock is right.
            self.writer.periods.end();
        }
        if step_ms > MAX_UNRECORDED_STEP_MS { self.catalog.apply(ManifestEdit::Refresh) } else { Ok(()) }
    }

    pub(super) fn drop_expired_buckets(&mut self) -> Result<()> {
        let buckets = self.catalog.sealed().manifest.expired_buckets(&self.context.time);
        if buckets == 0 {
            return Ok(());
        }
        if self.context.check_writable().is_ok() {
            self.renew_locked_keys(buckets)?;
        }
        self.catalog.apply(ManifestEdit::Expire { buckets })
    }

    /// Writes the records of locked keys anew if they lie in one of the oldest `buckets`.
    fn renew_locked_keys(&self, buckets: usize) -> Result<()> {
        let mut renewed = false;
        for id in self.memtable.locked_keys() {
            renewed |= self.writer.run(|| self.try_renew(id, buckets))?;
        }
        if renewed { self.writer.sync() } else { Ok(()) }
    }

    fn try_renew(&self, id: Id, buckets: usize) -> Result<bool, Halt> {
        let mut txn = self.writer.begin(id)?;
        let (state, view) = (txn.key_state()?, self.memtable.view());
        let is_due = view.find(id)?.is_some_and(|hit| match view.frozen.get(hit.layer) {
            // A seal may yet add it to the last of the buckets.
            Some(frozen) => self.context.time.has_expired(*frozen.recorded_ms.end()),
            None => view.sealed.bucket_of(hit.layer - view.frozen.len()) < buckets,
        });
        let Some(value) = state.entry.record().filter(|_| is_due && state.lock.is_some()) else { return Ok(false) };
        let mut changes = Vec::new();
        Change::put_expiring(&mut changes, id, value.as_ref().map(std::slice::from_ref), value.is_some());
        txn.commit(Commit::Changes(&changes)).map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::engine::manifest::ManifestEdit;
    use crate::{Key, ManualClock, Outcome, Pool, Request, Result, Status, Store};

    const RETENTION: Duration = Duration::from_secs(7 * 86_400);

    #[test]
    fn a_key_that_a_batch_locks_just_after_expiry_looked_for_locks_keeps_its_record() -> Result<()> {
        let (dir, clock, timeout) = (tempfile::tempdir().unwrap(), ManualClock::new(), Duration::from_secs(1));
        let builder = Store::builder().clock(&clock).lease_timeout(timeout).pool(&Pool::without_threads(1 << 20));
        let key = Key::new("order-42")?;
        drop(builder.open(&dir)?.claim(key, None)?);
        let store = builder.open(&dir)?;
        clock.advance(RETENTION + RETENTION / 4);
        let _slow = store.claim_batch([Request::new(key)])?;
        store.0.engine.catalog.apply(ManifestEdit::Expire { buckets: 1 })?;
        assert_eq!(store.stats().segments, 0);
        assert!(matches!(store.inspect(key)?.status, Some(Status::Unfinished(it)) if it.in_doubt && it.attempts == 1));
        clock.advance(2 * timeout);

        let mut batch = store.claim_batch([Request::new(key)])?;
        batch.next_turn()?.expect("the key is this batch's").complete("done");
        assert!(matches!(batch.finish()?[..], [Outcome::Processed(_)]));
        Ok(())
    }
}
