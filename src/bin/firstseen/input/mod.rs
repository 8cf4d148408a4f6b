//! Text from a file or standard input, in large blocks of whole lines.

mod decode;
mod source;

use std::fmt::Display;
use std::io::{self, Read};
use std::mem;
use std::ops::Range;

use indicatif::ProgressBar;
use memchr::{memchr, memchr_iter, memrchr};

#[cfg(feature = "kafka")]
pub use source::Charset;
pub use source::{Source, Sources};

use crate::failure::{Failure, Result};

pub const READ_BYTES: usize = 1 << 20;
/// How much of a long first line is read to tell the format and the line ends.
const HEAD_BYTES: usize = 64 << 10;

/// How an input is cut into lines.
#[derive(Clone, Copy)]
pub struct Framing {
    pub max_record_bytes: usize,
    /// Whether lines end in NUL. Every other byte is then part of a line, even white space.
    pub ends_in_nul: bool,
}

pub struct Input {
    source: Source,
    reader: decode::Reader,
    max_record_bytes: usize,
    newline: u8,
    allows_partial_lines: bool,
    buffer: Vec<u8>,
    /// The part of the buffer that [`Self::pending`] returns.
    pending: Range<usize>,
    filled: usize,
    ended: bool,
    lines_consumed: u64,
}

impl Input {
    /// Opens the source, skips its blank lines, and reads the first other line or at least the start of it.
    pub fn open(source: &Source, framing: Framing, progress: &ProgressBar) -> Result<Self> {
        let mut input = Self {
            source: source.clone(),
            reader: source.open(progress)?,
            max_record_bytes: framing.max_record_bytes,
            newline: if framing.ends_in_nul { 0 } else { b'\n' },
            allows_partial_lines: false,
            buffer: vec![0; HEAD_BYTES],
            pending: 0..0,
            filled: 0,
            ended: false,
            lines_consumed: 0,
        };
        while input.filled < HEAD_BYTES && !input.buffer[..input.filled].contains(&input.newline) && input.read()? {}
        let head = &input.buffer[..input.filled];
        if let Some(cause) = decode::unreadable_format(head) {
            return Err(input.refuse(cause));
        }
        if !framing.ends_in_nul {
            if input.first_line().contains(&0) {
                return Err(input.refuse(
                    "the first line has NUL bytes, so this is not text in lines; for UTF-16 without a byte-order \
                     mark pass --encoding utf-16le, and for NUL-separated ids pass -z",
                ));
            }
            if !head.contains(&b'\n') && head.contains(&b'\r') {
                input.newline = b'\r';
            }
        }
        input.extend_pending(0);
        loop {
            let first = input.lines().next();
            input.consume(first.as_ref().map_or(input.pending.len(), |line| line.start));
            if first.is_some() || input.ended || input.first_line().len() >= HEAD_BYTES / 2 {
                return Ok(input);
            }
            input.read_block()?;
        }
    }

    /// From now on the pending text may end inside a line, for a format whose lines can be of any length.
    pub fn allow_partial_lines(&mut self) {
        self.allows_partial_lines = true;
        self.pending.end = self.filled;
    }

    /// The whole lines that have been read and not consumed. The last line is given an end if it has none.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.pending.clone()]
    }

    /// Where each line lies in [`Self::pending`], with its end. Blank lines are left out, and so are
    /// byte-order marks, which `cat` leaves in the middle of its output.
    pub fn lines(&self) -> impl Iterator<Item = Range<usize>> {
        let (text, mut next, is_exact) = (self.pending(), 0, self.newline == 0);
        memchr_iter(self.newline, text).filter_map(move |newline| {
            let line = mem::replace(&mut next, newline + 1)..newline + 1;
            match text[line.start] {
                // Nearly every line starts with a visible ASCII character.
                b'!'..=b'~' => Some(line),
                _ if is_exact => (line.len() > 1).then_some(line),
                _ => {
                    let unmarked = without_bom(&text[line]);
                    (!unmarked.trim_ascii_start().is_empty()).then_some(next - unmarked.len()..next)
                }
            }
        })
    }

    /// The first line that has not been consumed, with its end, or as much of it as has been read.
    pub fn first_line(&self) -> &[u8] {
        let text = without_bom(&self.buffer[self.pending.start..self.filled]);
        &text[..memchr(self.newline, text).map_or(text.len(), |newline| newline + 1)]
    }

    pub fn newline(&self) -> u8 {
        self.newline
    }

    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// Whether the pending text is the last.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn consume(&mut self, bytes: usize) {
        self.lines_consumed += self.lines_before(bytes);
        self.pending.start += bytes;
    }

    /// Waits until more text is pending, or the input has ended.
    pub fn fill(&mut self) -> Result<()> {
        while !self.ended && !self.read_block()? {}
        Ok(())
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

    /// Reads once, and says whether more text is pending.
    fn read_block(&mut self) -> Result<bool> {
        if self.pending.start > 0 {
            self.buffer.copy_within(self.pending.start..self.filled, 0);
            self.filled -= self.pending.start;
            self.pending = 0..self.pending.len();
        }
        if self.filled > self.max_record_bytes {
            let record = match (self.allows_partial_lines, self.pending.is_empty()) {
                (true, _) => "the record is",
                (false, true) => "the line is",
                (false, false) => "a quote opens a record that is",
            };
            let limit = self.max_record_bytes >> 20;
            return Err(self.refuse_at(0, format_args!("{record} longer than the limit of {limit} MiB")));
        }
        let (searched, wanted) = (self.filled, (self.filled + READ_BYTES).min(self.max_record_bytes + 1));
        self.buffer.resize(wanted, 0);
        self.read()?;
        Ok(self.extend_pending(searched))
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
                Err(cause) => return Err(Failure::of_read(self.place(self.pending.len()), cause)),
            }
        }
        Ok(false)
    }

    /// Makes the lines that end after offset `searched` pending, and says whether there were any.
    fn extend_pending(&mut self, searched: usize) -> bool {
        if self.ended && self.filled > self.pending.start && self.buffer[self.filled - 1] != self.newline {
            self.buffer[self.filled] = self.newline;
            self.filled += 1;
        }
        let end = match self.allows_partial_lines {
            true => (self.filled > searched).then_some(self.filled),
            false => memrchr(self.newline, &self.buffer[searched..self.filled]).map(|last| searched + last + 1),
        };
        end.inspect(|&end| self.pending.end = end).is_some()
    }
}

/// The text without the UTF-8 byte-order mark that Excel and .NET put in front.
#[inline]
pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
