//! Changing keys from outside, whether or not a consumer has the store open.

use std::path::Path;
use std::time::Duration;

use super::{Replica, Store};
use crate::disk::Folder;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::limits::MAX_AMENDED_KEYS;
use crate::receiver::{Amended, Amendment, admin};

/// Forgets or retries keys of the store in `dir`, whether or not it is open for writing elsewhere.
///
/// If it is, the request is left in its folder, where the writer's background thread looks every two
/// seconds. A request is applied once at most, and not at all if the writer has not taken it when
/// `timeout` runs out or this process ends. Call it as the user who owns the store.
///
/// ```
/// use std::time::Duration;
/// use firstseen::{Amended, Amendment, Key, Store, Verdict};
///
/// # let dir = tempfile::tempdir()?;
/// let (consumer, key) = (Store::open(&dir)?, Key::new("order-42")?);
/// assert_eq!(consumer.insert(key)?, Verdict::New);
///
/// let outcomes = firstseen::amend(&dir, Amendment::Forget, &[key], Duration::from_secs(60))?;
/// assert_eq!(outcomes, [Amended::Changed]);
/// assert_eq!(consumer.insert(key)?, Verdict::New);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// - [`ErrorKind::InUse`] if the writer did not take the request in time. Nothing was changed.
/// - [`ErrorKind::Failed`] if it took the request and then failed or died. Some keys may have been changed.
/// - [`ErrorKind::StaleReplica`] for a copy of a Kafka partition that no consumer is using.
/// - [`ErrorKind::TooLarge`] past [`MAX_AMENDED_KEYS`].
/// - Those of [`Builder::open`](crate::Builder::open). No store is created.
pub fn amend(dir: impl AsRef<Path>, amendment: Amendment, keys: &[Key], timeout: Duration) -> Result<Vec<Amended>> {
    Error::check_limit("the amendment", keys.len(), MAX_AMENDED_KEYS, "keys")?;
    let folder = Folder::at(dir.as_ref())?;
    let amend_here = || match Store::builder().create(false).open_folder(folder.clone()) {
        Err(error) if error.kind() == ErrorKind::InUse => Ok(None),
        opened => {
            let store = opened?;
            // The store could be opened, so no consumer has it.
            Replica::of(&store)?.map_or(Ok(()), |replica| Err(replica.stale()))?;
            admin::amend(&store.0.keys, amendment, keys).map(Some)
        }
    };
    if let Some(outcomes) = amend_here()? {
        return Ok(outcomes);
    }
    if let Some(outcomes) = amendment.send(&folder, keys, timeout)? {
        return Ok(outcomes);
    }
    // The writer may have closed the store without a last look.
    amend_here()?.ok_or_else(|| {
        let message = format!("the store's writer did not take the request within {timeout:?}; nothing was changed");
        Error::at(ErrorKind::InUse, folder.root(), message)
    })
}
