//! An operator's changes to keys, and their form in the mailbox.

use std::time::Duration;

use super::inspect::read_key;
use super::mailbox;
use super::reset::{try_forget, try_retry};
use crate::codec::{Reader, Writer};
use crate::disk::Folder;
use crate::error::{Error, ErrorKind, Result};
use crate::key::Key;
use crate::receiver::keys::{Keys, Status};

/// A change that [`amend`](crate::amend) makes to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Amendment {
    /// [`Store::forget`](crate::Store::forget), for a key that is recorded or expired.
    Forget = 1,
    /// [`Store::retry`](crate::Store::retry).
    Retry = 2,
}

/// What [`amend`](crate::amend) did with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amended {
    /// It was changed, durably.
    Changed = 1,
    /// There was nothing to forget, or nothing to retry.
    Unchanged = 2,
    /// It is leased or reserved, and was left alone.
    InFlight = 3,
}

/// An answer is a byte for each key, or this and a message.
const FAILED: u8 = 0;

/// Amends each key in `targets`, with one sync for all.
pub(crate) fn amend(keys: &Keys, amendment: Amendment, targets: &[Key]) -> Result<Vec<Amended>> {
    let amend = |&key: &Key| match amend_one(keys, amendment, key) {
        Err(error) if error.kind() == ErrorKind::InFlight => Ok(Amended::InFlight),
        changed => changed.map(|changed| if changed { Amended::Changed } else { Amended::Unchanged }),
    };
    let outcomes: Vec<_> = targets.iter().map(amend).collect::<Result<_>>()?;
    #[cfg(feature = "kafka")]
    (targets.iter().zip(&outcomes).filter(|(_, outcome)| **outcome == Amended::Changed))
        .for_each(|(&key, _)| keys.amended.add(key));
    keys.engine.writer.sync().map(|()| outcomes)
}

/// Says whether the key was changed. It waits for no sync, since it may run on a thread that other stores share.
fn amend_one(keys: &Keys, amendment: Amendment, key: Key) -> Result<bool> {
    if amendment == Amendment::Retry {
        return keys.engine.writer.run(|| try_retry(keys, key)).map(|(retried, _)| retried);
    }
    // Success for a mistyped key would leave the operator believing that the real one is forgotten.
    let (info, _) = read_key(keys, key)?;
    let is_known = info.in_flight || info.expired || info.status.is_some_and(|it| it != Status::Forgotten);
    if is_known { keys.engine.writer.run(|| try_forget(keys, key)).map(|_| true) } else { Ok(false) }
}

/// Serves another process's request, and says when to look again. Errors go to the request's sender.
pub(crate) fn serve_mailbox(keys: &Keys) -> Duration {
    let _ = mailbox::serve(&keys.engine.context.folder, |request| {
        match request
            .and_then(|it| decode_request(&it))
            .and_then(|(amendment, targets)| amend(keys, amendment, &targets))
        {
            Ok(outcomes) => outcomes.into_iter().map(|outcome| outcome as u8).collect(),
            Err(error) => [&[FAILED], error.to_string().as_bytes()].concat(),
        }
    });
    mailbox::WRITER_INTERVAL
}

impl Amendment {
    /// Has the store's writer make the change. `None` if it did not take the request in time.
    pub(crate) fn send(self, folder: &Folder, keys: &[Key], timeout: Duration) -> Result<Option<Vec<Amended>>> {
        let mut request = vec![self as u8];
        request.put_list(keys, |request, key| request.put_u128(key.id()));
        let Some(answer) = mailbox::send(folder, &request, timeout)? else { return Ok(None) };
        let outcome = |&code: &u8| {
            [Amended::Changed, Amended::Unchanged, Amended::InFlight].into_iter().find(|&it| it as u8 == code)
        };
        answer.iter().map(outcome).collect::<Option<_>>().map(Some).ok_or_else(|| {
            let cause = String::from_utf8_lossy(&answer[1..]);
            Error::new(ErrorKind::Failed, format!("the store's writer failed: {cause}"))
        })
    }
}

fn decode_request(request: &[u8]) -> Result<(Amendment, Vec<Key>)> {
    let read = |mut fields: Reader<'_>| {
        let code = fields.u8()?;
        let amendment = [Amendment::Forget, Amendment::Retry].into_iter().find(|&it| it as u8 == code)?;
        Some((amendment, fields.list(|fields| fields.u128().filter(|&id| id != 0).map(Key::from_id))?))
    };
    read(Reader(request)).ok_or_else(|| Error::new(ErrorKind::InvalidInput, "it does not know this request"))
}

#[cfg(test)]
mod tests {
    use super::{Amended, Amendment, amend};
    use crate::{Key, Result, Store};

    #[test]
    fn an_amendment_of_many_keys_takes_one_sync() -> Result<()> {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::builder().max_attempts(1).open(&dir)?;
        let keys = (0..200).map(|serial| Key::new(serial.to_string())).collect::<Result<Vec<_>>>()?;
        store.process_batch(keys.clone(), |_, _| Err::<&str, _>("a bug".into()))?;
        for amendment in [Amendment::Retry, Amendment::Forget] {
            let before = store.stats().syncs;
            assert_eq!(amend(&store.0.keys, amendment, &keys)?, [Amended::Changed; 200]);
            assert_eq!(store.stats().syncs - before, 1);
        }
        Ok(())
    }
}
