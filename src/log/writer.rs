//! Appending and group commit.
//!
//! Whoever first needs a sync leads one for everything appended so far. Others wait for it, and
//! of those it does not cover, one is woken to lead the next.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::frame::frame_bytes;
use super::tail::{Chunk, OVERHEAD_BYTES, Tail};
use super::{Frame, LogFile, LogInfo, Lsn, MarkFile};
use crate::error::Result;
use crate::latch::Latch;
use crate::placement::Placement;
use crate::sync::{AtomicU64, Condvar, Mutex, MutexGuard, Ordering, Padded};
use crate::telemetry::Metrics;

#[derive(Clone, Copy, Default)]
pub(crate) struct SyncTotals {
    pub count: u64,
    pub time: Duration,
}

pub(crate) struct Log {
    state: Padded<Mutex<State>>,
    durable: AtomicU64,
    /// By the parity of a sync's number, for those whom that sync covers.
    sync_ended: [Condvar; 2],
    /// `None` in a store that is open read-only.
    mark_file: Option<Arc<MarkFile>>,
    latch: Arc<Latch>,
    metrics: Metrics,
}

struct State {
    tail: Tail,
    /// The end of the last frame that anyone may wait for.
    appended: Lsn,
    /// What the sync in flight covers.
    syncing: Option<Lsn>,
    /// Tasks that wait for an LSN, as threads do on `sync_ended`.
    tasks: Vec<(Lsn, Waker)>,
    totals: SyncTotals,
    commits: u64,
}

impl Log {
    /// A log with no files, in which nothing fits yet.
    pub fn new(placement: Placement, mark_file: Option<Arc<MarkFile>>, latch: Arc<Latch>, metrics: Metrics) -> Self {
        let state = State {
            tail: Tail::new(placement),
            appended: Lsn::default(),
            syncing: None,
            tasks: Vec::new(),
            totals: SyncTotals::default(),
            commits: 0,
        };
        Self {
            state: Padded(Mutex::new(state)),
            durable: AtomicU64::new(0),
            sync_ended: Default::default(),
            mark_file,
            latch,
            metrics,
        }
    }

    /// The size of the smallest file that can take a commit with this payload.
    pub fn file_bytes_for(payload_bytes: usize) -> u64 {
        (frame_bytes(payload_bytes) + OVERHEAD_BYTES) as u64
    }

    pub fn fits(&self, payload_bytes: usize) -> bool {
        self.state.lock().tail.fits(frame_bytes(payload_bytes))
    }

    /// Appends the frame, or gives the size of its payload if the current file has no room for it.
    #[inline]
    pub fn append(&self, frame: Frame<'_>) -> Result<Lsn, usize> {
        let (is_commit, frame) = (matches!(frame, Frame::Commit(_)), frame.encode());
        let mut state = self.state.lock();
        if !state.tail.fits(frame.bytes()) {
            return Err(frame.payload.len());
        }
        state.appended = state.tail.push(&frame);
        state.commits += u64::from(is_commit);
        Ok(state.appended)
    }

    /// How many commits have been appended since the last call.
    pub fn take_commit_count(&self) -> u64 {
        std::mem::take(&mut self.state.lock().commits)
    }

    /// Has the disk start on what has been appended, unless a sync keeps it busy. The lock is held
    /// throughout, so that no sync can pass over these bytes. A failure trips the latch.
    pub fn start_sync(&self) {
        let mut state = self.state.lock();
        if state.syncing.is_some() || self.latch.check().is_err() {
            return;
        }
        let chunks = state.tail.take_chunks(false);
        let write = |Chunk { file, offset, bytes }: &Chunk| {
            file.write_at(*offset as u64, bytes).and_then(|()| file.start_sync(*offset as u64, bytes.len()))
        };
        let _ = self.latch.watch_log_sync(chunks.iter().filter(|chunk| !chunk.bytes.is_empty()).try_for_each(write));
        state.tail.recycle(chunks);
    }

    pub fn appended(&self) -> Lsn {
        self.state.lock().appended
    }

    #[inline]
    pub fn is_durable(&self, lsn: Lsn) -> bool {
        self.durable.load(Ordering::Acquire) >= lsn.0
    }

