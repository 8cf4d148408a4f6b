//! Counts and times as the crate's reports write them, for tools that print their own lines beside those.

use std::fmt;
use std::time::{Duration, SystemTime};

/// A number with its digits in groups of three.
///
/// ```
/// assert_eq!(firstseen::display::number(1_234_567), "1,234,567");
/// ```
pub fn number(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// A number of things. The plural of the noun must end in a plain `s`.
///
/// ```
/// use firstseen::display::count;
///
/// assert_eq!([count(1, "key"), count(1200, "key")], ["1 key", "1,200 keys"]);
/// ```
pub fn count(things: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(things), if things == 1 { "" } else { "s" })
}

/// A time in RFC 3339 and UTC, to the second, or with `{:#}` to the millisecond. Times before 1970 or after 9999
/// are shown as the nearest that is not.
///
/// ```
/// use firstseen::display::Utc;
///
/// let epoch = Utc(std::time::SystemTime::UNIX_EPOCH);
/// assert_eq!(format!("{epoch} {epoch:#}"), "1970-01-01T00:00:00Z 1970-01-01T00:00:00.000Z");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Utc(pub SystemTime);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end_of_9999 = SystemTime::UNIX_EPOCH + Duration::from_millis(253_402_300_799_999);
        let time = self.0.clamp(SystemTime::UNIX_EPOCH, end_of_9999);
        match f.alternate() {
            true => humantime::format_rfc3339_millis(time).fmt(f),
            false => humantime::format_rfc3339_seconds(time).fmt(f),
        }
    }
}
