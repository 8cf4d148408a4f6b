//! Parses what `import` reads.

use std::time::{Duration, SystemTime};

use firstseen::ids::{self, NoId};
use firstseen::{Key, Record, Status};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::failure::{Failure, Result};
use crate::input::{Framing, Input, Source};
use crate::interchange::{FORMAT, Line};
use crate::keys::KeyMaker;
use crate::records::{Arrays, Format, Notes, Splitter};
use crate::show;

/// Room for the largest value with every byte escaped.
const MAX_LINE_BYTES: usize = 8 * firstseen::limits::MAX_VALUE_BYTES;

const CUT_SHORT: &str = r#"the export was cut short: its last line, {"type":"end"}, is missing"#;

/// What one read of the input holds.
#[derive(Default)]
pub struct Chunk {
    pub ids: Vec<Key>,
    pub records: Vec<Record>,
    /// That of the exported store, unless it is forever.
    pub retention: Option<Duration>,
    /// From each of these indexes on, `records` are those of a Kafka partition out of so many, or of none.
    pub partitions: Vec<(usize, Option<(i32, u32)>)>,
    pub notes: Notes,
}

impl Chunk {
    pub fn count(&self) -> u64 {
        (self.ids.len() + self.records.iter().filter(|record| !is_time_span(record)).count()) as u64
    }
}

fn is_time_span(record: &Record) -> bool {
    matches!(record, Record::Recorded(..))
}

/// The chunks of one source. It must not be used after an error.
pub struct Reader {
    input: Input,
    syntax: Syntax,
    keys: KeyMaker,
    has_parsed_pending: bool,
    export: Export,
}

enum Syntax {
    /// In a file that is named as CSV, a delimiter in a line is no part of an id.
    BareIds { is_csv: bool },
    /// The items of an array may be bare ids too.
    Json { splitter: Splitter, is_array: bool },
}

/// How far an export has been read.
#[derive(Default)]
struct Export {
    is_open: bool,
    /// The last `recorded` line, which goes on applying in the next chunk.
    time_span: Option<Record>,
}

/// One JSON record.
enum Entry {
    Id(Key),
    Seen(Key),
    Exported(Line),
}

impl Reader {
    pub fn open(source: &Source, has_bare_ids: bool, keys: KeyMaker, progress: &ProgressBar) -> Result<Self> {
        let mut input =
            Input::open(source, Framing { max_record_bytes: MAX_LINE_BYTES, ends_in_nul: false }, progress)?;
        let syntax = if has_bare_ids {
            Syntax::BareIds { is_csv: Format::of_name(source) == Some(Format::Csv) }
        } else {
            let is_array = input.first_line().trim_ascii_start().starts_with(b"[");
            Syntax::Json { splitter: Splitter::new(&mut input, Arrays::All), is_array }
        };
        Ok(Self { input, syntax, keys, has_parsed_pending: false, export: Export::default() })
    }

    /// The next chunk that is not empty.
    fn read(&mut self) -> Result<Option<Chunk>> {
        loop {
            if std::mem::replace(&mut self.has_parsed_pending, true) {
                if self.input.has_ended() {
                    return self.finish().map(|()| None);
                }
                self.input.fill()?;
            }
            let chunk = self.parse()?;
            if !chunk.ids.is_empty()
                || !chunk.records.is_empty()
                || chunk.retention.is_some()
                || !chunk.partitions.is_empty()
            {
                return Ok(Some(chunk));
            }
        }
    }

    fn parse(&mut self) -> Result<Chunk> {
        let mut chunk = Chunk { records: self.export.time_span.take().into_iter().collect(), ..Chunk::default() };
        let (input, keys, mut end) = (&self.input, &self.keys, 0);
        match &mut self.syntax {
            Syntax::BareIds { is_csv } => {
                for line in input.lines() {
                    let id = input.pending()[line.clone()].trim_ascii();
                    check_bare_id(id, *is_csv).map_err(|cause| input.refuse_at(line.start, cause))?;
                    chunk.ids.push(keys.of_id(id).map_err(|cause| input.refuse_at(line.start, cause))?);
                    chunk.notes.check_id(id, || input.place(line.start));
                }
                end = input.pending().len();
            }
            Syntax::Json { splitter, is_array } => {
                while let Some((span, entry)) =
                    splitter.next(input, &mut end, |text| parse_entry(text, keys, *is_array))?
                {
                    if matches!(entry, Ok(Entry::Id(_))) {
                        chunk.notes.check_text(input.pending()[span.clone()].trim_ascii(), || input.place(span.start));
                    }
                    let added = entry.and_then(|entry| self.export.add(entry, &mut chunk));
                    added.map_err(|cause| input.refuse_at(span.start, cause.message))?;
                }
            }
        }
        self.input.consume(end);
        self.export.time_span = chunk.records.iter().rfind(|record| is_time_span(record)).cloned();
        Ok(chunk)
    }

