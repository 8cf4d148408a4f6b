//! `export`: all that a store holds, as JSON Lines.

use crate::failure::Result;
use crate::interchange::{FORMAT, Line};
use crate::location::Location;
use crate::show::Printer;

/// Print all that a store holds as JSON Lines, as it was at one moment
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  firstseen export seen > seen.jsonl\n  firstseen export seen | firstseen import copy"
)]
pub struct Export {
    #[command(flatten)]
    location: Location,
}

impl Export {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let store = self.location.read_for_report()?;
        let retention_ms = store.stats().retention.map(|it| it.as_millis() as u64);
        out.json(&Line::Store { format: FORMAT, retention_ms })?;
        store.export(|record| out.json(&Line::of_record(record)))?;
        out.json(&Line::End)
    }
}