    /// Returns once everything up to `lsn` would survive power loss.
    pub fn sync_through(&self, lsn: Lsn) -> Result<()> {
        let mut state = self.state.lock();
        while !self.is_durable(lsn) {
            if let Err(refusal) = self.latch.check_log_sync() {
                // No one will lead another sync.
                self.sync_ended.iter().for_each(|ended| _ = ended.notify_all());
                return Err(refusal);
            }
            let number = state.totals.count as usize;
            if let Some(covered) = state.syncing {
                self.sync_ended[(number + usize::from(lsn > covered)) % 2].wait(&mut state);
                continue;
            }
            state.syncing = Some(state.appended);
            let result = self.latch.watch_log_sync(self.lead_sync(&mut state));
            state.syncing = None;
            drop(state);
            // The next leader goes first, so that the disk works while the others wake.
            self.sync_ended[(number + 1) % 2].notify_one();
            self.sync_ended[number % 2].notify_all();
            return result;
        }
        Ok(())
    }

    /// Whether `lsn` is durable. If not, the waker is queued for [`Self::serve_tasks`], and
    /// `first` is called if no other is.
    pub fn poll_durable(&self, lsn: Lsn, waker: &Waker, first: impl FnOnce()) -> Poll<Result<()>> {
        if self.is_durable(lsn) {
            return Poll::Ready(Ok(()));
        }
        self.latch.check_log_sync()?;
        let waker = waker.clone();
        let mut state = self.state.lock();
        state.tasks.push((lsn, waker));
        if state.tasks.len() == 1 {
            drop(state);
            first();
        }
        Poll::Pending
    }

    /// Syncs once for the tasks that wait, wakes those it served, and says whether others remain.
    /// After a failure it wakes them all, to find the latch.
    pub fn serve_tasks(&self) -> bool {
        let failed = self.sync_through(self.appended()).is_err();
        let mut state = self.state.lock();
        let served: Vec<_> = state.tasks.extract_if(.., |task| failed || self.is_durable(task.0)).collect();
        let others_remain = !state.tasks.is_empty();
        drop(state);
        served.into_iter().for_each(|(_, waker)| waker.wake());
        others_remain
    }

    fn lead_sync(&self, state: &mut MutexGuard<'_, State>) -> Result<()> {
        let (covered, started) = (state.appended, Instant::now());
        let (chunks, salt) = (state.tail.take_chunks(true), state.tail.current_salt());
        MutexGuard::unlocked(state, || self.write_and_sync(&chunks, covered, salt))?;
        state.tail.recycle(chunks);
        // Unlike the mark file, this mark is made durable, by the next sync.
        if state.tail.current().is_some() {
            state.tail.push(&Frame::Mark(&covered.0.into()).encode());
        }
        self.durable.store(covered.0, Ordering::Release);
        state.totals.count += 1;
        let time = started.elapsed();
        state.totals.time += time;
        self.metrics.record_sync(time);
        Ok(())
    }

    fn write_and_sync(&self, chunks: &[Chunk], covered: Lsn, salt: Option<u32>) -> Result<()> {
        for Chunk { file, offset, bytes } in chunks {
            file.write_at(*offset as u64, bytes)?;
            file.sync()?;
        }
        let Some(mark_file) = &self.mark_file else { return Ok(()) };
        // The mark reaches the kernel before anyone is answered, so only a power cut can lose it.
        salt.map_or(Ok(()), |salt| mark_file.write(covered, salt))?;
        mark_file.check_in_place()
    }

    /// Whether frames have filled a good part of the file.
    pub fn was_well_used(&self, info: &LogInfo) -> bool {
        self.state.lock().tail.started().any(|file| file.info == *info && file.end as u64 >= info.bytes / 8)
    }

    pub fn current(&self) -> Option<LogInfo> {
        self.state.lock().tail.current().map(|file| file.info)
    }

    /// Moves on to the next file of the chain, which the manifest must list already.
    pub fn advance(&self, file: LogFile) {
        self.state.lock().tail.advance(file);
    }

    /// Takes out the files up to `ordinal`, whose records are in segments now.
    pub fn release(&self, ordinal: u32) -> Vec<LogFile> {
        self.state.lock().tail.release(ordinal)
    }

    pub fn sync_totals(&self) -> SyncTotals {
        self.state.lock().totals
    }
}
