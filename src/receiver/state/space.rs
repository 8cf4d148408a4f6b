//! What the state's readers and transactions share.

use std::sync::Arc;

use super::locks::NameLocks;
use super::staged::StagedWrites;
use crate::engine::{Stripes, Txn};
use crate::error::{Error, ErrorKind, Result};
use crate::receiver::engine_handle::EngineHandle;

pub(super) struct StateSpace {
    pub engine: EngineHandle,
    /// `None` in a store without threads. One caller steps that, and could only wait for itself.
    pub locks: Option<Arc<NameLocks>>,
}

/// A state value or a position, as it is encoded. A `staged` write hides the stored value.
pub(super) fn stored_value<'a>(
    txn: &'a mut Txn<'_, impl Stripes>,
    staged: Option<&'a StagedWrites>,
    key: &[u8],
) -> Result<Option<&'a [u8]>> {
    refuse_if_stale(txn)?;
    staged.and_then(|staged| staged.get(key)).map_or_else(|| txn.persistent_value(key), Ok)
}

/// Fails after a repair that lost state records, until the user has accepted that.
pub(crate) fn refuse_if_stale(txn: &mut Txn<'_, impl Stripes>) -> Result<()> {
    if !txn.persistent_is_stale() {
        return Ok(());
    }
    let message = "a repair lost state records, so values may be out of date; accept that to read them again";
    Err(Error::at(ErrorKind::StaleState, txn.store_path(), message))
}
