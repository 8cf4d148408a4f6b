//! Sends each record where its verdict says.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use firstseen::Verdict;
use same_file::Handle;

use super::judge::Judgement;
use super::sink::Sink;
use super::summary::Summary;
use crate::failure::{Failure, Result};
use crate::input::Source;
use crate::records::{Batch, Layout};

#[derive(clap::Args)]
#[command(next_help_heading = "Output files (appended to, and synced before keys are recorded)")]
pub struct OutputFiles {
    /// Write new records here instead of to standard output
    #[arg(short, long, value_name = "FILE", value_parser = file_path())]
    output: Option<PathBuf>,
    /// Write repeats here instead of dropping them
    #[arg(long, value_name = "FILE", value_parser = file_path())]
    duplicates: Option<PathBuf>,
    /// Write records that cannot be judged here instead of passing them on
    #[arg(long, value_name = "FILE", value_parser = file_path())]
    pub rejects: Option<PathBuf>,
    /// Remember each record's content too, and write here those whose id was seen with other content
    #[arg(long, value_name = "FILE", value_parser = file_path(), requires = "field")]
    pub conflicts: Option<PathBuf>,
}

/// Whoever writes `-` expects standard output, and would not look for the records in a file of that name.
fn file_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str() == "-" {
        true => Err("name a file; without --output, new records go to standard output"),
        false => Ok(path),
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Output,
    Duplicates,
    Rejects,
    Conflicts,
}

pub struct Outputs {
    /// By [`Route`]. Records without a sink are dropped.
    sinks: [Option<Sink>; 4],
    /// Where the records go that cannot be judged.
    unjudged: Route,
}

impl Outputs {
    /// A dry run opens none of the files, and prints what the output would get.
    pub fn open(files: &OutputFiles, sources: &[Source], ends_in_nul: bool, dry_run: bool) -> Result<Self> {
        let open = |path: &Option<PathBuf>| {
            path.as_deref().filter(|_| !dry_run).map(|path| Sink::append_to(path, ends_in_nul)).transpose()
        };
        let output = open(&files.output)?.unwrap_or_else(|| Sink::stdout(ends_in_nul));
        let sinks = [Some(output), open(&files.duplicates)?, open(&files.rejects)?, open(&files.conflicts)?];
        refuse_shared_files(&sinks, sources)?;
        Ok(Self { sinks, unjudged: if files.rejects.is_some() { Route::Rejects } else { Route::Output } })
    }

    pub fn is_on_terminal(&self) -> bool {
        self.sinks.iter().flatten().any(Sink::is_terminal)
    }

    /// Returns once the records are flushed, and synced if they went to a named file.
    pub fn write(&mut self, batch: &Batch, judgement: &Judgement<'_>, summary: &mut Summary) -> Result<()> {
        if let Some(header) = batch.layout.as_ref().and_then(Layout::header) {
            self.sinks.iter_mut().flatten().try_for_each(|sink| sink.write_header(header))?;
        }
        // Adjacent records that go the same way are written as one run.
        let (mut run, mut run_route) = (0..0, Route::Output);
        let (mut verdicts, conflicts) = (judgement.verdicts.iter(), &judgement.conflicts);
        for (record, has_key) in batch.records() {
            let verdict = if has_key { verdicts.next().copied() } else { None };
            let is_conflict = || conflicts.binary_search(&(batch.keys.len() - verdicts.len() - 1)).is_ok();
            summary.count(verdict);
            let route = match verdict {
                Some(Verdict::New) => Route::Output,
                Some(Verdict::Duplicate) if is_conflict() => Route::Conflicts,
                Some(Verdict::Duplicate) => Route::Duplicates,
                Some(Verdict::Expired | Verdict::InFlight) | None => self.unjudged,
            };
            if route != run_route || record.start != run.end {
                self.send(run_route, &batch.text()[run])?;
                (run, run_route) = (record.start..record.start, route);
            }
            run.end = record.end;
        }
        self.send(run_route, &batch.text()[run])?;
        summary.add(judgement, &batch.notes);
        self.sinks.iter_mut().flatten().try_for_each(Sink::flush_and_sync)
    }

    fn send(&mut self, route: Route, records: &[u8]) -> Result<()> {
        self.sinks[route as usize].as_mut().map_or(Ok(()), |sink| sink.write(records))
    }
}

/// Reading what is being written would never end, and two writers would cut into each other's records.
fn refuse_shared_files(sinks: &[Option<Sink>], sources: &[Source]) -> Result<()> {
    let written: Vec<_> = sinks.iter().flatten().filter_map(|sink| Some((sink.regular_file()?, sink))).collect();
    let refuse_among =
        |written: &[(Handle, &Sink)], file: &Handle, role: &str| match written.iter().find(|it| it.0 == *file) {
            Some((_, sink)) => Err(Failure::bad_input(format_args!("{sink}: this output is also {role}"))),
            None => Ok(()),
        };
    for (index, (file, _)) in written.iter().enumerate() {
        refuse_among(&written[..index], file, "another output")?;
    }
    let mut read = sources.iter().filter_map(|source| match &source.path {
        Some(path) => source.bytes.and_then(|_| Handle::from_path(path).ok()),
        None => Handle::stdin().ok(),
    });
    read.try_for_each(|file| refuse_among(&written, &file, "an input"))
}
