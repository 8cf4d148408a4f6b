//! Text from a file or standard input, in large blocks of whole lines.

mod source;

use std::fmt::Display;
use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

pub use source::{Source, Sources};

use crate::failure::{Failure, Result};
use crate::ids::without_mark;

pub const READ_BYTES: usize = 1 << 20;
/// Lines end in a carriage return if this much text has one and no line feed.
const HEAD_BYTES: usize = 64 << 10;

pub struct Input {
    source: Source,
    reader: Box<dyn Read + Send>,
    max_record_bytes: usize,
    newline: u8,
    buffer: Vec<u8>,
    /// The whole lines in the buffer that have not been consumed.
    pending: Range<usize>,
    filled: usize,
    ended: bool,
    lines_consumed: u64,
}

impl Input {
    /// Opens the source and reads up to its first line that is not blank.
    pub fn open(source: &Source, max_record_bytes: usize) -> Result<Self> {
        let mut input = Self {
            source: source.clone(),
            reader: source.open()?,
            max_record_bytes,
            newline: b'\n',
            buffer: vec![0; HEAD_BYTES],
            pending: 0..0,
            filled: 0,
            ended: false,
            lines_consumed: 0,
        };
        while input.filled < HEAD_BYTES && !input.buffer[..input.filled].contains(&b'\n') && input.read()? {}
        let head = &input.buffer[..input.filled];
        if let Some(cause) = why_not_text(head) {
            return Err(input.refuse(cause));
        }
        if !head.contains(&b'\n') && head.contains(&b'\r') {
            input.newline = b'\r';
        }
        input.extend_pending(0);
        loop {
            let first = input.lines().next();
            input.consume(first.as_ref().map_or(input.pending.len(), |line| line.start));
            if first.is_some() || !input.fill()? {
                return Ok(input);
            }
        }
    }

    /// The whole lines that have been read and not consumed. The last line is given an end if it has none.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.pending.clone()]
    }

    /// Where each line lies in [`Self::pending`], with its end. Blank lines are left out, and so are
    /// byte-order marks, which `cat` leaves in the middle of its output.
    pub fn lines(&self) -> impl Iterator<Item = Range<usize>> {
        let (text, mut next) = (self.pending(), 0);
        memchr_iter(self.newline, text).filter_map(move |newline| {
            let line = without_mark(&text[next..=newline]);
            next = newline + 1;
            (!line.trim_ascii_start().is_empty()).then_some(next - line.len()..next)
        })
    }

    /// The first pending line, with its end. It is empty if there is none.
    pub fn first_line(&self) -> &[u8] {
        &self.pending()[self.lines().next().unwrap_or_default()]
    }

    pub fn newline(&self) -> u8 {
        self.newline
    }

    pub fn consume(&mut self, bytes: usize) {
        self.lines_consumed += self.lines_before(bytes);
        self.pending.start += bytes;
    }

    /// Waits for at least one more whole line. False at the end.
    pub fn fill(&mut self) -> Result<bool> {
        self.buffer.copy_within(self.pending.start..self.filled, 0);
        self.filled -= self.pending.start;
        self.pending = 0..self.pending.len();
        loop {
            if self.filled > self.max_record_bytes {
                let cause = if self.pending.is_empty() { "the line is" } else { "a quote opens a record that is" };
                let limit = self.max_record_bytes >> 20;
                return Err(self.refuse_at(0, format_args!("{cause} longer than the limit of {limit} MiB")));
            }
            let (searched, wanted) = (self.filled, (self.filled + READ_BYTES).min(self.max_record_bytes + 1));
            self.buffer.resize(wanted, 0);
            let more = self.read()?;
            if self.extend_pending(searched) {
                return Ok(true);
            } else if !more {
                return Ok(false);
            }
        }
    }

    pub fn refuse(&self, cause: impl Display) -> Failure {
        Failure::bad_input(format_args!("{}: {cause}", self.source))
    }

    /// Names the line at this offset in [`Self::pending`].
    pub fn place(&self, offset: usize) -> String {
        format!("{}: line {}", self.source, self.lines_consumed + self.lines_before(offset) + 1)
    }

    pub fn refuse_at(&self, offset: usize, cause: impl Display) -> Failure {
        Failure::bad_input(format_args!("{}: {cause}", self.place(offset)))
    }

    fn lines_before(&self, offset: usize) -> u64 {
        memchr_iter(self.newline, &self.pending()[..offset]).count() as u64
    }

    /// One read, which a pipe answers with whatever it has. False at the end.
    fn read(&mut self) -> Result<bool> {
        while !self.ended {
            match self.reader.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.ended = true,
                Ok(bytes) => {
                    self.filled += bytes;
                    return Ok(true);
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(Failure::io(&self.source, "read", cause)),
            }
        }
        Ok(false)
    }

    /// Takes in the lines that end after `searched`, and says whether there were any.
    fn extend_pending(&mut self, searched: usize) -> bool {
        if self.ended && self.filled > self.pending.end && self.buffer[self.filled - 1] != self.newline {
            self.buffer[self.filled] = self.newline;
            self.filled += 1;
        }
        let last = memrchr(self.newline, &self.buffer[searched..self.filled]);
        last.inspect(|last| self.pending.end = searched + last + 1).is_some()
    }
}

/// Such files would be cut into lines at random, and come out broken.
fn why_not_text(head: &[u8]) -> Option<&'static str> {
    let first_line = &head[..memchr(b'\n', head).unwrap_or(head.len())];
    match head {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("the text is UTF-16 or UTF-32; save it as UTF-8"),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("the file is compressed; unpack it into a pipe"),
        [b'P', b'K', 3, 4, ..] => Some("the file is a zip archive or a spreadsheet; save it as CSV"),
        _ => first_line
            .contains(&0)
            .then_some("the first line has NUL bytes, so it is binary or UTF-16; save it as UTF-8"),
    }
}
