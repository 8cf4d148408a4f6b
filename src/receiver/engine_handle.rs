//! Keeping the engine open for as long as the user holds anything that needs it.

use std::ops::Deref;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

/// Dereferences to the engine, which is closed when the last clone is dropped.
///
/// Every store, lease, batch and relay has one. Background work has a plain `Arc<Engine>` instead, so that it
/// does not keep the store open.
#[derive(Clone)]
pub(crate) struct EngineHandle {
    engine: Arc<Engine>,
    closer: Arc<CloseOnDrop>,
}

struct CloseOnDrop(Arc<Engine>);

impl EngineHandle {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { closer: Arc::new(CloseOnDrop(Arc::clone(&engine))), engine }
    }

    /// The engine, without keeping it open.
    pub fn shared(&self) -> &Arc<Engine> {
        &self.engine
    }

    /// Closes the engine if this is the last handle. Otherwise syncs it, and fails with `InUse`.
    pub fn close(self) -> Result<()> {
        let Self { engine, closer } = self;
        if let Some(_last_handle) = Arc::into_inner(closer) {
            return engine.close();
        }
        match engine.writer.sync() {
            Err(error) if error.kind() != ErrorKind::ReadOnly => Err(error),
            _ => Err(Error::at(
                ErrorKind::InUse,
                engine.context.folder.root(),
                "other handles still have the store open",
            )),
        }
    }
}

impl Deref for EngineHandle {
    type Target = Engine;

    #[inline]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        // `Store::close` is how to hear of an error. The log is still there, so nothing is lost.
        let _ = self.0.close();
    }
}
