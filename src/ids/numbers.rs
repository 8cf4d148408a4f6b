//! Ids that have been through floating point, as in a spreadsheet or a data frame.

/// Every whole number of this many digits fits a double.
pub(super) const EXACT_DIGITS: usize = 15;

/// The digits of a whole number that is written with a point or an exponent. `None` for any other text.
///
/// ```
/// use firstseen::ids::whole_number;
///
/// assert_eq!(whole_number(b"42.00").unwrap(), b"42");
/// assert_eq!(whole_number(b"-1.5e3").unwrap(), b"-1500");
/// assert_eq!(whole_number(b"42.5"), None);
/// assert_eq!(whole_number(b"42"), None);
/// ```
pub fn whole_number(text: &[u8]) -> Option<Vec<u8>> {
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(b"-")));
    let (integer, rest) = split_digits(unsigned);
    if integer.is_empty() || rest.is_empty() {
        return None;
    }
    let (fraction, rest) = match rest {
        [b'.', rest @ ..] if rest.first().is_some_and(u8::is_ascii_digit) => split_digits(rest),
        _ => (&[][..], rest),
    };
    let exponent: i8 = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
        _ => return None,
    };
    let point = integer.len().saturating_add_signed(exponent.into());
    let mut digits = [integer, fraction].concat();
    if digits.iter().skip(point).any(|&digit| digit != b'0') {
        return None;
    }
    digits.resize(point.max(1), b'0');
    let leading_zeros = digits.iter().take_while(|&&digit| digit == b'0').count().min(digits.len() - 1);
    Some([sign, &digits[leading_zeros..]].concat())
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Whether many ids may have become this one, as with `1.23457E+18` or `9007199254740992.0`.
#[inline]
pub(super) fn is_rounded(number: &[u8]) -> bool {
    let is_fraction = |text: &[u8]| text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','));
    match number.strip_prefix(b"-").unwrap_or(number) {
        // With neither a sign nor a point, as in `12345e67`, it may be a hex id.
        [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', b'1'..=b'9', b'0'..=b'9']
        | [b'1'..=b'9', fraction @ .., b'E' | b'e', b'+', b'0', b'1'..=b'9', b'0'..=b'9']
        | [b'1'..=b'9', b'.', fraction @ .., b'E' | b'e', b'1'..=b'9', b'0'..=b'9'] => is_fraction(fraction),
        // C's `%g`, and so awk, writes 1234567 as `1.23457e+06`.
        [b'1'..=b'9', b'.' | b',', decimals @ .., b'E' | b'e', b'+', b'0', exponent @ b'6'..=b'9'] => {
            is_fraction(decimals) && decimals.len() < usize::from(exponent - b'0')
        }
        unsigned @ [.., b'0'] => match split_digits(unsigned) {
            (integer, [b'.', zeros @ ..]) => integer.len() > EXACT_DIGITS && zeros.iter().all(|&digit| digit == b'0'),
            _ => false,
        },
        _ => false,
    }
}
