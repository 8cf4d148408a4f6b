//! Feeds messages to an engine, and checks every answer.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::engines::{Engine, Handler};
use crate::workload::{Baseline, Messages, Stream};

/// How the messages reach the engine.
#[derive(Clone, Copy)]
pub enum Calls {
    /// One caller inserts batches of this size.
    Batches(usize),
    /// One caller claims and completes batches.
    Claims { batch: usize, result_bytes: usize, keeps_ledger: bool },
    /// This many threads insert one message at a time.
    Threads(usize),
    /// This many tokio tasks insert one message at a time.
    Tasks(usize),
}

/// An engine's answers to the first messages of a stream.
#[derive(Default)]
pub struct Run {
    pub is_new: Vec<bool>,
    /// Copies of an id raced each other, so any one of them may have won.
    pub is_racing: bool,
    pub batch_times: Vec<Duration>,
}

impl Run {
    pub fn answered(&self) -> usize {
        self.is_new.len()
    }

    pub fn batch_time_at(&mut self, quantile: f64) -> Duration {
        let rank = (self.batch_times.len() as f64 * quantile).ceil() as usize - 1;
        *self.batch_times.select_nth_unstable(rank).1
    }

    pub fn check(&self, messages: &Messages) -> Result<()> {
        let expected = &messages.is_new[..self.answered()];
        if self.is_racing {
            let winners = |is_new: &[bool]| {
                let pairs = messages.serials.iter().zip(is_new);
                let mut serials: Vec<_> = pairs.filter(|pair| *pair.1).map(|pair| pair.0).collect();
                serials.sort();
                serials
            };
            ensure!(winners(&self.is_new) == winners(expected), "some id was not new exactly once");
        } else {
            for (index, (&got, &expected)) in self.is_new.iter().zip(expected).enumerate() {
                ensure!(got == expected, "message {index}: new is {got}, and should be {expected}");
            }
        }
        Ok(())
    }
}

/// Runs until the messages are used up or `cap` has passed.
pub fn run(
    engine: &Arc<dyn Engine>,
    calls: Calls,
    messages: &Arc<Messages>,
    stream: &Stream,
    cap: Option<Duration>,
) -> Result<Run> {
    let queue = |step| Queue { len: messages.len(), step, next: AtomicUsize::new(0), started: Instant::now(), cap };
    let in_batches = |size, call: &dyn Fn(Range<usize>) -> Result<Vec<bool>>| {
        let (queue, mut run) = (queue(size), Run::default());
        while let Some(batch) = queue.pop() {
            engine.set_time(stream.time_of(messages.serials[batch.end - 1]));
            let started = Instant::now();
            let answers = call(batch.clone())?;
            run.batch_times.push(started.elapsed());
            ensure!(answers.len() == batch.len(), "a batch got {} answers", answers.len());
            run.is_new.extend(answers);
        }
        Ok(run)
    };
    // Callers take a few messages at a time, so that they seldom meet at the queue.
    let shared = |callers: usize| queue((messages.len() / callers / 1000).clamp(1, 256));
    match calls {
        Calls::Batches(size) => in_batches(size, &|batch| engine.insert_batch(messages, batch)),
        Calls::Claims { batch, result_bytes, keeps_ledger } => {
            let handler = Handler::new(result_bytes, keeps_ledger);
            in_batches(batch, &|batch| engine.process_batch(messages, batch, &handler))
        }
        Calls::Threads(count) => on_threads(&**engine, messages, &shared(count), count),
        Calls::Tasks(count) => on_tasks(engine, messages, &Arc::new(shared(count)), count),
    }
}

/// Hands out the messages in order, so that those answered are always a prefix of the stream.
struct Queue {
    len: usize,
    step: usize,
    next: AtomicUsize,
    started: Instant,
    cap: Option<Duration>,
}

impl Queue {
    fn pop(&self) -> Option<Range<usize>> {
        if self.cap.is_some_and(|cap| self.taken() > 0 && self.started.elapsed() > cap) {
            return None;
        }
        let start = self.next.fetch_add(self.step, Ordering::Relaxed);
        (start < self.len).then(|| start..self.len.min(start + self.step))
    }

    fn taken(&self) -> usize {
        self.next.load(Ordering::Relaxed).min(self.len)
    }

    /// Builds a run from the indices that each caller found to be repeats.
    fn gather(&self, repeats: &[Vec<usize>]) -> Run {
        let mut is_new = vec![true; self.taken()];
        for &index in repeats.iter().flatten() {
            is_new[index] = false;
        }
        Run { is_new, is_racing: repeats.len() > 1, ..Run::default() }
    }
}

fn on_threads(engine: &dyn Engine, messages: &Messages, queue: &Queue, count: usize) -> Result<Run> {
    let caller = || {
        let mut repeats = Vec::new();
        for index in std::iter::from_fn(|| queue.pop()).flatten() {
            if !engine.insert(messages.id(index))? {
                repeats.push(index);
            }
        }
        Ok(repeats)
    };
    let repeats = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|_| scope.spawn(caller)).collect();
        threads.into_iter().map(|thread| thread.join().expect("a caller panicked")).collect::<Result<Vec<_>>>()
    })?;
    Ok(queue.gather(&repeats))
}

fn on_tasks(engine: &Arc<dyn Engine>, messages: &Arc<Messages>, queue: &Arc<Queue>, count: usize) -> Result<Run> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let spawn = |_| {
        let (engine, messages, queue) = (engine.clone(), messages.clone(), queue.clone());
        runtime.spawn(async move {
            let mut repeats = Vec::new();
            for index in std::iter::from_fn(|| queue.pop()).flatten() {
                let is_new = match engine.insert_async(messages.id(index)) {
                    Some(pending) => pending.await,
                    None => {
                        let (engine, messages) = (engine.clone(), messages.clone());
                        tokio::task::spawn_blocking(move || engine.insert(messages.id(index))).await?
                    }
                };
                if !is_new? {
                    repeats.push(index);
                }
            }
            Ok(repeats)
        })
    };
    let tasks: Vec<_> = (0..count).map(spawn).collect();
    let repeats: Result<Vec<_>> = tasks.into_iter().map(|task| runtime.block_on(task)?).collect();
    Ok(queue.gather(&repeats?))
}

/// Messages a second when each call only writes its keys and syncs.
pub fn baseline_rate(dir: &Path, calls: Calls, messages: &Messages) -> Result<f64> {
    let size = if let Calls::Batches(size) = calls { size } else { 1 };
    let mut baseline = Baseline::create(dir, messages.bytes(0..messages.len()).len())?;
    let started = Instant::now();
    for batch in messages.batches(size) {
        baseline.record(messages.bytes(batch))?;
    }
    Ok(messages.len() as f64 / started.elapsed().as_secs_f64())
}
