//! The sizes past which a call is refused with [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge).
//! Nothing is ever cut short.

/// Keys or requests in one batch.
pub const MAX_BATCH_KEYS: usize = 10_000_000;
/// A result, a state value or an outbox payload.
pub const MAX_VALUE_BYTES: usize = 32 << 20;
/// A label, a state name, an outbox message's topic or record key, or the name of a source.
pub const MAX_NAME_BYTES: usize = 4 << 10;
/// Headers of one outbox message.
pub const MAX_HEADERS: usize = 100;
/// The names and values of one outbox message's headers, together.
pub const MAX_HEADER_BYTES: usize = 32 << 10;
/// All the state, outbox messages and positions that one commit writes.
pub const MAX_COMMIT_BYTES: usize = 128 << 20;
/// Keys in one call to [`amend`](crate::amend).
pub const MAX_AMENDED_KEYS: usize = 100_000;
