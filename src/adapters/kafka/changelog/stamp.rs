//! The text that is committed with the group's offset, which names the checkpoint of the same transaction.
//!
//! Kafka's tools and other consumers commit offsets without it. So an offset that has a stamp newer
//! than the changelog means that the changelog lost records, and one with no stamp was moved on purpose.

use super::checkpoint::Checkpoint;

#[derive(Debug, PartialEq)]
pub(super) struct Stamp {
    pub created_ms: u64,
    pub sequence: u64,
    pub started_below: i64,
}

impl Stamp {
    pub fn of(checkpoint: &Checkpoint) -> Self {
        let Checkpoint { created_ms, sequence, started_below, .. } = checkpoint;
        Self { created_ms: created_ms.get(), sequence: sequence.get(), started_below: started_below.get() }
    }

    pub fn text(&self, prefix: &str) -> String {
        format!("firstseen {prefix} {} {} {}", self.created_ms, self.sequence, self.started_below)
    }

    /// `None` unless `text` is the stamp of the changelog with this prefix.
    pub fn parse(text: &str, prefix: &str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["firstseen", name, created_ms, sequence, started_below, ..] if name == prefix => Some(Self {
                created_ms: created_ms.parse().ok()?,
                sequence: sequence.parse().ok()?,
                started_below: started_below.parse().ok()?,
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_changelogs_stamp_is_recognised() {
        let stamp = Stamp { created_ms: 7, sequence: 8, started_below: 9 };
        assert_eq!(stamp.text("orders"), "firstseen orders 7 8 9");
        assert_eq!(Stamp::parse("firstseen orders 7 8 9", "orders"), Some(stamp));
        assert_eq!(["", "firstseen refunds 7 8 9"].map(|text| Stamp::parse(text, "orders")), [None, None]);
    }
}
