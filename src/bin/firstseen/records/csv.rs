//! CSV with a header, keyed by columns or by the whole row.

use std::fmt;

use firstseen::Key;

use super::cells::{Cells, has_swallowed_rows};
use super::{Batch, Header, Parser, Reading};
use crate::failure::Result;
use crate::ids::numbers::{is_rounded, whole_part};
use crate::ids::without_mark;
use crate::input::Input;
use crate::keys::KeyMaker;
use crate::show;

/// The last wins a tie.
const DELIMITERS: [u8; 4] = *b"|\t;,";
/// What databases and spreadsheets write for no value. Rows that share one are not repeats.
const PLACEHOLDERS: [&[u8]; 7] = [b"NULL", b"\\N", b"N/A", b"NA", b"<NA>", b"NaN", b"None"];
const SPREADSHEET_ERRORS: [&[u8]; 7] = [b"#N/A", b"#REF!", b"#VALUE!", b"#NAME?", b"#NUM!", b"#NULL!", b"#DIV/0!"];

/// How many rows a title block may have.
const TITLE_ROWS: usize = 10;

pub struct Csv {
    fields: Vec<String>,
    keys: KeyMaker,
    delimiter: u8,
    cells: Cells,
    /// How much of the pending text `cells` has read: the start of a row with a quoted line end.
    scanned: usize,
    columns: Option<Columns>,
    /// The records so far.
    rows: usize,
}

struct Columns {
    header: Header,
    width: usize,
    keyed: Vec<usize>,
}

enum Keyless<'a> {
    TooWide,
    StrayQuote,
    Placeholder(&'a [u8]),
    Rounded(&'a [u8]),
    Unset(firstseen::Error),
}

impl Csv {
    pub fn new(input: &mut Input, reading: &Reading) -> Self {
        // Excel reads the delimiter from such a line above the header.
        let declared =
            if let [b's', b'e', b'p', b'=', it, b'\r' | b'\n', ..] = input.first_line() { Some(*it) } else { None };
        if declared.is_some() {
            input.consume(input.first_line().len());
        }
        let delimiter = reading.delimiter.or(declared).unwrap_or_else(|| guess_delimiter(input, &reading.fields));
        let cells = Cells::new(delimiter, input.newline());
        Self {
            fields: reading.fields.clone(),
            keys: reading.keys.clone(),
            delimiter,
            cells,
            scanned: 0,
            columns: None,
            rows: 0,
        }
    }

    fn read_header(&self, line: &[u8]) -> Result<Columns, String> {
        // Rows that end in CR, in a file that also has a line feed, would all be read as the header.
        if line.ends_with(b"\n") && line.split(|&byte| byte == b'\n').any(|it| it.trim_ascii().contains(&b'\r')) {
            return Err("line ends are a mix of CR and LF; convert them with `tr '\\r' '\\n'`".to_owned());
        }
        let column_of = |field: &String| {
            let mut columns = columns_named(&self.cells, field);
            match (columns.next(), columns.next()) {
                (Some(column), None) => Ok(column),
                (Some(_), Some(_)) => Err(format!("the header has two columns named \"{field}\"")),
                (None, _) => Err(format!(
                    "no column \"{field}\"; the first row is taken for the header, and has {}",
                    show::names(self.cells.filled())
                )),
            }
        };
        let keyed = self.fields.iter().map(column_of).collect::<Result<_, _>>()?;
        let names = self.cells.filled().map(|name| String::from_utf8_lossy(name).into()).collect();
        let header = Header { line: line.to_vec(), names, delimiter: self.delimiter };
        Ok(Columns { header, width: self.cells.width(), keyed })
    }

    /// Whether this row shows that the first was a title, or the top of a two-row header. With `--field`, that lacks the column.
    fn is_under_title(&self, columns: &Columns) -> bool {
        if !columns.keyed.is_empty() || self.rows >= TITLE_ROWS {
            return false;
        }
        let (names, cells) = (&columns.header.names, self.cells.filled().len());
        // A merged cell above a group of columns names the first alone. Index columns in front may have no name.
        let first_named = names.iter().take_while(|name| name.is_empty()).count();
        let unnamed = (first_named..cells).filter(|&column| names.get(column).is_none_or(String::is_empty));
        let is_under_groups = || unnamed.filter(|&column| !self.cells.get(column).is_empty()).count() > 1;
        (names.len() == 1 && cells > 1) || (self.rows == 0 && (cells > columns.width || is_under_groups()))
    }
}

impl Parser for Csv {
    fn parse(&mut self, input: &Input, batch: &mut Batch) -> Result<usize> {
        let (text, mut end) = (input.pending(), 0);
        while let Some(taken) = self.cells.read(&text[self.scanned..]) {
            self.scanned += taken;
            let empty_lines = text[end..].iter().take_while(|&&byte| byte == input.newline()).count();
            let line = without_mark(&text[end + empty_lines..self.scanned]);
            end = self.scanned;
            let row = end - line.len()..end;
            match &self.columns {
                _ if self.cells.filled().len() == 0 => {}
                None => {
                    let columns = self.read_header(line).map_err(|cause| input.refuse_at(row.start, cause))?;
                    batch.header = Some(self.columns.insert(columns).header.clone());
                }
                // `cat` of several files repeats the header.
                Some(columns) if line.trim_ascii_end() == columns.header.text() => {}
                Some(columns) if self.is_under_title(columns) => {
                    let cause = format_args!(
                        "the row has more cells than the first, `{}`, which is taken for the header; \
                         remove the rows above the header, or pass --format lines",
                        show::excerpt(columns.header.text())
                    );
                    return Err(input.refuse_at(row.start, cause));
                }
                Some(columns) => {
                    self.rows += 1;
                    match key_of(line, &self.cells, columns, &mut self.keys) {
                        Ok(key) => {
                            note_doubt(&self.cells, columns, batch, || input.place(row.start));
                            batch.push(row, key);
                        }
                        Err(cause) => batch.push_keyless(row, input, cause),
                    }
                }
            }
        }
        end += text[end..].iter().take_while(|&&byte| byte == input.newline()).count();
        self.scanned = text.len() - end;
        Ok(end)
    }

    fn has_fields(&self) -> bool {
        self.columns.is_some()
    }

    fn finish(&self, input: &Input) -> Result<()> {
        if input.pending().is_empty() { Ok(()) } else { Err(input.refuse_at(0, "a quote in this row is never closed")) }
    }
}

/// The columns with exactly this name, or if there are none, with this name in another case.
fn columns_named<'a>(header: &'a Cells, name: &'a str) -> impl Iterator<Item = usize> {
    let has_exact = header.filled().any(|it| it == name.as_bytes());
    (0..header.width()).filter(move |&column| match header.get(column) {
        it if has_exact => it == name.as_bytes(),
        it => it.eq_ignore_ascii_case(name.as_bytes()),
    })
}

