//! Reads and parses on a thread of its own.
//!
//! What arrives while the store is busy gathers into one batch. A fast pipe thus shares its syncs, and a
//! slow one waits for nothing.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{mem, panic, thread};

use crate::failure::{Failure, Result};
use crate::input::{READ_BYTES, Source};
use crate::records::{Batch, Reading, Records};
use crate::show;

/// The reader goes on for this many reads while the store syncs or seals.
const READS_AHEAD: usize = 8;
/// A batch of this size has enough records for one sync, and still fits the cache.
const FULL_BYTES: usize = READ_BYTES / 2;

pub struct Feed {
    read: Receiver<Batch>,
    /// Takes empty batches back to the reader, for their memory.
    spent: Sender<Batch>,
    reader: Option<thread::JoinHandle<Result<()>>>,
}

/// The CSV header that all sources must share, once one with content has been read.
#[derive(Default)]
pub struct SharedHeader(Option<Option<Vec<u8>>>);

/// Reads the start of every file that can be read twice, so that a wrong one stops the run before it begins.
pub fn check_files(sources: &[Source], reading: &Reading) -> Result<SharedHeader> {
    let mut header = SharedHeader::default();
    for source in sources.iter().filter(|source| source.bytes.is_some()) {
        let mut batch = Batch::default();
        Records::open(source, reading)?.read(&mut batch)?;
        header.check(source, &batch)?;
    }
    Ok(header)
}

impl SharedHeader {
    fn check(&mut self, source: &Source, first: &Batch) -> Result<()> {
        if first.text().is_empty() {
            return Ok(());
        }
        let own = first.header.as_ref().map(|header| header.text().to_vec());
        let shared = self.0.get_or_insert_with(|| own.clone());
        if *shared == own {
            return Ok(());
        }
        let [own, shared] = [&own, shared].map(|header| match header {
            Some(line) => format!("the header `{}`", show::excerpt(line)),
            None => "no header".to_owned(),
        });
        Err(Failure::bad_input(format_args!(
            "{source}: it has {own}, and another file has {shared}; they cannot share an output, so run them apart"
        )))
    }
}

impl Feed {
    pub fn start(sources: Vec<Source>, reading: Reading, mut header: SharedHeader) -> Result<Self> {
        let ((to_feed, read), (spent, spares)) = (mpsc::sync_channel(READS_AHEAD), mpsc::channel());
        let read_all = move || {
            for source in &sources {
                let (mut records, mut batch) = (Records::open(source, &reading)?, Batch::default());
                let mut more = records.read(&mut batch)?;
                header.check(source, &batch)?;
                while more && to_feed.send(mem::replace(&mut batch, spares.try_recv().unwrap_or_default())).is_ok() {
                    more = records.read(&mut batch)?;
                }
            }
            Ok(())
        };
        let reader = thread::Builder::new().name("firstseen-read".to_owned()).spawn(read_all);
        Ok(Self { read, spent, reader: Some(reader.map_err(|cause| Failure::io("the reader", "start", cause))?) })
    }

    /// Replaces the batch with the next. False at the end. A failure comes after all that was read before it.
    pub fn next(&mut self, batch: &mut Batch) -> Result<bool> {
        batch.clear();
        while batch.text().is_empty() {
            let Ok(first) = self.read.recv() else {
                let ended = self.reader.take().map_or(Ok(Ok(())), thread::JoinHandle::join);
                return ended.unwrap_or_else(|cause| panic::resume_unwind(cause)).map(|()| false);
            };
            let _ = self.spent.send(mem::replace(batch, first));
        }
        while batch.text().len() < FULL_BYTES
            && let Ok(mut later) = self.read.try_recv()
        {
            batch.append(&mut later);
            let _ = self.spent.send(later);
        }
        Ok(true)
    }
}
