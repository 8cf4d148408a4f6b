//! Operations on a whole store.

use std::time::Instant;

use anyhow::{Result, ensure};
use firstseen::Store;

use crate::options::Options;
use crate::report::{Finding, median, show_count, show_seconds};
use crate::scale::send;
use crate::workload::{Shape, Stream, wait_for_background_work};

const BATCH: usize = 1000;

pub fn measure(options: &Options) -> Result<Vec<Finding>> {
    let runs = (0..options.runs).map(|_| run(options)).collect::<Result<Vec<_>>>()?;
    let finding = |(step, (what, _)): (usize, &(String, f64))| {
        Finding::new(what, show_seconds(median(runs.iter().map(|run| run.0[step].1).collect())))
    };
    Ok(runs[0].0.iter().enumerate().map(finding).collect())
}

/// Each step's name and seconds.
#[derive(Default)]
struct Steps(Vec<(String, f64)>);

impl Steps {
    fn time<T>(&mut self, what: impl Into<String>, step: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let output = step();
        self.0.push((what.into(), started.elapsed().as_secs_f64()));
        output
    }
}

fn run(options: &Options) -> Result<Steps> {
    let (mut steps, dir) = (Steps::default(), options.scratch()?);
    let path = dir.path().join("store");
    steps.time("create and close an empty store", || Store::open(&path).map(drop))?;
    let store = steps.time("open an empty store", || Store::open(&path))?;

    let mut stream = Stream::new(Shape::V7, options.seed, options.count).repeating(0, 0);
    for _ in 0..options.count / BATCH {
        send(&store, &mut stream, BATCH)?;
    }
    let keys = format!("{} keys", show_count(stream.issued() as f64));
    steps.time(format!("close {keys}"), || drop(store));
    let store = steps.time(format!("open {keys}"), || Store::open(&path))?;
    wait_for_background_work();

    let found = steps.time(format!("verify {keys}"), || firstseen::verify(&path))?;
    ensure!(found.is_sound(), "{found}");
    steps.time(format!("back up {keys}"), || firstseen::backup(&path, dir.path().join("backup")))?;

    let mut records = Vec::new();
    let keep = |record| {
        records.push(record);
        anyhow::Ok(())
    };
    steps.time(format!("export {keys} to memory"), || store.export(keep))?;
    let copy = Store::open(dir.path().join("copy"))?;
    steps.time(format!("import {keys}"), || copy.import(records).map(|()| wait_for_background_work()))?;
    ensure!(copy.stats().keys == stream.issued(), "the copy has {} keys", copy.stats().keys);
    send(&copy, &mut stream.repeating(100, 0), BATCH)?;
    Ok(steps)
}
