//! Tells records from the later rows that are headers.

use std::collections::HashSet;

use super::cells::Cells;
use super::columns::Columns;
use super::header::{Header, is_same_name};
use super::start::TITLE_ROWS;

pub enum RowKind {
    Record,
    /// The header again, as `cat` of several files leaves it.
    SameHeader,
    /// The header of a file with other columns, or with these in another order.
    OtherHeader,
    /// A row that shows that the first was a title, or the top of a two-row header.
    UnderTitle,
}

#[derive(Default)]
pub struct RowClassifier {
    records: usize,
    /// Whether the first record's id has a digit, so that a row without one is unlike it.
    ids_have_digits: bool,
}

impl RowClassifier {
    pub fn classify(&mut self, line: &[u8], cells: &Cells, columns: &Columns) -> RowKind {
        let Some(header) = &columns.header else { return RowKind::Record };
        if line.trim_ascii_end() == header.text() {
            return RowKind::SameHeader;
        }
        // Nearly every record fails this first test, which is cheap.
        let telling_column = columns.keyed.first().map_or(header.names.len() - 1, |&column| column);
        let name = &header.names[telling_column];
        let is_ascii = name.is_ascii();
        let is_name = |cell: &[u8]| if is_ascii { cell.eq_ignore_ascii_case(name) } else { is_same_name(cell, name) };
        if let Some(column) = cells.filled().position(is_name) {
            // Under a header of one column, `ID` may be Indonesia.
            if header.names.len() > 1 && header.has_names(cells.filled()) {
                return RowKind::SameHeader;
            } else if self.is_other_header(cells, header, columns, column != telling_column) {
                return RowKind::OtherHeader;
            }
        }
        if columns.keyed.is_empty() && self.is_under_title(cells, header, columns.width) {
            return RowKind::UnderTitle;
        } else if self.records == 0 {
            self.ids_have_digits = columns.ids(cells).flatten().any(u8::is_ascii_digit);
        }
        self.records += 1;
        RowKind::Record
    }

    /// A record may hold a column's name too, as `order` does under `type,order`. So the row must have several of
    /// the names, or have the key's name in a new place and be unlike the records.
    fn is_other_header(&self, cells: &Cells, header: &Header, columns: &Columns, has_moved: bool) -> bool {
        let fold = |name: &[u8]| str::from_utf8(name).map_or(name.to_vec(), |name| name.to_uppercase().into_bytes());
        let row: HashSet<_> = cells.filled().map(fold).collect();
        let names = header.names.iter().filter(|name| !name.is_empty());
        let shared = names.clone().filter(|name| row.contains(&fold(name))).count();
        let has_all_names = shared > 1 && shared == names.count();
        let has_number = cells.filled().any(|cell| cell.first().is_some_and(u8::is_ascii_digit));
        if columns.keyed.is_empty() {
            return has_all_names && !has_number;
        }
        let has_key_names = columns.keyed.iter().all(|&column| row.contains(&fold(&header.names[column])));
        let id_has_digit = columns.ids(cells).flatten().any(u8::is_ascii_digit);
        let is_unlike_records = has_moved && self.ids_have_digits && !id_has_digit;
        has_all_names || (has_key_names && !has_number && ((shared > 1 && !id_has_digit) || is_unlike_records))
    }

    fn is_under_title(&self, cells: &Cells, header: &Header, header_width: usize) -> bool {
        if self.records >= TITLE_ROWS {
            return false;
        }
        let (names, filled) = (&header.names, cells.filled().len());
        // A merged cell above a group of columns names only the first. Index columns in front may have no name.
        let first_named = names.iter().take_while(|name| name.is_empty()).count();
        let unnamed = (first_named..filled).filter(|&column| names.get(column).is_none_or(Vec::is_empty));
        let is_under_groups = || unnamed.filter(|&column| !cells.get(column).is_empty()).count() > 1;
        (names.len() == 1 && filled > 1) || (self.records == 0 && (filled > header_width || is_under_groups()))
    }
}

/// Whether a line is part of what an SQL client prints around a table: a rule such as `---+---`, or `(2 rows)`.
#[cfg(feature = "kafka")]
pub fn is_sql_frame(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let count = line.strip_prefix(b"(").and_then(|rest| rest.strip_suffix(b" rows)").or(rest.strip_suffix(b" row)")));
    count.is_some_and(|count| count.iter().all(u8::is_ascii_digit))
        || (line.len() > 2 && line.contains(&b'-') && line.iter().all(|byte| b"-+|".contains(byte)))
}
