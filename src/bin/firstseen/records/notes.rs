//! What the user should hear about the input after a run: the first case of each kind, with its place.

use std::fmt::Display;

use firstseen::ids::{self, NoId};

use crate::show::excerpt;

/// Of plain lines and whole rows, only this many first ones are checked for doubtful numbers, to save time.
pub const SAMPLE_RECORDS: usize = 1000;

/// Longer text is not taken for a number, which spares UUIDs the checks.
const MAX_NUMBER_BYTES: usize = 31;

#[derive(Clone, Copy)]
pub enum Note {
    Keyless,
    TitleRows,
    JsonAsText,
    Rounded,
    WholeNumber,
    GroupedNumber,
    NotUtf8,
    NoBreakSpace,
    SeparateAccent,
}

#[derive(Default)]
pub struct Notes([Option<String>; Note::SeparateAccent as usize + 1]);

impl Notes {
    pub fn add(&mut self, kind: Note, text: impl FnOnce() -> String) {
        self.0[kind as usize].get_or_insert_with(text);
    }

    pub fn add_keyless(&mut self, cause: impl Display, place: impl FnOnce() -> String) {
        self.add(Note::Keyless, || format!("the first without a key: {}: {cause}", place()));
    }

    /// Notes an id that may be another spelling of some other id. Text has no types, so `7.0` may be the id 7 or a
    /// version that is not. Only the user knows.
    #[inline]
    pub fn check_id(&mut self, id: &[u8], place: impl Fn() -> String) {
        let may_be_number = id.len() <= MAX_NUMBER_BYTES && matches!(id, [b'0'..=b'9' | b'-', ..]);
        if may_be_number && !id.iter().all(u8::is_ascii_digit) {
            self.check_number(id, &place);
        }
        if !id.is_ascii() && ungrouped(id).is_none() {
            self.check_text(id, place);
        }
    }

    fn check_number(&mut self, id: &[u8], place: &dyn Fn() -> String) {
        let differs = |plain: &[u8]| {
            format!("{}: {} is taken as written, and is no repeat of {}", place(), excerpt(id), excerpt(plain))
        };
        if ids::check(id) == Err(NoId::Rounded) {
            self.add(Note::Rounded, || {
                format!("{}: {} {}, so other ids may equal it", place(), excerpt(id), NoId::Rounded)
            });
        } else if let Some(plain) = ungrouped(id) {
            self.add(Note::GroupedNumber, || differs(&plain));
        } else if id.iter().any(|byte| b".,+".contains(byte))
            && self.0[Note::WholeNumber as usize].is_none()
            && let Some(plain) = whole_number(id)
        {
            self.add(Note::WholeNumber, || differs(&plain));
        }
    }

    /// Notes text that looks the same as other text, but has other bytes.
    #[inline]
    pub fn check_text(&mut self, text: &[u8], place: impl Fn() -> String) {
        if text.is_ascii() {
            return;
        }
        let (kind, what) = match str::from_utf8(text) {
            Err(_) => (Note::NotUtf8, "is not UTF-8, and is no repeat of the same text in UTF-8; see --encoding"),
            Ok(text) if text.contains(|letter| ('\u{300}'..='\u{36f}').contains(&letter)) => {
                (Note::SeparateAccent, "has an accent as a separate character, and is no repeat of the composed form")
            }
            Ok(text) if text.trim().contains('\u{a0}') => {
                (Note::NoBreakSpace, "has a no-break space, and is no repeat of the same text with a plain one")
            }
            Ok(_) => return,
        };
        self.add(kind, || format!("{}: {} {what}", place(), excerpt(text)));
    }

    pub fn merge(&mut self, later: &Self) {
        for (first, later) in self.0.iter_mut().zip(&later.0).filter(|(first, _)| first.is_none()) {
            first.clone_from(later);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten()
    }
}

/// The `1001` of `1,001`, `1.001`, `1'001` or `1 001`, with any kind of space.
fn ungrouped(number: &[u8]) -> Option<Vec<u8>> {
    let number = str::from_utf8(number).ok().filter(|number| !number.starts_with('0'))?;
    let separator = number.chars().find(|letter| !letter.is_ascii_digit());
    let separator = separator.filter(|&it| it.is_whitespace() || ",.'’".contains(it))?;
    let fits = |(index, group): (usize, &str)| {
        (group.len() == 3 || (index == 0 && group.len() < 3)) && group.bytes().all(|byte| byte.is_ascii_digit())
    };
    number.split(separator).enumerate().all(fits).then(|| number.replace(separator, "").into_bytes())
}

/// The `1001` of `1001.00`, `1.001E+03`, `1001,00` or `1,001.00`.
fn whole_number(number: &[u8]) -> Option<Vec<u8>> {
    ids::whole_number(number).or_else(|| {
        let (integer, decimals) = number.split_at(number.iter().rposition(|byte| b".,".contains(byte))?);
        let integer = ungrouped(integer).unwrap_or_else(|| integer.to_vec());
        ids::whole_number(&[&integer, &b"."[..], &decimals[1..]].concat())
    })
}
