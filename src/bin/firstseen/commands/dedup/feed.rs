//! Reads and parses on a thread of its own.
//!
//! What arrives while the store is busy is gathered into one batch. The records of a fast pipe thus share a sync,
//! and those of a slow one are not kept waiting.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{mem, panic, thread};

use indicatif::ProgressBar;

use crate::failure::{Failure, Result};
use crate::input::{READ_BYTES, Source};
use crate::records::{Batch, Layout, Reading, Records};
use crate::show;

/// The reader goes on for this many reads while the store syncs or seals.
const READS_AHEAD: usize = 8;
/// A batch of this size has enough records for one sync, and still fits the cache.
const FULL_BYTES: usize = READ_BYTES / 2;

pub struct Feed {
    read: Receiver<Batch>,
    /// Takes empty batches back to the reader, which uses their memory again.
    spent: Sender<Batch>,
    reader: Option<thread::JoinHandle<Result<()>>>,
}

/// Opens the sources of one run, and checks that their records can share an output.
pub struct Opener {
    reading: Reading,
    /// That of the first source that had any content.
    layout: Option<Layout>,
}

impl Opener {
    pub fn new(reading: Reading) -> Self {
        Self { reading, layout: None }
    }

    /// Reads the start of every file that can be read twice, so that a wrong one stops the run before it begins.
    /// Returns the layout that they share.
    pub fn check_files(mut self, sources: &[Source]) -> Result<Option<Layout>> {
        for source in sources.iter().filter(|source| source.bytes.is_some()) {
            self.open(source, &ProgressBar::hidden(), &mut Batch::default())?;
        }
        Ok(self.layout)
    }

    /// Also expects the header that [`Self::check_files`] found, so that a pipe that is read first must match it.
    pub fn expecting(self, layout: Option<Layout>) -> Self {
        Self { layout: layout.filter(|layout| layout.header().is_some()), ..self }
    }

    /// Reads the source's first batch. `None` if it has no content.
    fn open(&mut self, source: &Source, progress: &ProgressBar, batch: &mut Batch) -> Result<Option<Records>> {
        let mut records = Records::open(source, &self.reading, progress)?;
        if !records.read(batch)? {
            return Ok(None);
        }
        let own = batch.layout.as_ref().expect("a source's first batch has its layout");
        let shared = self.layout.get_or_insert_with(|| own.clone());
        self.reading.follow(shared);
        let headers = [own.header(), shared.header()];
        if matches!(headers, [None, None]) || matches!(headers, [Some(own), Some(shared)] if own.matches(shared)) {
            return Ok(Some(records));
        }
        let [own, shared] = headers.map(|header| match header {
            Some(header) => format!("the header `{}`", show::excerpt(header.text())),
            None => "no header".to_owned(),
        });
        Err(Failure::bad_input(format_args!(
            "{source}: it has {own}, and another file has {shared}; they cannot share an output, so run them apart"
        )))
    }
}

impl Feed {
    pub fn start(sources: Vec<Source>, mut opener: Opener, progress: ProgressBar) -> Result<Self> {
        let ((to_feed, read), (spent, spares)) = (mpsc::sync_channel(READS_AHEAD), mpsc::channel());
        let read_all = move || {
            let mut batch = Batch::default();
            for source in &sources {
                let Some(mut records) = opener.open(source, &progress, &mut batch)? else { continue };
                loop {
                    if to_feed.send(mem::replace(&mut batch, spares.try_recv().unwrap_or_default())).is_err() {
                        return Ok(());
                    } else if !records.read(&mut batch)? {
                        break;
                    }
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
        let Ok(first) = self.read.recv() else {
            let ended = self.reader.take().map_or(Ok(Ok(())), thread::JoinHandle::join);
            return ended.unwrap_or_else(|cause| panic::resume_unwind(cause)).map(|()| false);
        };
        let _ = self.spent.send(mem::replace(batch, first));
        while batch.text().len() < FULL_BYTES
            && let Ok(mut later) = self.read.try_recv()
        {
            batch.append(&mut later);
            let _ = self.spent.send(later);
        }
        Ok(true)
    }
}
