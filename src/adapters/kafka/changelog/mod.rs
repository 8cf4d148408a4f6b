//! One partition's changelog in Kafka, and the local store that is a copy of it.

// Each group of modules imports only from those above it.
mod gaps;

mod cursor;

mod checkpoint;
mod local;

mod chunk;
mod notices;
mod stamp;
mod writer;

mod restore;
mod seed;
mod sweeper;
mod votes;

mod growth;

mod import;
mod inherit;

mod owned;

pub(super) use self::checkpoint::Checkpoint;
pub(super) use self::cursor::{Appendix, Cursor, Landmark};
pub(super) use self::gaps::Gaps;
pub(super) use self::growth::Growth;
pub(super) use self::import::{publish_imports, publish_stores};
pub(super) use self::local::{discard, is_damage};
pub(super) use self::owned::{Changelog, Progress};
pub(super) use self::restore::copy_running;
pub(super) use self::seed::{ROUTING_POSITION, STATED_POSITION, is_own_position};
pub(super) use self::sweeper::Sweeper;
pub(super) use self::votes::Votes;
pub(super) use self::writer::{Outgoing, Writer};
