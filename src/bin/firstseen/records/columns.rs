//! The columns of a CSV file, and the key of a row under them.

use std::fmt;

use firstseen::Key;

use super::cells::{Cells, has_swallowed_rows};
use super::{Batch, Header};
use crate::ids::numbers::{is_rounded, whole_part};
use crate::keys::KeyMaker;
use crate::show;

/// What databases and spreadsheets write for no value. Rows that share one are not repeats.
const PLACEHOLDERS: [&[u8]; 7] = [b"NULL", b"\\N", b"N/A", b"NA", b"<NA>", b"NaN", b"None"];
const SPREADSHEET_ERRORS: [&[u8]; 7] = [b"#N/A", b"#REF!", b"#VALUE!", b"#NAME?", b"#NUM!", b"#NULL!", b"#DIV/0!"];

pub struct Columns {
    pub header: Header,
    pub width: usize,
    /// With none, the whole row is the key.
    keyed: Vec<usize>,
}

pub enum Keyless<'a> {
    TooWide,
    StrayQuote,
    Placeholder(&'a [u8]),
    Rounded(&'a [u8]),
    Unset(firstseen::Error),
}

impl Columns {
    /// Fails with the cause if the header does not have each of the fields once.
    pub fn of_header(line: &[u8], cells: &Cells, fields: &[String], delimiter: u8) -> Result<Self, String> {
        // Rows that end in CR, in a file that also has a line feed, would all be read as the header.
        if line.ends_with(b"\n") && line.split(|&byte| byte == b'\n').any(|it| it.trim_ascii().contains(&b'\r')) {
            return Err("line ends are a mix of CR and LF; convert them with `tr '\\r' '\\n'`".to_owned());
        }
        let column_of = |field: &String| {
            let mut columns = columns_named(cells, field);
            match (columns.next(), columns.next()) {
                (Some(column), None) => Ok(column),
                (Some(_), Some(_)) => Err(format!("the header has two columns named \"{field}\"")),
                (None, _) => Err(format!(
                    "no column \"{field}\"; the first row is taken for the header, and has {}",
                    show::names(cells.filled())
                )),
            }
        };
        let keyed = fields.iter().map(column_of).collect::<Result<_, _>>()?;
        let names = cells.filled().map(|name| String::from_utf8_lossy(name).into()).collect();
        let header = Header { line: line.to_vec(), names, delimiter };
        Ok(Self { header, width: cells.width(), keyed })
    }

    pub fn key_of<'a>(&self, line: &[u8], cells: &'a Cells, keys: &mut KeyMaker) -> Result<Key, Keyless<'a>> {
        if self.keyed.is_empty() {
            return Ok(keys.of_cells(cells.filled()));
        }
        // An unquoted delimiter has shifted the cells, so the key's column may hold something else. The cell
        // that it pushed past the header's end may be empty, and only the first column is safe from that.
        if cells.width() > self.width && (self.keyed != [0] || cells.filled().len() > self.width) {
            return Err(Keyless::TooWide);
        }
        if has_swallowed_rows(line, self.header.delimiter) {
            return Err(Keyless::StrayQuote);
        }
        let ids = self.keyed.iter().map(|&column| cells.get(column));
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
    pub fn note_doubt(&self, cells: &Cells, batch: &mut Batch, place: impl FnOnce() -> String) {
        let ids = self.keyed.iter().map(|&column| cells.get(column));
        let mut doubts = ids.filter_map(|id| Some((id, whole_part(id).map(Vec::from).or_else(|| ungrouped(id))?)));
        if batch.remarks.doubt.is_none()
            && let Some((id, whole)) = doubts.next()
        {
            let (id, whole) = (show::excerpt(id), show::excerpt(&whole));
            batch.remarks.doubt = Some(format!("{}: {id} is taken as written, and is no repeat of {whole}", place()));
        }
    }
}

/// The columns with exactly this name, or if there are none, with this name in another case.
pub fn columns_named<'a>(header: &'a Cells, name: &'a str) -> impl Iterator<Item = usize> {
    let has_exact = header.filled().any(|it| it == name.as_bytes());
    (0..header.width()).filter(move |&column| match header.get(column) {
        it if has_exact => it == name.as_bytes(),
        it => it.eq_ignore_ascii_case(name.as_bytes()),
    })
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
