//! Dropping whole buckets once they have expired.

use std::sync::Arc;

use crate::commit::{Change, Commit};
use crate::engine::catalog::Catalog;
use crate::engine::compaction::Compactor;
use crate::engine::context::Context;
use crate::engine::manifest::ManifestEdit;
use crate::engine::memtable::Memtable;
use crate::engine::view::View;
use crate::engine::wal::oldest_in_logs_ms;
use crate::engine::write::{Halt, Writer};
use crate::error::Result;
use crate::key::Id;

/// Locked keys are written anew this many at a time.
const RENEWAL_KEYS: usize = 1024;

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
        if self.context.check_writable().is_ok() {
            // The step comes first: it may take back the downtime that would delete a bucket.
            self.note_clock_step()?;
            self.writer.periods.end_if_due();
            self.seal_overdue_logs()?;
        }
        self.drop_expired_buckets()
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

    fn note_clock_step(&self) -> Result<()> {
        let Some(step_ms) = self.catalog.clock_step_ms() else { return Ok(()) };
        if step_ms > self.context.time.retention.bucket_ms() {
            // The keys from before the step must not outvote those after it on which clock is right, and a
            // correction applies to sealed keys only.
            self.writer.periods.end();
            self.compactor.seal_down_to(0)?;
        }
        self.catalog.note_clock_step()
    }

    pub(super) fn drop_expired_buckets(&mut self) -> Result<()> {
        let (sealed, now_ms) = (self.catalog.sealed(), self.context.time.now_ms());
        let buckets = sealed.manifest.expired_buckets(now_ms);
        let may_delete = sealed.manifest.next_deletion_ms().is_some_and(|deletion_ms| deletion_ms <= now_ms);
        drop(sealed);
        if buckets > 0 && self.context.check_writable().is_ok() {
            self.renew_locked_keys(buckets)?;
        }
        if buckets > 0 || may_delete {
            self.catalog.apply(ManifestEdit::Expire { buckets, delete_now: 0 })?;
        }
        loop {
            let hidden_bytes: u64 = self.catalog.sealed().manifest.hidden_segments().map(|segment| segment.bytes).sum();
            if hidden_bytes == 0 || !self.catalog.is_short_of_room(hidden_bytes)? {
                return Ok(());
            }
            self.delete_oldest_hidden()?;
        }
    }

    /// Ends the grace of one hidden bucket, because its room is needed.
    pub(super) fn delete_oldest_hidden(&mut self) -> Result<()> {
        if self.catalog.sealed().manifest.hidden.is_empty() {
            return Ok(());
        }
        self.catalog.apply(ManifestEdit::Expire { buckets: 0, delete_now: 1 })?;
        self.catalog.collect_garbage().map(drop)
    }

    /// Writes the records of locked keys anew if they lie in one of the oldest `buckets`.
    fn renew_locked_keys(&self, buckets: usize) -> Result<()> {
        let locked_keys = self.memtable.locked_key_count();
        if locked_keys == 0 {
            return Ok(());
        }
        self.writer.periods.end_if_due();
        let view = self.memtable.view();
        let layers: Vec<_> = view.layers().map(|it| it.0).filter(|&layer| self.is_due(&view, layer, buckets)).collect();
        // The keys to renew are both locked and in one of those layers, so go through the smaller set.
        let candidates = match locked_keys <= layers.iter().map(|&layer| view.records_in_layer(layer)).sum() {
            true => self.memtable.locked_keys(),
            false => layers.iter().flat_map(|&layer| view.ids_in_layer(layer)).collect::<Result<_>>()?,
        };
        drop(view);
        let mut renewed = false;
        for ids in candidates.chunks(RENEWAL_KEYS) {
            renewed |= self.writer.run(|| self.try_renew(ids, buckets))?;
        }
        if renewed { self.writer.sync() } else { Ok(()) }
    }

    fn try_renew(&self, ids: &[Id], buckets: usize) -> Result<bool, Halt> {
        let hashes: Vec<_> = ids.iter().map(|&id| self.context.placement.hash(id)).collect();
        self.writer.look_up(ids, &hashes, |txn, lookup| {
            let mut changes = Vec::new();
            for (index, &id) in ids.iter().enumerate() {
                let state = txn.key_state(lookup, index);
                if state.lock.is_some() && lookup.layer(index).is_some_and(|it| self.is_due(lookup.view(), it, buckets))
                {
                    let value = state.entry.live();
                    Change::put_expiring(&mut changes, id, value.as_ref().map(std::slice::from_ref), value.is_some());
                }
            }
            if changes.is_empty() { Ok(false) } else { txn.commit(Commit::Changes(&changes)).map(|()| true) }
        })
    }

    /// Whether this layer's records may go with the oldest `buckets`.
    fn is_due(&self, view: &View, layer: usize, buckets: usize) -> bool {
        match view.frozen.get(layer) {
            // A seal may yet add them to the last of the buckets.
            Some(frozen) => self.context.time.has_expired(*frozen.recorded_ms.end()),
            None => view.sealed.bucket_of(layer - view.frozen.len()) < buckets,
        }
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
        store.0.engine.catalog.apply(ManifestEdit::Expire { buckets: 1, delete_now: 1 })?;
        assert_eq!(store.stats().segments, 0);
        assert!(matches!(store.inspect(key)?.status, Some(Status::Unfinished(it)) if it.in_doubt && it.attempts == 1));
        clock.advance(2 * timeout);

        let mut batch = store.claim_batch([Request::new(key)])?;
        batch.next_turn()?.expect("the key is this batch's").complete("done");
        assert!(matches!(batch.finish()?[..], [Outcome::Processed(_)]));
        Ok(())
    }
}
