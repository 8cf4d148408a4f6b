//! The text that databases, programming languages and spreadsheets write where a value is missing.

/// Matched in any letter case.
const WORDS: &str = r"- -- \N N/A NA <NA> NaN NaT nil <nil> None null (null) <null> undefined";

/// Matched in any letter case. The first line has the English errors, and the second the translations of `#N/A`
/// and the other errors that end in no `!` or `?`.
const SPREADSHEET_ERRORS: &str = "#N/A #REF! #VALUE! #NAME? #NUM! #NULL! #DIV/0! \
    #NV #N/D #N/B #I/T #Н/Д #HIÁNYZIK #GETTING_DATA";

const LONGEST_WORD: usize = "undefined".len();

#[inline]
pub(super) fn is_placeholder(id: &[u8]) -> bool {
    match id {
        [b'#', rest @ ..] => is_listed(SPREADSHEET_ERRORS, id) || is_translated_error(rest) || is_narrow_column(id),
        // JavaScript's text for any object.
        b"[object Object]" => true,
        _ => id.len() <= LONGEST_WORD && !id.iter().any(u8::is_ascii_digit) && is_listed(WORDS, id),
    }
}

fn is_listed(list: &str, id: &[u8]) -> bool {
    list.split(' ').any(|word| word.as_bytes().eq_ignore_ascii_case(id))
}

/// A word in capitals that ends in `!` or `?`, as in `#SPILL!`, `#WERT!` or `#¿NOMBRE?`. `#1001` and `#rust` are ids.
fn is_translated_error(after_hash: &[u8]) -> bool {
    let [word @ .., b'!' | b'?'] = after_hash else { return false };
    let is_capitals = |word: &str| word.chars().all(|letter| letter.is_uppercase() || "¡¿/0_.".contains(letter));
    word.len() >= 3 && str::from_utf8(word).is_ok_and(is_capitals)
}

/// A spreadsheet shows `########` for a number that does not fit its column, and may save that.
fn is_narrow_column(id: &[u8]) -> bool {
    id.len() >= 3 && id.iter().all(|&byte| byte == b'#')
}
