//! The headers that a dead letter gains.

use super::{REASON_HEADER, Reason};

/// How much a dead letter says about itself.
///
/// A message near the broker's size limit has no room for more headers. An adapter tries each of
/// [`Self::DESCENDING`] until the copy fits; the last adds nothing, so it fits wherever the original did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    /// The whole reason, and where the message came from.
    Full,
    /// Only the first word of the reason.
    Brief,
    /// No headers.
    Omitted,
}

impl Detail {
    pub const DESCENDING: [Self; 3] = [Self::Full, Self::Brief, Self::Omitted];
}

/// Why a message was dead-lettered, and where it came from.
pub(crate) struct Annotation<'a> {
    pub reason: &'a Reason,
    /// The name and value of the header that says where it came from, in the broker's own terms.
    pub origin: Option<(&'static str, &'a str)>,
}

impl Annotation<'_> {
    /// The headers to add.
    pub fn headers(&self, detail: Detail) -> Vec<(&'static str, String)> {
        match detail {
            Detail::Full => {
                let origin = self.origin.map(|(name, value)| (name, value.to_owned()));
                [(REASON_HEADER, self.reason.to_string())].into_iter().chain(origin).collect()
            }
            Detail::Brief => vec![(REASON_HEADER, format!("{}:", self.reason.kind()))],
            Detail::Omitted => Vec::new(),
        }
    }

    /// Whether the copy must leave out this header of the original. A dead letter that is replayed and
    /// fails again still has the headers from the first time.
    #[cfg(any(feature = "amqp", feature = "nats", feature = "pulsar", feature = "sqs"))]
    pub fn replaces(&self, header: &str) -> bool {
        header.eq_ignore_ascii_case(REASON_HEADER)
            || self.origin.is_some_and(|(name, _)| header.eq_ignore_ascii_case(name))
    }
}
