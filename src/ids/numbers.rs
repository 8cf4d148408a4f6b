//! Ids that have been through floating point, as in a spreadsheet or a data frame.

/// Every whole number of this many digits fits a double.
const EXACT_DIGITS: usize = 15;

/// The `42` of `42.0`.
pub fn whole_part(number: &[u8]) -> Option<&[u8]> {
    let whole = number.strip_suffix(b".0")?;
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit)).then_some(whole)
}

/// Whether many ids may have become this one, as with `1.23457E+18` or `9007199254740992.0`.
#[inline]
pub fn is_rounded(number: &[u8]) -> bool {
    let is_fraction = |text: &[u8]| text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','));
    match number.strip_prefix(b"-").unwrap_or(number) {
        // With neither a sign nor a point, as in `12345e67`, it may be a hex id.
        [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', b'1'..=b'9', b'0'..=b'9']
        | [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', b'0', b'1'..=b'9', b'0'..=b'9']
        | [b'1'..=b'9', b'.', fraction @ .., b'E' | b'e', b'1'..=b'9', b'0'..=b'9'] => is_fraction(fraction),
        _ => whole_part(number).is_some_and(|whole| whole.len() > EXACT_DIGITS),
    }
}
