//! Cuts JSON into records as it streams in: lines, indented or concatenated values, and the items of an array.

use std::ops::Range;

use memchr::{memchr, memchr_iter};
use serde::de::IgnoredAny;

use crate::failure::{Failure, Result};
use crate::input::{Input, READ_BYTES, without_bom};

/// A value that turns invalid after this many lines is a broken document, and not one broken line among others.
const DOCUMENT_LINES: usize = 100;

/// Which arrays at the top are lists of records. Any other array is one record.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrays {
    /// Only one, which starts with an object or is indented. A second may mean that each array is a record.
    One,
    /// Any number that start with an object or are indented.
    OfObjects,
    All,
}

pub struct Splitter {
    arrays: Arrays,
    style: Style,
    /// The array whose items are being read.
    array: Option<OpenArray>,
    allows_another_array: bool,
    is_at_line_start: bool,
    /// A long record that has not ended is parsed again only once this much text is pending, to keep time linear.
    retry_at_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Unknown,
    /// Every record so far has had one line, so an invalid line is a broken record and the next line starts afresh.
    Lines,
    /// There has been an array or an indented record. After invalid JSON, the next record cannot be found.
    Documents,
}

struct OpenArray {
    place: String,
    expects_comma: bool,
}

/// Where a record lies in the pending text, and what the caller's parser made of it.
type Parsed<T, E> = (Range<usize>, Result<T, E>);

impl Splitter {
    pub fn new(input: &mut Input, arrays: Arrays) -> Self {
        input.allow_partial_lines();
        let style = Style::Unknown;
        Self { arrays, style, array: None, allows_another_array: true, is_at_line_start: true, retry_at_bytes: 0 }
    }

    /// Finds the record at offset `at` in the pending text, and moves `at` past it. `None` if it needs more text.
    ///
    /// A record that ends its line includes the line end, and a line that is not JSON is a record too. `parse` must
    /// fail for all but one JSON value: a line that it accepts is a record without being parsed again.
    #[inline]
    pub fn next<T, E>(
        &mut self,
        input: &Input,
        at: &mut usize,
        mut parse: impl FnMut(&[u8]) -> Result<T, E>,
    ) -> Result<Option<Parsed<T, E>>> {
        let rest = &input.pending()[*at..];
        let may_have_ended = || input.has_ended() || rest.ends_with(b"}\n") || rest.ends_with(b"}\r\n");
        if rest.len() < self.retry_at_bytes && !may_have_ended() {
            return Ok(None);
        }
        self.retry_at_bytes = 0;
        if self.is_at_line_start
            && self.array.is_none()
            && rest.starts_with(b"{")
            && let Some(newline) = memchr(input.newline(), rest)
            && let Ok(parsed) = parse(rest[..newline].trim_ascii_end())
        {
            let line = *at..*at + newline + 1;
            *at = line.end;
            self.saw_one_line();
            return Ok(Some((line, Ok(parsed))));
        }
        let Some(record) = self.find_record(input, at)? else {
            let waiting = input.pending().len() - *at;
            if waiting > READ_BYTES {
                self.retry_at_bytes = (waiting + waiting / 2).min(input.max_record_bytes());
            }
            return Ok(None);
        };
        *at = record.end;
        self.is_at_line_start = input.pending()[record.end - 1] == input.newline();
        Ok(Some((record.clone(), parse(input.pending()[record].trim_ascii()))))
    }

    /// Fails if the input must not end here.
    pub fn finish(&self) -> Result<()> {
        let Some(OpenArray { place, .. }) = &self.array else { return Ok(()) };
        Err(Failure::bad_input(format_args!("{place}: a JSON array opens here and is never closed")))
    }

    fn saw_one_line(&mut self) {
        if self.style == Style::Unknown {
            self.style = Style::Lines;
        }
    }

    /// Moves `at` past white space and the punctuation of arrays, to the next record.
    fn find_record(&mut self, input: &Input, at: &mut usize) -> Result<Option<Range<usize>>> {
        let text = input.pending();
        loop {
            let unmarked = without_bom(&text[*at..]);
            *at = text.len() - unmarked.len();
            let start = text.len() - unmarked.trim_ascii_start().len();
            if let Some(last) = text[*at..start].iter().rposition(|&byte| byte == input.newline()) {
                *at += last + 1;
                continue;
            }
            let Some(&first) = text.get(start) else { return Ok(None) };
            match (&mut self.array, first) {
                (Some(_), b']') => self.array = None,
                (Some(array), b',') if array.expects_comma => array.expects_comma = false,
                (Some(array), _) if array.expects_comma => {
                    return Err(input.refuse_at(start, "invalid JSON: expected `,` or `]`"));
                }
                (Some(_), _) => return self.item(input, start),
                (None, b'[') => match text[start + 1..].iter().find(|byte| !b" \t".contains(byte)) {
                    None => return Ok(None),
                    Some(&next) if self.is_list_of_records(next) => self.open_array(input, start)?,
                    Some(_) => return self.top_level_record(input, *at),
                },
                (None, _) => return self.top_level_record(input, *at),
            }
            *at = start + 1;
        }
    }

