//! How large a batch may grow.

/// What a batch still has room for. Its last message may exceed `bytes`, so a message of any size can be received.
///
/// ```
/// use firstseen::adapters::{Message, Room};
///
/// fn next_batch<M: Message>(mut room: Room, arrived: &mut impl Iterator<Item = M>) -> Vec<M> {
///     let mut batch = Vec::new();
///     while !room.is_used_up() && let Some(message) = arrived.next() {
///         room.take(message.payload().len());
///         batch.push(message);
///     }
///     batch
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    /// How many more messages.
    pub messages: usize,
    /// How many more bytes.
    pub bytes: usize,
}

impl Room {
    /// Whether the batch must end here.
    pub fn is_used_up(self) -> bool {
        self.messages == 0 || self.bytes == 0
    }

    /// Counts one message of this size.
    pub fn take(&mut self, bytes: usize) {
        *self = Self { messages: self.messages.saturating_sub(1), bytes: self.bytes.saturating_sub(bytes) };
    }
}
