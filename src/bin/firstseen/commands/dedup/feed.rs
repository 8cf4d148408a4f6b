//! Reads and parses on a thread of its own.
//!
//! What arrives while the store is busy gathers into one batch. A fast pipe thus shares its syncs, and a
//! slow one waits for nothing.

use std::sync::Arc;
use std::{mem, panic, thread};

use parking_lot::{Condvar, Mutex};

use crate::failure::{Failure, Result};
use crate::input::{READ_BYTES, Source};
use crate::records::{Batch, Reading, Records};
use crate::show;

/// The reader waits while this much has gathered.
const FULL_BYTES: usize = READ_BYTES / 2;

pub struct Feed {
    tray: Arc<Tray>,
    reader: Option<thread::JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Tray {
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
struct Contents {
    batch: Batch,
    closed: bool,
}

/// Closes the tray however the reader ends.
struct Filler(Arc<Tray>);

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
        let tray = Arc::new(Tray::default());
        let filler = Filler(Arc::clone(&tray));
        let read = move || {
            let mut batch = Batch::default();
            for source in &sources {
                let mut records = Records::open(source, &reading)?;
                let mut more = records.read(&mut batch)?;
                header.check(source, &batch)?;
                while more {
                    filler.put(&mut batch);
                    more = records.read(&mut batch)?;
                }
                batch.clear();
            }
            Ok(())
        };
        let reader = thread::Builder::new().name("firstseen-read".to_owned()).spawn(read);
        Ok(Self { tray, reader: Some(reader.map_err(|cause| Failure::io("the reader", "start", cause))?) })
    }

    /// Replaces the batch with the next. False at the end. A failure comes after all that was read before it.
    pub fn next(&mut self, batch: &mut Batch) -> Result<bool> {
        batch.clear();
        let mut contents = self.tray.contents.lock();
        self.tray.changed.wait_while(&mut contents, |it| it.batch.text().is_empty() && !it.closed);
        mem::swap(batch, &mut contents.batch);
        drop(contents);
        self.tray.changed.notify_one();
        match self.reader.take_if(|_| batch.text().is_empty()) {
            Some(reader) => reader.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).map(|()| false),
            None => Ok(!batch.text().is_empty()),
        }
    }
}

impl Filler {
    /// Leaves the batch empty.
    fn put(&self, batch: &mut Batch) {
        let mut contents = self.0.contents.lock();
        self.0.changed.wait_while(&mut contents, |it| it.batch.text().len() >= FULL_BYTES);
        match contents.batch.text().is_empty() {
            true => mem::swap(batch, &mut contents.batch),
            false => contents.batch.append(batch),
        }
        drop(contents);
        self.0.changed.notify_one();
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        self.0.contents.lock().closed = true;
        self.0.changed.notify_one();
    }
}
