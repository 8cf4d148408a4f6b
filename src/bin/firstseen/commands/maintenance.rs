//! `verify`, `repair` and `backup`.

use std::fmt::Display;
use std::path::PathBuf;

use firstseen::Store;

use crate::failure::{Exit, Failure, Result};
use crate::location::Location;
use crate::show::Printer;

const ACCEPT: &str = "check what the state is used for, then run `firstseen repair` with --accept-stale-state";

/// Check every byte of a store, and change nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen verify seen")]
pub struct Verify {
    #[command(flatten)]
    location: Location,
}

/// Make a damaged store usable again, and say what was lost
///
/// All that is readable is kept, and the damaged files are set aside in a subfolder. Stop the consumer
/// first. A backup, if there is a recent one, may lose less.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen repair seen\n  firstseen repair seen --accept-stale-state")]
pub struct Repair {
    #[command(flatten)]
    location: Location,
    /// Let the state be read again, although it may have lost changes
    #[arg(long)]
    accept_stale_state: bool,
}

/// Copy a store as it is at one moment, even while it is in use
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen backup seen seen-monday")]
pub struct Backup {
    #[command(flatten)]
    location: Location,
    /// A new or empty folder, which becomes a store like any other
    #[arg(value_hint = clap::ValueHint::DirPath)]
    to: PathBuf,
}

impl Verify {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let found = firstseen::verify(self.location.path()?)?;
        // Damage must set the exit code even if standard output has been closed.
        let printed = print_report(&found, out);
        match (found.is_sound(), found.state_is_stale) {
            (false, _) => Err(Failure::new(Exit::Damaged, "restore a backup, or run `firstseen repair`")),
            (true, true) => Err(Failure::new(Exit::Damaged, ACCEPT)),
            (true, false) => printed,
        }
    }
}

impl Repair {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let path = self.location.writable_path()?;
        let repair = firstseen::repair(path)?;
        let printed = print_report(&repair, out);
        match (repair.state_is_stale, self.accept_stale_state) {
            (false, _) => printed,
            (true, false) => Err(Failure::new(Exit::Damaged, ACCEPT)),
            (true, true) => {
                let store = Store::builder().create(false).open(path)?;
                store.accept_stale_state()?;
                store.close()?;
                printed.and_then(|()| out.line("accepted the state as it is"))
            }
        }
    }
}

impl Backup {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        print_report(firstseen::backup(self.location.path()?, self.to)?, out)
    }
}

fn print_report(report: impl Display, out: &mut Printer) -> Result<()> {
    report.to_string().lines().try_for_each(|line| out.line(line))
}
