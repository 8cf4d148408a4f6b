//! `dedup`: passes on the records that the store has not seen.
//!
//! ```text
//! feed thread:  read -> cut into records -> make keys
//! this thread:  reserve -> write -> flush -> commit
//! ```

mod feed;
mod judge;
mod outputs;
mod sink;
mod summary;

use std::io::{self, IsTerminal};

use indicatif::ProgressBar;

use self::feed::Feed;
use self::judge::Judge;
use self::outputs::{OutputFiles, Outputs};
use self::summary::Summary;
use crate::failure::{Failure, Result};
use crate::input::{Source, Sources};
use crate::keys::Scope;
use crate::location::{Creation, Location};
use crate::records::{Batch, Format, Reading};

/// Print the records that this store has not seen before
///
/// Only proven repeats are dropped. A record is written before its key is recorded, so a run that is cut
/// short may repeat records and never loses one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firstseen dedup seen ids.txt
  firstseen dedup users events.jsonl --field user.id --output fresh.jsonl
  firstseen dedup orders orders.csv --field shop --field order --dry-run")]
pub struct Dedup {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    sources: Sources,
    /// Key on this JSON field or CSV column; user.id and /user/id are nested. Repeat it for a key of several
    /// [default: the whole record]
    #[arg(short, long = "field", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    fields: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// The kind of input [default: by the first file's extension; else lines, or with --field, by the first line]
    #[arg(long)]
    format: Option<Format>,
    /// What separates CSV cells [default: a comma, semicolon, tab or bar, by the header]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// Print what would be passed on, and change or create nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Show no summary and no progress bar
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    files: OutputFiles,
    #[command(flatten)]
    creation: Creation,
    /// Treat a UUIDv7 that is older than retention as new, and record it
    #[arg(long)]
    admit_expired: bool,
    /// Go on although the store's keys were made from other fields, and note the new ones
    #[arg(long)]
    replace_recipe: bool,
}

impl Dedup {
    pub fn run(self) -> Result<()> {
        let sources = self.sources.find()?;
        let reading = self.reading(&sources)?;
        let header = feed::check_files(&sources, &reading)?;
        let mut feed = Feed::start(sources.clone(), reading.clone(), header)?;
        let (mut batch, mut summary) = (Batch::default(), Summary::default());
        // Otherwise the store is opened first, so that a fault in it shows before a slow pipe's first line.
        if reading.keys_on_rows() {
            feed.next(&mut batch)?;
        }
        let mut judge = Judge::open(&self, reading.recipe(batch.header.as_ref()))?;
        let mut outputs = Outputs::open(&self.files, &sources, self.dry_run)?;

        let shares_screen = outputs.is_on_terminal() || (sources[0].path.is_none() && io::stdin().is_terminal());
        let progress = if self.quiet || shares_screen { ProgressBar::hidden() } else { Source::progress_bar(&sources) };
        while !batch.text().is_empty() || feed.next(&mut batch)? {
            judge.judge(&batch.keys, |verdicts| outputs.write(&batch, verdicts, &mut summary))?;
            progress.inc(batch.text().len() as u64);
            batch.clear();
        }
        progress.finish_and_clear();
        if !self.quiet {
            summary.print(self.files.rejects.is_some(), self.dry_run);
        }
        Ok(())
    }

    fn reading(&self, sources: &[Source]) -> Result<Reading> {
        let format = self.format.or(self.delimiter.map(|_| Format::Csv)).or(Format::of_name(&sources[0]));
        if format == Some(Format::Lines) && !self.fields.is_empty() {
            return Err(Failure::bad_input("plain lines have no fields; leave out --field, or use jsonl or csv"));
        }
        if format != Some(Format::Csv) && self.delimiter.is_some() {
            return Err(Failure::bad_input("--delimiter is for CSV only"));
        }
        Ok(Reading { format, fields: self.fields.clone(), delimiter: self.delimiter, keys: self.scope.key_maker() })
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}
