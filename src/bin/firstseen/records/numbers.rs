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
    match number {
        [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', b'1'..=b'9', b'0'..=b'9'] => {
            fraction.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
        }
        _ => whole_part(number).is_some_and(|whole| whole.len() > EXACT_DIGITS),
    }
}