fn key_of<'a>(line: &[u8], cells: &'a Cells, columns: &Columns, keys: &mut KeyMaker) -> Result<Key, Keyless<'a>> {
    if columns.keyed.is_empty() {
        return Ok(keys.of_cells(cells.filled()));
    }
    // An unquoted delimiter has shifted the cells, so the key's column may hold something else. The cell
    // that it pushed past the header's end may be empty, and only the first column is safe from that.
    if cells.width() > columns.width && (columns.keyed != [0] || cells.filled().len() > columns.width) {
        return Err(Keyless::TooWide);
    }
    if has_swallowed_rows(line, columns.header.delimiter) {
        return Err(Keyless::StrayQuote);
    }
    let ids = columns.keyed.iter().map(|&column| cells.get(column));
    for id in ids.clone() {
        if PLACEHOLDERS.iter().chain(&SPREADSHEET_ERRORS).any(|placeholder| id.eq_ignore_ascii_case(placeholder)) {
            return Err(Keyless::Placeholder(id));
        } else if is_rounded(id) {
            return Err(Keyless::Rounded(id));
        }
    }
    keys.of_fields(ids).map_err(Keyless::Unset)
}

/// CSV has no types, so `7.0` may be the id 7 or a version that is not. Only the user knows.
fn note_doubt(cells: &Cells, columns: &Columns, batch: &mut Batch, place: impl FnOnce() -> String) {
    let ids = columns.keyed.iter().map(|&column| cells.get(column));
    let mut doubts = ids.filter_map(|id| Some((id, whole_part(id).map(Vec::from).or_else(|| ungrouped(id))?)));
    if batch.remarks.doubt.is_none()
        && let Some((id, whole)) = doubts.next()
    {
        let (id, whole) = (show::excerpt(id), show::excerpt(&whole));
        batch.remarks.doubt = Some(format!("{}: {id} is taken as written, and is no repeat of {whole}", place()));
    }
}

/// The `1001` of `1,001`, `1.001` or `1 001`.
fn ungrouped(number: &[u8]) -> Option<Vec<u8>> {
    let [b'1'..=b'9', .., mark @ (b',' | b'.' | b' '), _, _, _] = number else { return None };
    let groups = || number.split(|byte| byte == mark);
    let fits = |(index, group): (usize, &[u8])| {
        (group.len() == 3 || (index == 0 && group.len() < 3)) && group.iter().all(u8::is_ascii_digit)
    };
    groups().enumerate().all(fits).then(|| groups().flatten().copied().collect())
}

/// The delimiter that gives the header the wanted columns, or else the most columns. If whole rows are
/// keyed and the first has one cell, it may be a title, so the rows below it decide.
fn guess_delimiter(input: &Input, fields: &[String]) -> u8 {
    let fit = |delimiter: &u8| {
        let mut cells = Cells::new(*delimiter, input.newline());
        let mut taken = cells.read(input.pending()).unwrap_or(input.pending().len());
        let found = fields.iter().filter(|field| columns_named(&cells, field).next().is_some()).count();
        let (width, mut widest_below) = (cells.width(), 0);
        for _ in (0..TITLE_ROWS).filter(|_| fields.is_empty() && width == 1) {
            let Some(row) = cells.read(&input.pending()[taken..]) else { break };
            (taken, widest_below) = (taken + row, widest_below.max(cells.width()));
        }
        (found, width, widest_below)
    };
    DELIMITERS.into_iter().max_by_key(fit).expect("there are delimiters")
}

impl fmt::Display for Keyless<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooWide => f.write_str("the row has more cells than the header"),
            Self::StrayQuote => f.write_str("a stray quote joins this row to those after it"),
            Self::Placeholder(id) => write!(f, "{} stands for no value", show::excerpt(id)),
            Self::Rounded(id) => write!(f, "{} is a number that has lost digits", show::excerpt(id)),
            Self::Unset(cause) => cause.fmt(f),
        }
    }
}
