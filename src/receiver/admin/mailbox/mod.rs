//! Carries one request at a time from another process to a store's writer, through the store's folder.
//!
//! Two file locks do the work, since the operating system frees a lock however its holder ends:
//!
//! - Whoever touches the request or the answer holds [`GUARD`]. The writer holds it from taking a request
//!   to answering it, so a request is either withdrawn or served, never both.
//! - The sender holds [`SENDER`] for as long as it waits. The writer throws away a request that it finds
//!   without that lock held: its sender was killed, or the machine has restarted.
//!
//! The writer removes a request before serving it, so none is served twice. Nothing needs a sync.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::codec::{self, HEADER_BYTES, Writer};
use crate::disk::{Folder, Lock};
use crate::error::{Error, ErrorKind, Result};

const GUARD: &str = "firstseen.mailbox.lock";
const SENDER: &str = "firstseen.sender.lock";
const REQUEST: &str = "firstseen.request";
const ANSWER: &str = "firstseen.answer";
const MAGIC: codec::Magic = b"FSEENREQ";

/// How often the writer looks. A look at an empty mailbox is one failed `open`.
pub(super) const WRITER_INTERVAL: Duration = Duration::from_secs(2);
const SENDER_INTERVAL: Duration = Duration::from_millis(20);

/// Returns the writer's answer, or `None` if it did not take the request in time and now never will.
pub(super) fn send(folder: &Folder, request: &[u8], timeout: Duration) -> Result<Option<Vec<u8>>> {
    let start = Instant::now();
    let _sender = loop {
        match post(folder, request)? {
            Some(sender) => break sender,
            None if start.elapsed() >= timeout => return Ok(None),
            None => sleep(SENDER_INTERVAL),
        }
    };
    // Once the writer has taken the request there is no giving up: it answers or it dies.
    let _guard = loop {
        let is_due = start.elapsed() >= timeout || folder.read_if_present(REQUEST)?.is_none();
        if is_due && let Some(guard) = try_lock(folder, GUARD)? {
            break guard;
        }
        sleep(SENDER_INTERVAL);
    };
    if folder.read_if_present(REQUEST)?.is_some() {
        return folder.remove(REQUEST).map(|()| None);
    }
    let answer = folder.read_if_present(ANSWER)?.and_then(|file| unwrap(folder, ANSWER, &file).ok());
    folder.remove(ANSWER)?;
    let unanswered = "the writer took the request and gave no answer, so it may or may not have been applied";
    answer.map(Some).ok_or_else(|| Error::at(ErrorKind::Failed, folder.root(), unanswered))
}

/// Leaves the request, unless the mailbox is busy. It is valid for as long as the returned lock is held.
fn post(folder: &Folder, request: &[u8]) -> Result<Option<Lock>> {
    let Some(_guard) = try_lock(folder, GUARD)? else { return Ok(None) };
    let Some(sender) = try_lock(folder, SENDER)? else { return Ok(None) };
    folder.remove(ANSWER)?;
    write(folder, REQUEST, request)?;
    Ok(Some(sender))
}

/// Answers the request that waits, if there is one.
pub(super) fn serve(folder: &Folder, answer: impl FnOnce(Result<Vec<u8>>) -> Vec<u8>) -> Result<()> {
    if folder.read_if_present(REQUEST)?.is_none() {
        return Ok(());
    }
    let Some(_guard) = try_lock(folder, GUARD)? else { return Ok(()) };
    let Some(file) = folder.read_if_present(REQUEST)? else { return Ok(()) };
    let is_abandoned = try_lock(folder, SENDER)?.is_some();
    folder.remove(REQUEST)?;
    if is_abandoned { Ok(()) } else { write(folder, ANSWER, &answer(unwrap(folder, REQUEST, &file))) }
}

fn try_lock(folder: &Folder, name: &str) -> Result<Option<Lock>> {
    match folder.lock(name) {
        Err(error) if error.kind() == ErrorKind::InUse => Ok(None),
        locked => locked.map(Some),
    }
}

fn write(folder: &Folder, name: &str, body: &[u8]) -> Result<()> {
    let mut bytes = codec::header(MAGIC);
    bytes.put_u32(crc32fast::hash(body));
    bytes.put(body);
    folder.create_with(name, |file| file.write_at(0, &bytes))
}

fn unwrap(folder: &Folder, name: &str, file: &[u8]) -> Result<Vec<u8>> {
    codec::check_header(file, MAGIC, &folder.path(name))?;
    match file[HEADER_BYTES..].split_first_chunk() {
        Some((checksum, body)) if u32::from_le_bytes(*checksum) == crc32fast::hash(body) => Ok(body.to_vec()),
        _ => Err(Error::damaged(&folder.path(name), "it fails its checksum")),
    }
}

#[cfg(test)]
mod tests;
