//! How many messages wait in the outbox.
//!
//! They are counted once, and from then on the engine's tally of puts and deletes gives the change. That is exact
//! because a handler's message always has a new key, and an acknowledgement deletes only what is there. An import keeps
//! to neither rule, so the messages are counted again after one.

use crate::engine::Engine;
use crate::error::Result;
use crate::receiver::persistent_keys::{OUTBOX, OUTBOX_KEY_BYTES};
use crate::sync::{AtomicU64, Mutex, Ordering};

#[derive(Default)]
pub(super) struct Depth {
    /// Changed and read with the persistent space locked.
    imports: AtomicU64,
    /// Locked before the persistent space.
    counted: Mutex<Option<Counted>>,
}

/// What was true at one moment.
#[derive(Clone, Copy)]
struct Counted {
    messages: u64,
    net_puts: i64,
    imports: u64,
}

impl Depth {
    pub fn get(&self, engine: &Engine) -> Result<u64> {
        engine.context.check_process()?;
        let mut counted = self.counted.lock();
        let mut txn = engine.writer.begin_persistent()?;
        let (net_puts, imports) = (txn.net_persistent_puts(OUTBOX), self.imports.load(Ordering::Relaxed));
        if let Some(earlier) = counted.filter(|it| it.imports == imports) {
            return Ok(earlier.messages.saturating_add_signed(net_puts - earlier.net_puts));
        }
        let keys = txn.persistent_keys::<OUTBOX_KEY_BYTES>(OUTBOX);
        drop(txn);
        Ok(counted.insert(Counted { messages: keys.count_live()?, net_puts, imports }).messages)
    }

    /// To be called in the transaction that imports messages or acknowledgements.
    pub fn note_import(&self) {
        self.imports.fetch_add(1, Ordering::Relaxed);
    }
}
