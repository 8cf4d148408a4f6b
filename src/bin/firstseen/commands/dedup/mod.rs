//! `dedup`: passes on the records that the store has not seen.
//!
//! ```text
//! feed thread:  read -> cut into records -> make keys
//! this thread:  reserve -> write -> flush -> commit
//! ```

mod feed;
mod judge;
mod outputs;
mod sink;
mod summary;

use std::io::{self, IsTerminal};

use indicatif::ProgressDrawTarget;

use self::feed::{Feed, Opener};
use self::judge::Judge;
use self::outputs::{OutputFiles, Outputs};
use self::summary::Summary;
use crate::failure::Result;
use crate::input::{Source, Sources};
use crate::location::{Creation, Location};
use crate::recipe::Recipe;
use crate::records::{Batch, InputOptions, KeyOptions, Reading};

const OTHER_RECIPE: &str =
    "use the same fields and --format, or another store, or pass --replace-recipe if the ids are the same";

/// Print the records that this store has not seen before
///
/// Only proven repeats are dropped. A record is written before its key is recorded, so a run that is cut
/// short may repeat records and never loses one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firstseen dedup seen ids.txt
  firstseen dedup users events.jsonl --field user.id --output fresh.jsonl
  firstseen dedup orders orders.csv --field shop --field order --dry-run")]
pub struct Dedup {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    sources: Sources,
    /// Print what would be passed on, and change or create nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Show no summary and no progress bar
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    key: KeyOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    files: OutputFiles,
    #[command(flatten)]
    creation: Creation,
    /// Treat a UUIDv7 that is older than retention as new, and record it
    #[arg(long)]
    admit_expired: bool,
    /// Go on although the store's keys were made from other fields, and store the new recipe
    #[arg(long)]
    replace_recipe: bool,
}

impl Dedup {
    pub fn run(self) -> Result<()> {
        let sources = self.sources.find()?;
        let mut reading = Reading::new(&self.input, &self.key, &sources[0], self.files.conflicts.is_some())?;
        let layout_of_files = Opener::new(reading.clone()).check_files(&sources)?;

        // A shorter retention drops keys as the store opens, so it is opened read-only until the recipe is checked.
        let starts_read_only = self.dry_run || self.creation.retention.is_some();
        let mut judge = self.open(starts_read_only)?;
        let stored_recipe = judge.store().map_or(Ok(None), Recipe::of_store)?;
        if stored_recipe.is_some_and(|recipe| recipe.is_whole_line()) {
            reading.treat_json_as_text();
        }

        let progress = Source::progress_bar(&sources);
        let opener = Opener::new(reading.clone()).expecting(layout_of_files);
        let (mut feed, mut batch) = (Feed::start(sources.clone(), opener, progress.clone())?, Batch::default());
        // Otherwise the checks come first, so that a mistake shows before a slow pipe's first line.
        if reading.recipe(None).is_none() {
            feed.next(&mut batch)?;
        }
        let recipe = reading.recipe(batch.layout.as_ref());
        self.check_recipe(recipe.as_ref(), &judge)?;
        if starts_read_only && !self.dry_run {
            judge = self.open(false)?;
            self.check_recipe(recipe.as_ref(), &judge)?;
        }
        judge.set_recipe(recipe);

        let mut outputs = Outputs::open(&self.files, &sources, reading.ends_in_nul, self.dry_run)?;
        let shares_screen = outputs.is_on_terminal() || (sources[0].path.is_none() && io::stdin().is_terminal());
        if !self.quiet && !shares_screen {
            progress.set_draw_target(ProgressDrawTarget::stderr());
        }
        let mut summary = Summary::default();
        while !batch.is_empty() || feed.next(&mut batch)? {
            judge.judge(&batch, |judgement| outputs.write(&batch, judgement, &mut summary))?;
            progress.tick();
            batch.clear();
        }
        judge.close()?;
        progress.finish_and_clear();
        if !self.quiet {
            summary.print(self.files.rejects.is_some(), self.dry_run);
        }
        Ok(())
    }

    fn open(&self, read_only: bool) -> Result<Judge> {
        let builder = self.creation.builder().admit_expired(self.admit_expired);
        match read_only {
            true => Judge::dry_run(&builder, &self.location, self.creation.must_exist),
            false => Judge::recording(&builder, &self.location),
        }
    }

    fn check_recipe(&self, recipe: Option<&Recipe>, judge: &Judge) -> Result<()> {
        match (recipe, judge.store()) {
            (Some(recipe), Some(store)) if !self.replace_recipe => recipe.check(store, OTHER_RECIPE),
            _ => Ok(()),
        }
    }
}
