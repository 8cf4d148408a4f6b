//! `list`: the keys that are stuck, and the messages that wait to be sent.

use firstseen::display::count;
use firstseen::{Record, Status, Store, Unfinished};

use super::get::claim_state;
use crate::failure::Result;
use crate::interchange::Line;
use crate::location::Location;
use crate::show::{self, Printer};

const OUTBOX_PAGE: usize = 1000;

/// List poisoned or in-doubt keys, or the unsent outbox
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen list seen poisoned\n  firstseen list seen outbox --json")]
pub struct List {
    #[command(flatten)]
    location: Location,
    /// What to list
    what: Listing,
    /// Print one JSON object for each, as `export` does
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Listing {
    /// Keys whose attempts are used up
    Poisoned,
    /// Keys whose last attempt may have had an effect, or is still running
    InDoubt,
    /// Every key that was claimed and not completed
    Unfinished,
    /// Messages that have not been sent
    Outbox,
}

impl List {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let store = self.location.read_for_report()?;
        let (listed, noun) = match self.what {
            Listing::Poisoned => (self.claims(&store, |claim| claim.poisoned, out)?, "poisoned key"),
            Listing::InDoubt => (self.claims(&store, |claim| claim.in_doubt, out)?, "in-doubt key"),
            Listing::Unfinished => (self.claims(&store, |_| true, out)?, "unfinished key"),
            Listing::Outbox => (self.outbox(&store, out)?, "unsent message"),
        };
        out.flush()?;
        if !self.json {
            show::note(count(listed, noun));
        }
        Ok(())
    }

    fn claims(&self, store: &Store, wanted: fn(&Unfinished) -> bool, out: &mut Printer) -> Result<u64> {
        let row = |[key, state, attempts, doubt, label]: [&str; 5]| {
            format!("{key:<36}  {state:<8}  {attempts:>8}  {doubt:<5}  {label}")
        };
        let mut claims = store.unfinished()?;
        claims.retain(|(_, claim)| wanted(claim));
        if !self.json && !claims.is_empty() {
            out.line(row(["key", "state", "attempts", "doubt", "label"]))?;
        }
        for (key, claim) in &claims {
            if self.json {
                out.json(&Line::of_record(Record::Key(*key, Status::Unfinished(claim.clone()))))?;
            } else {
                let doubt = if claim.in_doubt { "yes" } else { "no" };
                out.line(row([
                    &key.to_string(),
                    claim_state(claim).0,
                    &claim.attempts.to_string(),
                    doubt,
                    &claim.label,
                ]))?;
            }
        }
        Ok(claims.len() as u64)
    }

    fn outbox(&self, store: &Store, out: &mut Printer) -> Result<u64> {
        let row = |[sequence, id, topic, key, payload]: [&str; 5]| {
            format!("{sequence:>10}  {id:<36}  {topic:<12}  {key:<12}  {payload}")
        };
        let (mut listed, mut next) = (0, 0);
        loop {
            let page = store.outbox().read_from(next, OUTBOX_PAGE)?;
            let Some(last) = page.last() else { return Ok(listed) };
            if !self.json && listed == 0 {
                out.line(row(["sequence", "id", "topic", "key", "payload"]))?;
            }
            (listed, next) = (listed + page.len() as u64, last.sequence + 1);
            for it in page {
                match self.json {
                    true => out.json(&Line::of_record(Record::Outbox(it)))?,
                    false => out.line(row([
                        &it.sequence.to_string(),
                        &it.id.to_string(),
                        &it.topic,
                        &it.key.as_deref().map(show::excerpt).unwrap_or_default(),
                        &show::excerpt(&it.payload),
                    ]))?,
                }
            }
        }
    }
}
