//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::engines::{Contestant, PEERS};

/// Measures firstseen beside other stores, and prints the results as Markdown.
#[derive(clap::Parser)]
pub struct Options {
    /// Rows to measure, or whole suites: targets, scale, wide
    #[arg(default_value = "targets")]
    pub rows: Vec<String>,
    /// Rows to leave out
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    pub skip: Vec<String>,
    /// List the rows and exit
    #[arg(long)]
    pub list: bool,
    /// Peers to run, or "none" [default: all in this build]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    peers: Option<Vec<String>>,
    /// Messages in a run; slower and larger rows use a fixed share or multiple
    #[arg(long, default_value = "10M", value_parser = parse_count)]
    pub count: usize,
    /// Seed of the streams
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Runs to take the median of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub runs: u16,
    /// Length of each engine's warm-up
    #[arg(long, default_value = "1", value_name = "SECONDS", value_parser = parse_seconds)]
    pub warm_up: Duration,
    /// Stop a peer's run after this long, which flatters the peer
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub cap: Option<Duration>,
    /// Stop repeating a peer that is below this share of the best peer; 0 repeats them all
    #[arg(long, default_value_t = 0.8, value_name = "SHARE")]
    pub near: f64,
    /// A release build of the firstseen command, for the dedup rows
    #[arg(long, value_name = "PATH")]
    pub cli: Option<PathBuf>,
    /// Draw the chart in this SVG file
    #[arg(long, value_name = "PATH")]
    pub chart: Option<PathBuf>,
    /// A directory on the disk to measure
    #[arg(long, default_value = "/var/tmp", value_name = "PATH")]
    pub dir: PathBuf,
    /// The job of a child process, as JSON.
    #[arg(long, hide = true)]
    pub fill: Option<String>,
}

impl Options {
    pub fn peers(&self) -> Result<Vec<Contestant>> {
        let Some(names) = &self.peers else { return Ok(PEERS.to_vec()) };
        let find = |name: &String| {
            let peer = PEERS.iter().find(|peer| peer.name.eq_ignore_ascii_case(name));
            peer.copied().with_context(|| format!("this build has no peer called {name}"))
        };
        names.iter().filter(|name| *name != "none").map(find).collect()
    }

    /// An empty directory that is removed when dropped.
    pub fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("peers-", &self.dir)?)
    }
}

fn parse_count(text: &str) -> Result<usize> {
    let count = text.replace('k', "000").replace('M', "000000").parse()?;
    ensure!(count >= 2000, "the least count is 2k");
    Ok(count)
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
