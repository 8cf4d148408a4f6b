//! Keys and clocks for tests.

use std::time::{Duration, SystemTime};

use firstseen::{Builder, Key, ManualClock, Store};
use uuid::Uuid;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);
pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

/// 2025-01-01, which is also the start of a bucket for a retention of a day or of eight.
pub fn start() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_735_689_600)
}

/// A clock at [`start`], and options that use it with a retention of one day.
pub fn one_day() -> (ManualClock, Builder) {
    let clock = ManualClock::starting_at(start());
    let options = Store::builder().clock(&clock).retention(DAY);
    (clock, options)
}

pub fn v7(time: SystemTime, number: u64) -> Key {
    let ms = time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis();
    let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 2;
    Key::new(Uuid::from_u128(ms << 80 | 7 << 76 | 0b10 << 62 | u128::from(random))).unwrap()
}

/// A key without a time, which is cheaper to make than a hashed one.
pub fn v4(number: u64) -> Key {
    let random = (u128::from(number) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    Key::new(uuid::Builder::from_random_bytes(random.to_le_bytes()).into_uuid()).unwrap()
}

pub fn text(id: impl AsRef<str>) -> Key {
    Key::new(id.as_ref()).unwrap()
}
