//! `kafka load`: starts a changelog from another system's dump, or from an export.

use std::path::PathBuf;
use std::{iter, vec};

use firstseen::adapters::kafka::Route;
use firstseen::display::count;
use firstseen::{Record, Status};
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::cluster::Cluster;
use super::dump::{Dump, Fields, Kind};
use crate::commands::import::{Chunk, Reader};
use crate::failure::{Failure, Result};
use crate::input::{Charset, Source};
use crate::interchange::Line;
use crate::records::{InputOptions, Notes, Reading, Table};
use crate::show::{self, Printer};

/// How many keys, and how many state values, a dry run prints.
const PREVIEW_RECORDS: u64 = 10;

/// Start the changelog with ids, results and state from another system, before the consumer's first start
///
/// Give all the files in one run. Nothing is published unless all of them can be read. If it fails, run it again.
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("files").multiple(true).required(true).requires("retention"),
    mut_arg("zero_terminated", |it| it.hide(true)),
    after_help = "\
Examples:
  firstseen kafka load -b localhost:9092 -g billing -t orders --retention 7d \\
      --ids processed.csv --id-field message_id --record-key-field account \\
      --state balances.csv --name-field account --value-field balance --state-key-field account
  firstseen kafka load -b localhost:9092 -g billing -t orders --retention 7d --export billing.jsonl"
)]
pub struct Load {
    /// CSV, TSV, JSON or plain lines with the ids that have been handled; - is standard input. It can be repeated
    #[arg(long, group = "files", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    ids: Vec<PathBuf>,
    /// CSV, TSV or JSON with the opening state. It can be repeated
    #[arg(long, group = "files", value_name = "FILE", requires_all = ["name_field", "value_field"])]
    state: Vec<PathBuf>,
    /// What `firstseen kafka export` or `firstseen export` wrote. It can be repeated
    #[arg(long, group = "files", value_name = "FILE", conflicts_with = "strip_prefix")]
    export: Vec<PathBuf>,
    /// Check the files and print the first records of each kind, and do not contact Kafka
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    charset: Charset,
    #[command(flatten)]
    cluster: Cluster,
}

impl Load {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let (mut sources, mut kinds) = (Vec::new(), Vec::new());
        for (paths, kind) in [(&self.export, None), (&self.ids, Some(Kind::Ids)), (&self.state, Some(Kind::State))] {
            sources.extend(self.charset.find(paths)?);
            kinds.resize(sources.len(), kind);
        }
        let progress = Source::progress_bar(&sources);
        progress.set_draw_target(ProgressDrawTarget::stderr());
        let mut feed = Feed {
            files: sources.into_iter().zip(kinds).collect::<Vec<_>>().into_iter(),
            open: None,
            dump: Dump::new(&self.fields),
            options: &self.input,
            progress,
            notes: Notes::default(),
        };

        let (mut keys, mut values) = (0, 0);
        let mut records = iter::from_fn(|| feed.read().transpose())
            .flat_map(|read| match read {
                Ok(records) => records.into_iter().map(Ok).collect(),
                Err(failure) => vec![Err(failure)],
            })
            .inspect(|read| match read {
                Ok((_, Record::Key(..))) => keys += 1,
                Ok((_, Record::State(..))) => values += 1,
                _ => {}
            });
        // Kafka is contacted only now, so that input of the wrong kind creates no topics. A changelog is loaded only
        // once, and an empty dump would use that up.
        let first = records.next().unwrap_or_else(|| Err(Failure::bad_input("the files have no records")))?;
        if self.dry_run {
            preview(iter::once(Ok(first)).chain(records), out)?;
        } else {
            self.cluster.operate(|operator| operator.load(iter::once(Ok(first)).chain(records)))?;
        }
        feed.progress.finish_and_clear();
        let verb = if self.dry_run { "would load" } else { "loaded" };
        show::note(format_args!("{verb} {} and {}", count(keys, "key"), count(values, "state value")));
        feed.notes.iter().for_each(show::note);
        Ok(())
    }
}

/// Reads all the records, and prints the first with where they would go.
fn preview(records: impl Iterator<Item = Result<(Route, Record)>>, out: &mut Printer) -> Result<()> {
    let (mut keys, mut values) = (0, 0);
    for read in records {
        let (route, record) = read?;
        let seen = match record {
            Record::Key(..) => &mut keys,
            Record::State(..) => &mut values,
            _ => continue,
        };
        *seen += 1;
        if *seen <= PREVIEW_RECORDS {
            let place = match route {
                Route::RecordKey(key) => format!("record key {}", show::excerpt(&key)),
                Route::Partition { partition, of } => format!("partition {partition} of {of}"),
                _ => "every partition".to_owned(),
            };
            let line = serde_json::to_string(&Line::of_record(record)).expect("all names are text");
            out.line(format_args!("{place}: {line}"))?;
        }
    }
    out.flush()
}

/// The records of one file after another.
struct Feed<'a> {
    /// An export has no kind.
    files: vec::IntoIter<(Source, Option<Kind>)>,
    open: Option<Open>,
    dump: Dump<'a>,
    options: &'a InputOptions,
    progress: ProgressBar,
    notes: Notes,
}

enum Open {
    Table(Box<Table>, Kind),
    /// An export or bare ids, with the route of the records that come next.
    Import(Box<Reader>, Route),
}

impl Feed<'_> {
    /// The records of the next read. `None` at the end.
    fn read(&mut self) -> Result<Option<Vec<(Route, Record)>>> {
        let mut records = Vec::new();
        let has_more = match &mut self.open {
            None => false,
            Some(Open::Table(table, kind)) => {
                table.read(&mut self.notes, |row| self.dump.record(*kind, row).map(|record| records.push(record)))?
            }
            Some(Open::Import(reader, route)) => match reader.next().transpose()? {
                Some(chunk) => {
                    self.notes.merge(&chunk.notes);
                    return Ok(Some(routed(chunk, route)));
                }
                None => false,
            },
        };
        if !has_more {
            let Some((source, kind)) = self.files.next() else { return Ok(None) };
            self.open = Some(self.open(&source, kind)?);
        }
        Ok(Some(records))
    }

    fn open(&self, source: &Source, kind: Option<Kind>) -> Result<Open> {
        match kind.map(|kind| (kind, self.dump.field_names(kind))).filter(|(_, names)| !names.is_empty()) {
            Some((kind, names)) => {
                let reading = Reading::of_fields(self.options, names, source)?;
                Ok(Open::Table(Box::new(Table::open(source, &reading, &self.progress)?), kind))
            }
            None => {
                let reader = Reader::open(source, kind.is_some(), self.dump.keys(), &self.progress)?;
                Ok(Open::Import(Box::new(reader), Route::Everywhere))
            }
        }
    }
}

/// What has no partition goes to all, which is right wherever its messages are sent.
fn routed(chunk: Chunk, route: &mut Route) -> Vec<(Route, Record)> {
    let mut starts = chunk.partitions.into_iter().peekable();
    let mut records: Vec<_> =
        chunk.ids.into_iter().map(|id| (Route::Everywhere, Record::Key(id, Status::Seen))).collect();
    let mut advance = |index: usize| {
        while let Some((_, start)) = starts.next_if(|&(at, _)| at <= index) {
            *route = start.map_or(Route::Everywhere, |(partition, of)| Route::Partition { partition, of });
        }
        route.clone()
    };
    records.extend(chunk.records.into_iter().enumerate().map(|(index, record)| (advance(index), record)));
    advance(usize::MAX);
    records
}
