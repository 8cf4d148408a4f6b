//! One engine's runs in a race.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::drive::{self, Calls};
use super::{Course, Race};
use crate::engines::{Contestant, Engine};
use crate::options::Options;
use crate::report::{Figure, Metric};

const PRELOAD_BATCH: usize = 100_000;

pub struct Lane<'a> {
    contestant: Contestant,
    race: &'a Race,
    course: &'a Course,
    options: &'a Options,
    /// A full store, which stays open and warm from run to run.
    preloaded: Option<(Arc<dyn Engine>, TempDir)>,
    /// Each run's value, and whether it was stopped early. The first is the warm-up.
    results: Vec<(f64, bool)>,
}

impl<'a> Lane<'a> {
    pub fn warm_up(contestant: Contestant, race: &'a Race, course: &'a Course, options: &'a Options) -> Result<Self> {
        let mut lane = Self { contestant, race, course, options, preloaded: None, results: Vec::new() };
        lane.preload().context(contestant.name)?;
        if lane.preloaded.is_some() {
            // An empty store flatters a short run, but cold caches would do the opposite.
            lane.run(Some(options.warm_up))?;
            lane.results.clear();
        }
        lane.run(Some(options.warm_up))?;
        Ok(lane)
    }

    pub fn name(&self) -> &'static str {
        self.contestant.name
    }

    pub fn run(&mut self, cap: Option<Duration>) -> Result<()> {
        let (value, is_early) = self.measure(cap).context(self.name())?;
        let notes = [(self.results.is_empty(), ", warm-up"), (is_early, ", stopped early")];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        eprintln!("  {:18} {}{notes}", self.name(), self.race.metric.show(value));
        self.results.push((value, is_early));
        Ok(())
    }

    /// The median of the runs, or the warm-up's figure if there were none.
    pub fn figure(&self) -> Figure {
        let counted = &self.results[usize::from(self.results.len() > 1)..];
        let figure = Figure::median_of(counted.iter().map(|run| run.0).collect(), counted.iter().any(|run| run.1));
        Figure { is_out_of_contention: self.results.len() <= self.options.runs.into(), ..figure }
    }

    fn open(&self) -> Result<(Arc<dyn Engine>, TempDir)> {
        let dir = self.options.scratch()?;
        // The previous run's deletions must not land on this one's syncs.
        std::fs::File::open(dir.path())?.sync_all()?;
        Ok(((self.contestant.open)(dir.path(), &self.course.setup)?, dir))
    }

    fn preload(&mut self) -> Result<()> {
        if let Some(messages) = &self.course.preload {
            let (engine, _) = self.preloaded.insert(self.open()?);
            drive::run(engine, Calls::Batches(PRELOAD_BATCH), messages, &self.course.stream, None)?.check(messages)?;
            engine.settle()?;
        }
        Ok(())
    }

    fn measure(&self, cap: Option<Duration>) -> Result<(f64, bool)> {
        let Course { messages, stream, .. } = self.course;
        let (engine, _dir) = match &self.preloaded {
            Some((engine, _)) => (engine.clone(), None),
            None => self.open().map(|(engine, dir)| (engine, Some(dir)))?,
        };
        let started = Instant::now();
        let mut run = drive::run(&engine, self.race.calls, messages, stream, cap)?;
        engine.settle()?;
        drop(engine);
        let elapsed = started.elapsed();
        run.check(messages)?;
        let value = match self.race.metric {
            Metric::Rate => run.answered() as f64 / elapsed.as_secs_f64(),
            Metric::TailLatency => run.batch_time_at(0.999).as_secs_f64(),
        };
        Ok((value, run.answered() < messages.len()))
    }
}
