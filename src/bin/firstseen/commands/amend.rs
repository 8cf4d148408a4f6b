//! `forget` and `retry`.

use std::time::Duration;

use firstseen::{Amended, Amendment};

use crate::failure::{Exit, Failure, Result};
use crate::keys::NamedKeys;
use crate::location::Location;
use crate::show::{self, Printer};

#[derive(clap::Args)]
pub struct Amend {
    #[command(flatten)]
    location: Location,
    #[command(flatten)]
    keys: NamedKeys,
    /// How long to wait for a running consumer to take the request
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    wait: Duration,
}

impl Amend {
    pub fn forget(self, out: &mut Printer) -> Result<()> {
        let unchanged = "nothing to forget, as it would be new already; if it was seen, check --scope and --and";
        self.run(Amendment::Forget, "forgotten; it will be new once more", unchanged, out)
    }

    pub fn retry(self, out: &mut Printer) -> Result<()> {
        let unchanged = "nothing to retry, as it is neither poisoned nor expired; `get` shows its state";
        self.run(Amendment::Retry, "it will be handled at its next delivery", unchanged, out)
    }

    fn run(self, amendment: Amendment, changed: &str, unchanged: &str, out: &mut Printer) -> Result<()> {
        let (ids, keys): (Vec<_>, Vec<_>) = self.keys.resolve(&self.location.read()?)?.into_iter().unzip();
        let outcomes = firstseen::amend(self.location.writable_path()?, amendment, &keys, self.wait)?;
        for (id, outcome) in ids.iter().zip(&outcomes) {
            match outcome {
                Amended::Changed => out.line(format_args!("{id}: {changed}"))?,
                Amended::Unchanged => show::note(format_args!("{id}: {unchanged}")),
                Amended::InFlight => show::note(format_args!("{id}: it is being handled now; try again later")),
            }
        }
        match [Amended::InFlight, Amended::Unchanged].map(|outcome| outcomes.contains(&outcome)) {
            [true, _] => Err(Failure::silent(Exit::Busy)),
            [_, true] => Err(Failure::silent(Exit::NoSuchKey)),
            _ => Ok(()),
        }
    }
}
