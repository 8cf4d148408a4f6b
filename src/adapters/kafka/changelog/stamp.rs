//! The text that is committed with the group's offset, which names the checkpoint of the same transaction.
//!
//! Kafka's tools and other consumers commit offsets without it. So an offset that has a stamp newer
//! than the changelog means that the changelog lost records, and one with no stamp was moved on purpose.

#[derive(Debug, PartialEq)]
pub(super) struct Stamp<'a> {
    /// That of the changelog.
    pub prefix: &'a str,
    pub created_ms: u64,
    pub sequence: u64,
    pub started_below: i64,
    /// Whether no other changelog may go on from this offset: it is for an added topic, or the records below it were
    /// only re-routed.
    pub is_bound: bool,
}

impl<'a> Stamp<'a> {
    pub fn text(&self) -> String {
        let Self { prefix, created_ms, sequence, started_below, is_bound } = self;
        format!("firstseen {prefix} {created_ms} {sequence} {started_below}{}", if *is_bound { " bound" } else { "" })
    }

    pub fn parse(text: &'a str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["firstseen", prefix, created_ms, sequence, started_below, ref rest @ ..] => Some(Self {
                prefix,
                created_ms: created_ms.parse().ok()?,
                sequence: sequence.parse().ok()?,
                started_below: started_below.parse().ok()?,
                is_bound: rest.first() == Some(&"bound"),
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stamp_is_recognised() {
        for (is_bound, text) in [(false, "firstseen orders 7 8 9"), (true, "firstseen orders 7 8 9 bound")] {
            let stamp = Stamp { prefix: "orders", created_ms: 7, sequence: 8, started_below: 9, is_bound };
            assert_eq!(stamp.text(), text);
            assert_eq!(Stamp::parse(text), Some(stamp));
        }
        assert_eq!(["", "another orders 7 8 9"].map(Stamp::parse), [None, None]);
    }
}