    fn finish(&self) -> Result<()> {
        match &self.syntax {
            _ if self.export.is_open => Err(self.input.refuse(CUT_SHORT)),
            Syntax::Json { splitter, .. } => splitter.finish(),
            Syntax::BareIds { .. } => Ok(()),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Result<Chunk>> {
        self.read().transpose()
    }
}

impl Export {
    fn add(&mut self, entry: Entry, chunk: &mut Chunk) -> Result<()> {
        match entry {
            Entry::Id(key) => chunk.ids.push(key),
            Entry::Seen(key) => chunk.records.push(Record::Key(key, Status::Seen)),
            Entry::Exported(Line::Store { .. }) if self.is_open => return Err(Failure::bad_input(CUT_SHORT)),
            Entry::Exported(Line::Store { format: 1..=FORMAT, retention_ms }) => {
                self.is_open = true;
                chunk.retention = retention_ms.map(Duration::from_millis);
            }
            Entry::Exported(Line::Store { format, .. }) => {
                let cause = format_args!("the export has format {format}; this release reads up to {FORMAT}");
                return Err(Failure::bad_input(cause));
            }
            Entry::Exported(Line::Partition { partition, of }) => {
                chunk.partitions.push((chunk.records.len(), Some((partition, of))));
            }
            Entry::Exported(Line::End) => {
                chunk.partitions.push((chunk.records.len(), None));
                self.is_open = false;
                let now = SystemTime::now();
                chunk.records.push(Record::Recorded(now, now));
            }
            Entry::Exported(line) => chunk.records.extend(line.into_record()?),
        }
        Ok(())
    }
}

/// A wrong key would go unnoticed until its message was handled again, so doubtful lines are refused.
fn check_bare_id(id: &[u8], is_csv: bool) -> Result<(), &'static str> {
    let after = |opening: &[u8]| id.strip_prefix(opening).map(<[u8]>::trim_ascii_start);
    if matches!(after(b"["), Some([] | [b'{' | b'"', ..]))
        || (id.starts_with(b"[") && is_json(id) && id.contains(&b','))
    {
        Err("this is a JSON array; leave out --ids")
    } else if matches!(after(b"{"), Some([] | [b'"', ..])) {
        Err("this is JSON, not a bare id; leave out --ids")
    } else if ids::check(id) == Err(NoId::Rounded) {
        Err("the id is a number that has lost digits")
    } else if id.starts_with(b"\"") || (is_csv && id.iter().any(|byte| b",;\t|".contains(byte))) {
        Err("this is a CSV row or a quoted id, not a bare id; load a column with `firstseen dedup --field NAME` \
             or `firstseen kafka load --id-field NAME`, or give each id as {\"id\": ...}")
    } else {
        Ok(())
    }
}

fn is_json(text: &[u8]) -> bool {
    from_json::<IgnoredAny>(text).is_ok()
}

fn parse_entry(text: &[u8], keys: &KeyMaker, is_array_item: bool) -> Result<Entry> {
    #[derive(Deserialize)]
    struct Typed {
        r#type: Option<IgnoredAny>,
    }

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Id<'a> {
        #[serde(borrow, alias = "key")]
        id: &'a RawValue,
        scope: Option<String>,
    }

    if let Some(key) = Line::seen_key(text).filter(|_| !keys.is_scoped()) {
        Ok(Entry::Seen(key))
    } else if !matches!(text.strip_prefix(b"{").map(<[u8]>::trim_ascii_start), Some([b'"', ..])) {
        match is_array_item && is_json(text) {
            true => key_of_value(text, keys).map(Entry::Id),
            false => Err(Failure::bad_input("not a JSON object with an id; for bare ids, pass --ids")),
        }
    } else if from_json::<Typed>(text)?.r#type.is_none() {
        let Id { id, scope } = from_json(text)?;
        let own_scope = scope.map(|scope| keys.clone().in_scope(Some(scope)));
        key_of_value(id.get().as_bytes(), own_scope.as_ref().unwrap_or(keys)).map(Entry::Id)
    } else if keys.is_scoped() {
        Err(Failure::bad_input("an export's keys have their scopes already; leave out --scope"))
    } else {
        from_json(text).map(Entry::Exported)
    }
}

/// A placeholder such as `NA` is imported. Its key matters only to a reader that allows it as a value.
fn key_of_value(value: &[u8], keys: &KeyMaker) -> Result<Key> {
    let id = ids::from_json(value).and_then(|id| match ids::check(&id) {
        Err(NoId::Rounded) => Err(NoId::Rounded),
        _ => Ok(id),
    });
    Ok(keys.of_id(&id.map_err(|cause| Failure::bad_input(format_args!("the id {cause}")))?)?)
}

fn from_json<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|cause| Failure::bad_input(show::json_error(&cause)))
}
