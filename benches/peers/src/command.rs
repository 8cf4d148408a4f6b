//! `firstseen dedup` beside the tools that people use for the same job.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use uuid::Uuid;

use crate::options::Options;
use crate::report::{Finding, median, show_count, show_seconds};
use crate::workload::{Shape, Stream};

/// Plain ids, against `sort -u` and awk.
pub fn lines(options: &Options) -> Result<Vec<Finding>> {
    let Some(cli) = &options.cli else { return Ok(not_measured()) };
    let job = Job::new(options, |id, _| id.to_string())?;
    let ours = job.dedup(cli, &[])?;

    let mut sorted: Vec<_> = job.expected.split_inclusive(|&byte| byte == b'\n').collect();
    sorted.sort_unstable();
    let sorted = sorted.concat();
    let sort = job.median(|| job.time(Command::new("sort").env("LC_ALL", "C").arg("-u"), &sorted))?;
    let awk = job.median(|| job.time(Command::new("mawk").arg("!s[$0]++"), &job.expected))?;
    let against = |tool: &str, theirs: f64, target: f64| {
        let measured = format!("{} against {}: {:.2}x", show_seconds(ours), show_seconds(theirs), theirs / ours);
        Finding::new(format!("{} lines, against {tool}", job.size), measured)
            .aiming_for(format!("{target}x"), theirs / ours >= target)
    };
    Ok(vec![against("`LC_ALL=C sort -u`", sort, 2.0), against("mawk", awk, 10.0)])
}

/// JSON Lines, against a loop that only picks each line's id out with serde_json.
pub fn json_lines(options: &Options) -> Result<Vec<Finding>> {
    let Some(cli) = &options.cli else { return Ok(not_measured()) };
    let job = Job::new(options, |id, serial| {
        let (customer, cents) = (serial % 9973, serial % 100_000);
        format!(
            r#"{{"type":"order.paid","id":"{id}","data":{{"customer":"c-{customer}","cents":{cents},"currency":"EUR"}}}}"#
        )
    })?;
    let ours = job.dedup(cli, &["--field", "id"])?;
    let parsing = job.median(|| time_parsing(&job.input))?;
    let measured = format!("{} against {}: {:.2}x as long", show_seconds(ours), show_seconds(parsing), ours / parsing);
    let finding = Finding::new(format!("{} JSON lines, against parsing alone", job.size), measured);
    Ok(vec![finding.aiming_for("at most 2x", ours <= 2.0 * parsing)])
}

fn not_measured() -> Vec<Finding> {
    vec![Finding::new("not measured", "needs `--cli`".to_owned())]
}

fn time_parsing(input: &Path) -> Result<f64> {
    #[derive(serde::Deserialize)]
    struct Event<'a> {
        #[serde(borrow)]
        id: Cow<'a, str>,
    }

    let started = Instant::now();
    let mut reader = BufReader::with_capacity(1 << 18, File::open(input)?);
    let mut line = String::new();
    while reader.read_line(&mut line)? > 0 {
        std::hint::black_box(serde_json::from_str::<Event>(&line)?.id);
        line.clear();
    }
    Ok(started.elapsed().as_secs_f64())
}

/// A file of half of `--count` lines, and the first copy of each of them.
struct Job<'a> {
    options: &'a Options,
    size: String,
    dir: TempDir,
    input: PathBuf,
    expected: Vec<u8>,
}

impl<'a> Job<'a> {
    fn new(options: &'a Options, line: impl Fn(Uuid, u64) -> String) -> Result<Self> {
        let count = options.count / 2;
        let messages = Stream::new(Shape::V7, options.seed, count).take(count);
        let (mut all, mut expected) = (Vec::new(), Vec::new());
        for index in 0..count {
            let line = line(Uuid::from_slice(messages.id(index)).expect("a UUID"), messages.serials[index]);
            writeln!(all, "{line}")?;
            if messages.is_new[index] {
                writeln!(expected, "{line}")?;
            }
        }
        let dir = options.scratch()?;
        let input = dir.path().join("input");
        fs::write(&input, all)?;
        File::open(&input)?.sync_all()?;
        Ok(Self { options, size: show_count(count as f64), dir, input, expected })
    }

    /// The input was just written, so it is in the page cache for every run.
    fn median(&self, run: impl Fn() -> Result<f64>) -> Result<f64> {
        Ok(median((0..self.options.runs).map(|_| run()).collect::<Result<_>>()?))
    }

    fn dedup(&self, cli: &Path, flags: &[&str]) -> Result<f64> {
        self.median(|| {
            let store = self.options.scratch()?;
            self.time(Command::new(cli).arg("dedup").args(flags).arg(store.path()), &self.expected)
        })
    }

    /// Seconds that `command` takes to turn the input into a file that holds `expected`.
    fn time(&self, command: &mut Command, expected: &[u8]) -> Result<f64> {
        let name = command.get_program().display().to_string();
        let output = self.dir.path().join("output");
        command.arg(&self.input).stdout(File::create_new(&output)?);
        let started = Instant::now();
        let status = command.status().with_context(|| format!("cannot start {name}"))?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(status.success(), "{name} failed: {status}");
        ensure!(fs::read(&output)? == expected, "{name} printed the wrong lines");
        fs::remove_file(output)?;
        Ok(seconds)
    }
}
