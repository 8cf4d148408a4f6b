//! `import`: an export, or ids from another system.

mod parcel;

use std::{iter, mem};

use firstseen::{FOREVER, Record, Store};

use self::parcel::{Parcel, Parser};
use crate::failure::{Failure, Result};
use crate::input::{Input, Source, Sources};
use crate::keys::Scope;
use crate::location::{Creation, Location};
use crate::{recipe, show};

/// Room for the largest value with every byte escaped.
const MAX_LINE_BYTES: usize = 8 * firstseen::limits::MAX_VALUE_BYTES;

/// Load an export, or ids from another system, into a store
///
/// A line is one that `export` wrote, or {"id": ...} with an optional "scope". Exported keys keep their
/// age, and the retention of ids starts now. If it fails part way, run it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen import copy seen.jsonl\n  firstseen import seen ids.txt --ids")]
pub struct Import {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    sources: Sources,
    /// Read one bare id a line instead of JSON
    #[arg(long)]
    ids: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    creation: Creation,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let sources = self.sources.find()?;
        let progress = Source::progress_bar(&sources);
        let (mut store, mut imported) = (None, 0);
        for source in &sources {
            let (mut input, mut parser) =
                (Input::open(source, MAX_LINE_BYTES)?, Parser::new(source, self.ids, &self.scope));
            let mut has_begun = false;
            let mut read = || {
                if mem::replace(&mut has_begun, true) && !input.fill()? {
                    return Ok(None);
                }
                let (parcel, bytes) = (parser.parse(&input)?, input.pending().len());
                input.consume(bytes);
                imported += parcel.count();
                progress.inc(bytes as u64);
                Ok::<_, Failure>(Some(parcel))
            };
            let mut parcels = iter::from_fn(|| read().transpose()).fuse();
            while let Some(first) = parcels.next().transpose()? {
                // Opened only now, so that input of the wrong kind creates no store.
                let store = match &store {
                    Some(store) => store,
                    None => store.insert(self.open(&first)?),
                };
                load(store, iter::once(Ok(first)).chain(&mut parcels))?;
            }
            parser.finish(&input)?;
        }
        progress.finish_and_clear();
        show::note(format_args!("imported {}", show::count(imported, "record")));
        Ok(())
    }

    fn open(&self, first: &Parcel) -> Result<Store> {
        // A shorter retention drops keys as the store opens, so an import that will be refused must not get that far.
        if self.creation.retention.is_some()
            && let Ok(snapshot) = self.location.read()
        {
            check_recipe(&snapshot, first)?;
        }
        let builder = self.creation.builder().initial_retention(first.retention.unwrap_or(FOREVER));
        Ok(builder.admit_expired(true).open(self.location.writable_path()?)?)
    }
}

fn check_recipe(store: &Store, parcel: &Parcel) -> Result<()> {
    for record in &parcel.records {
        if let Record::State(name, Some(value)) = record
            && name == recipe::NAME
        {
            recipe::check(store, &value.value, "import into another store")?;
        }
    }
    Ok(())
}

/// Loads parcels up to the first that has bare ids. It takes one import, because each ends with a seal.
fn load(store: &Store, mut parcels: impl Iterator<Item = Result<Parcel>>) -> Result<()> {
    let mut ids = Ok(Vec::new());
    let records = iter::from_fn(|| {
        if !ids.as_ref().is_ok_and(Vec::is_empty) {
            return None;
        }
        let mut records = Vec::new();
        ids = parcels.next()?.and_then(|parcel| {
            check_recipe(store, &parcel)?;
            records = parcel.records;
            Ok(parcel.ids)
        });
        Some(records)
    });
    store.import(records.flatten())?;
    // Unlike a record, a bare id must not replace a result that the store has for it.
    store.insert_batch(&ids?)?;
    Ok(())
}