    fn is_list_of_records(&self, after_bracket: u8) -> bool {
        self.style != Style::Lines && (self.arrays == Arrays::All || b"{]\r\n".contains(&after_bracket))
    }

    fn open_array(&mut self, input: &Input, start: usize) -> Result<()> {
        if !self.allows_another_array {
            return Err(input.refuse_at(
                start,
                "this is a second JSON array, so each array may be one record; if it is, pass --format lines, and if \
                 their objects are the records, pass --format json",
            ));
        }
        self.allows_another_array = self.arrays != Arrays::One;
        self.style = Style::Documents;
        self.array = Some(OpenArray { place: input.place(start), expects_comma: false });
        Ok(())
    }

    fn item(&mut self, input: &Input, start: usize) -> Result<Option<Range<usize>>> {
        let end = match end_of_value(input, start) {
            Ok(Some(end)) => end,
            Ok(None) => return Ok(None),
            Err(error) => return Err(invalid(input, start, &error)),
        };
        self.allows_another_array &= input.pending()[start] == b'{';
        self.array.as_mut().expect("an item is in an array").expects_comma = true;
        Ok(Some(start..end))
    }

    fn top_level_record(&mut self, input: &Input, start: usize) -> Result<Option<Range<usize>>> {
        let (text, newline) = (input.pending(), input.newline());
        let error = match end_of_value(input, start) {
            Ok(None) => return Ok(None),
            Ok(Some(end)) => {
                let is_space = |&&byte: &&u8| byte != newline && byte.is_ascii_whitespace();
                let next = end + text[end..].iter().take_while(is_space).count();
                let record_end = match (text[end - 1], text.get(next)) {
                    (_, None) => return Ok(None),
                    (_, Some(&byte)) if byte == newline => Some(next + 1),
                    (b'}', Some(b'{')) => Some(next),
                    _ => None,
                };
                if let Some(record_end) = record_end {
                    match memchr(newline, &text[start..end]) {
                        Some(_) => self.style = Style::Documents,
                        None => self.saw_one_line(),
                    }
                    return Ok(Some(start..record_end));
                }
                None
            }
            Err(error) => Some(error),
        };
        let Some(line_bytes) = memchr(newline, &text[start..]) else { return Ok(None) };
        let line = start..start + line_bytes + 1;
        let is_document = self.style == Style::Documents
            || (self.style == Style::Unknown && opens_indented(&text[line.clone()]))
            || error.as_ref().is_some_and(|error| error.line() > DOCUMENT_LINES);
        if is_document {
            let trailing = || input.refuse_at(start, "invalid JSON: other text follows the value that starts here");
            return Err(error.map_or_else(trailing, |error| invalid(input, start, &error)));
        }
        Ok(Some(line))
    }
}

/// Where the JSON value at `start` ends. `None` if it may end in text that has not been read yet.
fn end_of_value(input: &Input, start: usize) -> serde_json::Result<Option<usize>> {
    // A read may stop inside a number, which the parser would take for a whole or a malformed one.
    let text = &input.pending()[start..];
    let cut = text.iter().rev().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
    let mut values = serde_json::Deserializer::from_slice(&text[..text.len() - cut]).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Ok(Some(start + values.byte_offset())),
        Some(Err(error)) if !error.is_eof() || input.has_ended() => Err(error),
        _ => Ok(None),
    }
}

/// The failure for the value at `start`, placed at the line of the error.
fn invalid(input: &Input, start: usize, error: &serde_json::Error) -> Failure {
    if error.is_eof() {
        return input.refuse_at(start, "the JSON value that starts here is never closed");
    }
    let line_starts = memchr_iter(b'\n', &input.pending()[start..]).map(|newline| newline + 1);
    let line = line_starts.take(error.line().saturating_sub(1)).last().unwrap_or(0);
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    input.refuse_at(start + line, format_args!("invalid JSON: {cause}"))
}

/// Whether the line is the first of an indented object or array.
pub fn opens_indented(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    matches!(line, [b'{' | b'[', ..])
        && matches!(line, [.., b'{' | b'[' | b','])
        && serde_json::from_slice::<IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

/// Whether a source's first line, or the start of it, shows that it is JSON. `{main}` and `[INFO]` do not.
pub fn starts_records(line: &[u8]) -> bool {
    let inside_array = line.strip_prefix(b"[").unwrap_or(line).trim_ascii_start();
    let inside_object = inside_array.strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    matches!(inside_object, Some([b'"' | b'}', ..])) || line == b"[]" || opens_indented(line)
}
