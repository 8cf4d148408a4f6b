//! Values as people read them.

use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use firstseen::display::Utc;
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::stdout;

/// The bytes as one line of text, with control characters escaped so that no terminal acts on them. Escaped JSON
/// has the same value.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            let _ = match letter {
                '\n' | '\r' | '\t' => write!(text, "{}", letter.escape_default()),
                _ if letter.is_control() || reorders => write!(text, "\\u{:04x}", u32::from(letter)),
                _ => text.write_char(letter),
            };
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// The start of [`escaped`], for a message or a column.
pub fn excerpt(bytes: &[u8]) -> String {
    const MAX_LETTERS: usize = 60;
    let text = escaped(&bytes[..bytes.len().min(4 * MAX_LETTERS + 4)]);
    match text.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// `"a", "b"`, cut short if there are many.
pub fn names(names: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut names = names.into_iter().map(|name| format!("\"{}\"", excerpt(name.as_ref())));
    let mut shown: Vec<_> = names.by_ref().take(20).collect();
    shown.extend(names.next().map(|_| "...".to_owned()));
    shown.join(", ")
}

/// The JSON parser's error for one line, without the line number, which is always 1.
pub fn json_error(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ")
}

pub fn time(time: SystemTime) -> String {
    Utc(time).to_string()
}

pub fn period(period: &RangeInclusive<SystemTime>) -> String {
    let (start, end) = (time(*period.start()), time(*period.end()));
    if start == end { start } else { format!("{start} to {end}") }
}

/// Writes a line to standard error. If that is closed, there is no one left to tell.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "firstseen: {}", escaped(message.to_string()));
}

/// Standard output, for the commands that report.
pub struct Printer {
    out: BufWriter<Box<dyn Write>>,
    is_terminal: bool,
}

impl Printer {
    pub fn new() -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, stdout::writer()), is_terminal: io::stdout().is_terminal() }
    }

    pub fn line(&mut self, text: impl Display) -> Result<()> {
        writeln!(self.out, "{}", escaped(text.to_string()).trim_end()).map_err(Failure::of_stdout)
    }

    /// A line of a two-column table.
    pub fn fact(&mut self, name: &str, value: impl Display) -> Result<()> {
        self.line(format_args!("{name:<12} {value}"))
    }

    pub fn json(&mut self, value: &impl Serialize) -> Result<()> {
        if self.is_terminal {
            return self.line(serde_json::to_string(value).expect("all names are text"));
        }
        let written = serde_json::to_writer(&mut self.out, value).map_err(io::Error::from);
        written.and_then(|()| self.out.write_all(b"\n")).map_err(Failure::of_stdout)
    }

    /// For the program's own text only.
    pub fn verbatim(&mut self, text: &[u8]) -> Result<()> {
        self.out.write_all(text).map_err(Failure::of_stdout)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.out.flush().map_err(Failure::of_stdout)
    }
}
