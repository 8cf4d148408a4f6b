//! Lifting a refusal: letting a key be handled again, or the state be read again.

use crate::commit::Commit;
use crate::engine::manifest::ManifestEdit;
use crate::engine::{Engine, Halt, Lsn, Wait};
use crate::error::Result;
use crate::key::Key;
use crate::receiver::keys::{KeyClass, Keys, Status, Unfinished};

pub(crate) async fn forget(keys: &Keys, key: Key, wait: Wait) -> Result<()> {
    let lsn = keys.engine.waiter.run(wait, || try_forget(keys, key)).await?;
    keys.engine.waiter.wait_durable(wait, lsn).await
}

pub(super) fn try_forget(keys: &Keys, key: Key) -> Result<Lsn, Halt> {
    let mut txn = keys.engine.writer.begin(key.id())?;
    let state = txn.key_state()?;
    keys.refuse_if_locked(key, &state)?;
    let mut changes = Vec::new();
    Status::Forgotten.encode_change(key.id(), state.is_live(), &mut changes);
    txn.commit(Commit::Changes(&changes))?;
    txn.release_key(key.id());
    keys.unanswered.note_overwritten(&[key.id()]);
    Ok(txn.lsn())
}

/// Gives a poisoned or expired key its attempts back, and says whether it was one.
pub(crate) fn retry(keys: &Keys, key: Key) -> Result<bool> {
    let (retried, lsn) = keys.engine.writer.run(|| try_retry(keys, key))?;
    keys.engine.writer.wait_durable(lsn).map(|()| retried)
}

pub(super) fn try_retry(keys: &Keys, key: Key) -> Result<(bool, Lsn), Halt> {
    let mut txn = keys.engine.writer.begin(key.id())?;
    let state = txn.key_state()?;
    keys.refuse_if_locked(key, &state)?;
    let retryable = match keys.classify(key, &state)? {
        KeyClass::Poisoned(before) => Unfinished { attempts: 0, poisoned: false, ..*before },
        KeyClass::Expired => Unfinished { in_doubt: true, ..Unfinished::default() },
        _ => return Ok((false, txn.lsn())),
    };
    let mut changes = Vec::new();
    Status::Unfinished(retryable).encode_change(key.id(), state.is_live(), &mut changes);
    txn.commit(Commit::Changes(&changes))?;
    txn.release_key(key.id());
    Ok((true, txn.lsn()))
}

pub(crate) fn accept_stale_state(engine: &Engine) -> Result<()> {
    engine.catalog.apply(ManifestEdit::AcceptStaleState)
}
