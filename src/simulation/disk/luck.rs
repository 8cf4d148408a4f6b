//! Which unsynced changes reach the medium.

use fastrand::Rng;

/// A coin toss for each change would nearly always stop replay at its first frame, and never leave
/// one hole in a long tail. So each file, and the folder, draws the odds first.
pub(super) enum Luck {
    /// Each change is lost with these odds in 64.
    Scattered(u8),
    /// This many changes are kept, and no later ones.
    InOrder(u32),
}

impl Luck {
    pub fn draw(rng: &mut Rng) -> Self {
        match rng.usize(..7) {
            mood @ ..5 => Self::Scattered([0, 2, 10, 32, 64][mood]),
            _ => Self::InOrder(rng.u32(..12)),
        }
    }

    pub fn keeps(&mut self, rng: &mut Rng) -> bool {
        match self {
            Self::Scattered(odds) => rng.u8(..64) >= *odds,
            Self::InOrder(left) => left.checked_sub(1).map(|rest| *left = rest).is_some(),
        }
    }
}
