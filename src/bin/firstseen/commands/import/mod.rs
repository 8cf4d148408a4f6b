//! `import`: an export, or ids from another system.

mod parcel;

use firstseen::{FOREVER, Record, Store};

use self::parcel::{Parcel, Parser};
use crate::failure::Result;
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
            loop {
                let (parcel, bytes) = (parser.parse(&input)?, input.pending().len());
                input.consume(bytes);
                // Opened only now, so that input of the wrong kind creates no store.
                let store = match &store {
                    Some(store) => store,
                    None => store.insert(self.open(&parcel)?),
                };
                imported += parcel.count();
                load(store, parcel)?;
                progress.inc(bytes as u64);
                if !input.fill()? {
                    break;
                }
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

fn load(store: &Store, parcel: Parcel) -> Result<()> {
    check_recipe(store, &parcel)?;
    store.import(parcel.records)?;
    // Unlike a record, a bare id must not replace a result that the store has for it.
    store.insert_batch(&parcel.ids)?;
    Ok(())
}
