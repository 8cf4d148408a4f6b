//! The header of a CSV file, which also says how its rows are written.

use std::io::{self, BufRead};

use super::cells::Cells;

#[derive(Clone)]
pub struct Header {
    /// As it was read, with its end.
    pub line: Vec<u8>,
    pub names: Vec<String>,
    pub(super) delimiter: u8,
}

impl Header {
    /// The line without its end, which may differ between files that belong together.
    pub fn text(&self) -> &[u8] {
        self.line.trim_ascii_end()
    }

    /// Whether a file of such rows stops inside a quoted cell.
    pub fn ends_inside_quotes(&self, mut file: impl BufRead) -> io::Result<bool> {
        let newline = *self.line.last().expect("a line has an end");
        let mut cells = Cells::new(self.delimiter, newline);
        while let block @ [_, ..] = file.fill_buf()? {
            let taken = cells.read(block).unwrap_or(block.len());
            file.consume(taken);
        }
        Ok(cells.read(&[b' ', newline]).is_none())
    }
}
