//! The columns of a CSV file, and the key of a row under them.

use std::fmt;

use firstseen::ids::NoId;
use firstseen::{Fingerprint, Key};

use super::cells::{Cells, has_stray_quote};
use super::header::Header;
use crate::keys::KeyMaker;
use crate::records::Reading;
use crate::show;

pub struct Columns {
    /// `None` under `--no-header`.
    pub header: Option<Header>,
    /// That of the first row.
    pub width: usize,
    /// With none, the whole row is the key.
    pub keyed: Vec<usize>,
    ignored: Vec<usize>,
    delimiter: u8,
}

pub enum Keyless<'a> {
    TooWide,
    StrayQuote,
    NoId(&'a [u8], NoId),
    Unset(firstseen::Error),
}

impl Columns {
    /// Fails with the cause if the first row does not have each of the named columns once.
    pub fn of_first_row(line: &[u8], cells: &Cells, reading: &Reading, delimiter: u8) -> Result<Self, String> {
        // Rows that end in CR, in a file that also has a line feed, would all be read as one.
        if line.ends_with(b"\n") && line.split(|&byte| byte == b'\n').any(|it| it.trim_ascii().contains(&b'\r')) {
            return Err("line ends are a mix of CR and LF; convert them with `tr '\\r' '\\n'`".to_owned());
        }
        let header = reading.has_header.then(|| Header::new(line, cells, delimiter));
        let find = |names: &[String]| {
            let column = |name: &String| header.as_ref().map_or_else(|| by_number(name, cells), |it| by_name(name, it));
            names.iter().map(column).collect::<Result<Vec<_>, _>>()
        };
        let (keyed, ignored) = (find(&reading.fields)?, find(&reading.ignored)?);
        Ok(Self { header, width: cells.width(), keyed, ignored, delimiter })
    }

    pub fn ids<'a>(&self, cells: &'a Cells) -> impl ExactSizeIterator<Item = &'a [u8]> {
        self.keyed.iter().map(|&column| cells.get(column))
    }

    pub fn key_of<'a>(&self, line: &[u8], cells: &'a Cells, keys: &mut KeyMaker) -> Result<Key, Keyless<'a>> {
        if self.keyed.is_empty() && self.ignored.is_empty() {
            return Ok(keys.of_cells(cells.filled()));
        }
        self.check_shape(line, cells)?;
        if self.keyed.is_empty() {
            return Ok(keys.of_cells(self.kept(cells)));
        }
        self.ids(cells).try_for_each(|id| keys.check(id).map_err(|cause| Keyless::NoId(id, cause)))?;
        keys.of_fields(self.ids(cells)).map_err(Keyless::Unset)
    }

    /// Fails if the row's cells may not be under their columns.
    #[inline]
    pub fn check_shape(&self, line: &[u8], cells: &Cells) -> Result<(), Keyless<'static>> {
        // An unquoted delimiter has shifted the cells, so a named column may hold something else. The cell that it
        // pushed past the header's end may be empty, and only the first column is safe from that.
        if cells.width() > self.width && (self.keyed != [0] || cells.filled().len() > self.width) {
            return Err(Keyless::TooWide);
        } else if has_stray_quote(line, self.delimiter) {
            return Err(Keyless::StrayQuote);
        }
        Ok(())
    }

    pub fn fingerprint(&self, cells: &Cells, keys: &mut KeyMaker) -> Fingerprint {
        Fingerprint::from_bytes(keys.of_cells(self.kept(cells)).to_uuid().into_bytes())
    }

    /// The cells that are not ignored, up to the last of them that is not empty.
    pub fn kept<'a>(&self, cells: &'a Cells) -> impl Iterator<Item = &'a [u8]> + Clone {
        let columns = |end| (0..end).filter(|column| !self.ignored.contains(column));
        let last = columns(cells.filled().len()).rfind(|&column| !cells.get(column).is_empty());
        columns(last.map_or(0, |last| last + 1)).map(|column| cells.get(column))
    }
}

fn by_name(name: &str, header: &Header) -> Result<usize, String> {
    let mut columns = header.columns_named(name);
    match (columns.next(), columns.next()) {
        (Some(column), None) => Ok(column),
        (Some(_), Some(_)) => Err(format!("the header has two columns named \"{name}\"")),
        (None, _) => Err(format!(
            "no column \"{name}\"; the first row is taken for the header, and has {}; {}",
            show::names(&header.names),
            match str::from_utf8(&header.line) {
                Ok(_) => "if there is no header, pass --no-header and name columns by number",
                Err(_) => "it is not UTF-8, so pass --encoding",
            }
        )),
    }
}

fn by_number(name: &str, first_row: &Cells) -> Result<usize, String> {
    let width = first_row.width();
    let number = name.parse().ok().filter(|number| (1..=width).contains(number));
    let number: usize =
        number.ok_or_else(|| format!("no column \"{name}\"; with --no-header, give a number from 1 to {width}"))?;
    Ok(number - 1)
}

impl fmt::Display for Keyless<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooWide => f.write_str("the row has more cells than the header"),
            Self::StrayQuote => f.write_str("a stray quote joins this row to those after it"),
            Self::NoId(id, cause) => write!(f, "{} {cause}", show::excerpt(id)),
            Self::Unset(cause) => cause.fmt(f),
        }
    }
}
