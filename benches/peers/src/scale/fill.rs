//! Streams keys into a store from a child process, which has its own memory figures and can be
//! killed. Nothing is generated ahead, so generating is part of the time.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use firstseen::{ManualClock, Store};
use serde::{Deserialize, Serialize};

use crate::child::KillOnDrop;
use crate::engines::ours;
use crate::ticker::Ticker;
use crate::workload::{Shape, Stream};

const BATCH: usize = 1000;
const SAMPLE_EVERY: Duration = Duration::from_millis(10);

/// A store on a manual clock, and the stream that fills it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fill {
    pub dir: PathBuf,
    pub is_v7: bool,
    pub seed: u64,
    pub start: SystemTime,
    pub ids_per_second: u64,
    pub retention: Duration,
    /// How many keys were sent before.
    pub issued: u64,
    /// Reports a [`Leg`] as the number of keys sent passes each of these.
    pub marks: Vec<u64>,
}

/// What happened between two marks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Leg {
    pub rate: f64,
    /// This and the rest are as they stood at the end of the leg.
    pub issued: u64,
    pub remembered: u64,
    pub disk_bytes: u64,
    pub peak_anonymous_bytes: u64,
}

impl Fill {
    /// Runs in a child process, which is killed with its store open.
    pub fn run(&self) -> Result<Vec<Leg>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--fill").arg(serde_json::to_string(self)?);
        let mut child = KillOnDrop::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let mut line = String::new();
        BufReader::new(child.0.stdout.take().expect("piped")).read_line(&mut line)?;
        serde_json::from_str(&line).context("the child process failed")
    }

    pub fn stream(&self) -> Stream {
        Stream::new(if self.is_v7 { Shape::V7 } else { Shape::V4 }, self.seed, 0)
            .starting_at(self.start)
            .paced(self.ids_per_second, self.retention)
            .resumed_after(self.issued)
    }

    pub fn open(&self) -> Result<(Store, ManualClock)> {
        let clock = ManualClock::starting_at(self.stream().now());
        let builder = Store::builder().retention(self.retention).clock(&clock);
        Ok((builder.open(&self.dir)?, clock))
    }
}

/// The child's side of [`Fill::run`].
pub fn serve_fill(job: &str) -> Result<()> {
    static PEAK: AtomicU64 = AtomicU64::new(0);
    let sample = || anonymous_bytes().map(|bytes| PEAK.fetch_max(bytes, Ordering::Relaxed).max(bytes));
    std::thread::spawn(move || {
        while sample().is_ok() {
            std::thread::sleep(SAMPLE_EVERY);
        }
    });

    let fill: Fill = serde_json::from_str(job)?;
    let (store, clock) = fill.open()?;
    let (ticker, mut stream) = (Ticker::new(clock, fill.retention), fill.stream());
    let mut legs = Vec::new();
    for &mark in &fill.marks {
        let (started, mut sent) = (Instant::now(), 0);
        while stream.issued() < mark {
            ticker.set(stream.now());
            let count = BATCH.min((mark - stream.issued()) as usize);
            send(&store, &mut stream, count)?;
            sent += count;
        }
        legs.push(Leg {
            rate: sent as f64 / started.elapsed().as_secs_f64(),
            issued: stream.issued(),
            remembered: store.stats().keys,
            disk_bytes: disk_bytes(&fill.dir)?,
            peak_anonymous_bytes: sample()?,
        });
    }
    println!("{}", serde_json::to_string(&legs)?);
    // Waits for the kill, or for the parent to go away.
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// Inserts the next `count` messages as one batch, and checks the verdicts.
pub fn send(store: &Store, stream: &mut Stream, count: usize) -> Result<()> {
    let messages = stream.take(count);
    let is_new = ours::are_new(&store.insert_batch(&messages.keys(0..count))?)?;
    ensure!(is_new == messages.is_new, "a wrong verdict after {} keys", stream.issued());
    Ok(())
}

fn anonymous_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    Ok(field.context("no RssAnon")?.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

/// The blocks that a store's files take up. A file that is deleted meanwhile takes none.
fn disk_bytes(dir: &Path) -> Result<u64> {
    use std::os::unix::fs::MetadataExt;
    let files = std::fs::read_dir(dir)?.filter_map(|entry| entry.ok()?.metadata().ok());
    Ok(files.map(|file| file.blocks() * 512).sum())
}
