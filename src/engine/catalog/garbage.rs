//! Files and tables that the store no longer needs. Freeing them is slow, so callers leave it to the background.

use std::mem;
use std::sync::Arc;

use crate::disk::Folder;
use crate::engine::view::Frozen;
use crate::error::Result;
use crate::log::LogInfo;
use crate::segment::Segment;
use crate::sync::Mutex;
use crate::table::Tables;

pub(crate) enum Garbage {
    Log(LogInfo),
    Segment(Arc<Segment>),
    Tables(Arc<Frozen>),
}

#[derive(Default)]
pub(super) struct GarbageList(Mutex<Vec<Garbage>>);

impl GarbageList {
    pub fn add(&self, garbage: impl IntoIterator<Item = Garbage>) {
        self.0.lock().extend(garbage);
    }

    /// Unlinks the files and recycles the tables that no reader uses. Says whether some garbage is left.
    pub fn collect(&self, folder: &Folder, mut recycle: impl FnMut(Tables)) -> Result<bool> {
        let (garbage, mut in_use) = (mem::take(&mut *self.0.lock()), Vec::new());
        for item in garbage {
            match item {
                Garbage::Log(info) => folder.remove_gently(&info.name())?,
                // A file is unmapped before it is unlinked, or its room would not return.
                Garbage::Segment(segment) => match Arc::try_unwrap(segment).map(|unused| unused.info.name()) {
                    Ok(name) => folder.remove_gently(&name)?,
                    Err(segment) => in_use.push(Garbage::Segment(segment)),
                },
                Garbage::Tables(frozen) => match Arc::try_unwrap(frozen) {
                    Ok(frozen) => recycle(frozen.tables),
                    Err(frozen) => in_use.push(Garbage::Tables(frozen)),
                },
            }
        }
        let mut garbage = self.0.lock();
        garbage.append(&mut in_use);
        Ok(!garbage.is_empty())
    }
}
