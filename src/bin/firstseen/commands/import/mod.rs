//! `import`: an export, or ids from another system.

mod reader;

use std::iter;

use firstseen::display::count;
use firstseen::{FOREVER, Record, Replica, Store};
use indicatif::ProgressDrawTarget;

pub(super) use self::reader::{Chunk, Reader};
use crate::failure::{Failure, Result};
use crate::input::{Source, Sources};
use crate::keys::Scope;
use crate::location::{Creation, Location};
use crate::recipe::{self, Recipe};
use crate::records::Notes;
use crate::show;

/// Load an export, or ids from another system, into a store
///
/// A record is a line that `export` wrote, or {"id": ...} with an optional "scope", or an id in a JSON array.
/// Exported keys keep their age, and the retention of ids starts now. If it fails part way, run it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen import copy seen.jsonl\n  firstseen import seen ids.txt --ids")]
pub struct Import {
    #[command(flatten)]
    location: Location,
    /// Read one bare id a line instead of JSON
    #[arg(long)]
    ids: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    creation: Creation,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let sources = self.sources.find()?;
        let progress = Source::progress_bar(&sources);
        progress.set_draw_target(ProgressDrawTarget::stderr());
        // If the store is missing or cannot be read, opening it to write will create it or say why.
        let recipe = self.location.read().ok().and_then(|snapshot| Recipe::of_store(&snapshot).ok()?);
        let keys = self.scope.key_maker().ignoring_case(recipe.as_ref().is_some_and(Recipe::ignores_case));

        let (mut opened, mut imported, mut notes) = (None, 0, Notes::default());
        for source in &sources {
            let mut chunks = Reader::open(source, self.ids, keys.clone(), &progress)?;
            let first = chunks.next().transpose()?.unwrap_or_default();
            check_is_one_store(&first, source)?;
            // The store is opened only now, so that input of the wrong kind creates none.
            let store = match &opened {
                Some(store) => store,
                None => opened.insert(self.open(&first)?),
            };
            let checked = iter::once(Ok(first)).chain(chunks).map(|chunk| {
                let chunk = chunk?;
                check_is_one_store(&chunk, source)?;
                check_recipe(store, &chunk)?;
                imported += chunk.count();
                notes.merge(&chunk.notes);
                Ok(chunk)
            });
            load(store, checked)?;
        }
        opened.map_or(Ok(()), Store::close)?;
        progress.finish_and_clear();
        show::note(format_args!("imported {}", count(imported, "record")));
        notes.iter().for_each(show::note);
        Ok(())
    }

    fn open(&self, first: &Chunk) -> Result<Store> {
        let snapshot = self.location.read().ok();
        if let Some(snapshot) = &snapshot
            && Replica::of(snapshot)?.is_some()
        {
            return Err(Failure::bad_input(format_args!(
                "{}: this is a copy of a Kafka partition, so the import would be lost when the partition moves; \
                 an import must come before the consumer's first start",
                snapshot.path().display()
            )));
        }
        // A shorter retention drops keys as the store opens, so an import that will be refused must not get that far.
        if let Some(snapshot) = snapshot.filter(|_| self.creation.retention.is_some()) {
            check_recipe(&snapshot, first)?;
        }
        let builder = self.creation.builder().initial_retention(first.retention.unwrap_or(FOREVER));
        Ok(builder.admit_expired(true).open(self.location.writable_path()?)?)
    }
}

/// Partitions may have different values under one name, so they cannot be merged.
fn check_is_one_store(chunk: &Chunk, source: &Source) -> Result<()> {
    if chunk.partitions.iter().any(|(_, start)| start.is_some_and(|(_, of)| of > 1)) {
        return Err(Failure::bad_input(format_args!(
            "{source}: this export has several Kafka partitions; export one with --partition, or use `firstseen kafka load`"
        )));
    }
    Ok(())
}

fn check_recipe(store: &Store, chunk: &Chunk) -> Result<()> {
    for record in &chunk.records {
        if let Record::State(name, Some(stored)) = record
            && name == recipe::STATE_NAME
        {
            Recipe::from_stored(&stored.value).check(store, "import into another store")?;
        }
    }
    Ok(())
}

fn load(store: &Store, chunks: impl Iterator<Item = Result<Chunk>>) -> Result<()> {
    let mut chunks = chunks.peekable();
    let has_only_records = |chunk: &Result<Chunk>| chunk.as_ref().is_ok_and(|chunk| chunk.ids.is_empty());
    loop {
        // A whole export goes into one call, because each call that has old keys writes a segment.
        let exported = iter::from_fn(|| chunks.next_if(has_only_records)?.ok());
        store.import(exported.flat_map(|chunk| chunk.records))?;

        // That stops at the end, at an error, or at a chunk with ids.
        let Some(chunk) = chunks.next().transpose()? else { return Ok(()) };
        store.import(chunk.records)?;
        // Unlike an exported record, an id must not replace a result that the store has for it.
        store.insert_batch(&chunk.ids)?;
    }
}
