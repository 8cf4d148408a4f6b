//! `stats`: what a store holds.

use firstseen::BucketStats;
use firstseen::display::{count, number};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::failure::Result;
use crate::location::{Location, format_retention};
use crate::recipe::Recipe;
use crate::show::{self, Printer};

const BAR_CELLS: u64 = 12;

/// Show how many keys a store holds, and when they expire
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen stats seen\n  firstseen stats seen --json")]
pub struct Stats {
    #[command(flatten)]
    location: Location,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let store = self.location.read_for_report()?;
        let (stats, recipe) = (store.stats(), Recipe::if_readable(&store)?);
        if self.json { out.json(&to_json(&stats, recipe)) } else { print_table(&stats, recipe, out) }
    }
}

fn to_json(stats: &firstseen::Stats, recipe: Option<Recipe>) -> Value {
    let bucket = |bucket: &BucketStats| {
        json!({
            "recorded_from": show::time(*bucket.recorded.start()),
            "recorded_to": show::time(*bucket.recorded.end()),
            "expires": bucket.expires.map(show::time),
            "keys": bucket.keys,
            "disk_bytes": bucket.disk_bytes,
        })
    };
    json!({
        "keys": stats.keys,
        "key_recipe": recipe.map(|it| it.to_string()),
        "retention_seconds": stats.retention.map(|it| it.as_secs()),
        "horizon": stats.horizon.map(show::time),
        "segments": stats.segments,
        "disk_bytes": stats.disk_bytes,
        "log_bytes": stats.log_bytes,
        "state_bytes": stats.state_bytes,
        "buckets": stats.buckets.iter().map(bucket).collect::<Value>(),
    })
}

fn print_table(stats: &firstseen::Stats, recipe: Option<Recipe>, out: &mut Printer) -> Result<()> {
    out.fact("keys", number(stats.keys))?;
    if let Some(recipe) = recipe {
        out.fact("key recipe", recipe)?;
    }
    out.fact("retention", format_retention(stats.retention))?;
    if let Some(horizon) = stats.horizon {
        out.fact("horizon", format_args!("{} (unknown UUIDv7s up to then are expired)", show::time(horizon)))?;
    }
    let [all, logs, state] = [stats.disk_bytes, stats.log_bytes, stats.state_bytes].map(HumanBytes);
    out.fact("disk", format_args!("{all} (logs {logs}, state {state}), {}", count(stats.segments, "segment")))?;

    let Some(most) = stats.buckets.iter().map(|bucket| bucket.keys.max(1)).max() else { return Ok(()) };
    let row =
        |from: &str, expires: &str, keys: &str, bar: &str| format!("{from:<20}  {expires:<20}  {keys:>13}  {bar}");
    out.line("")?;
    out.line(row("recorded from", "expires about", "keys", ""))?;
    stats.buckets.iter().try_for_each(|bucket| {
        let expires = bucket.expires.map_or("never".to_owned(), show::time);
        let bar = "█".repeat((bucket.keys * BAR_CELLS).div_ceil(most) as usize);
        out.line(row(&show::time(*bucket.recorded.start()), &expires, &number(bucket.keys), &bar))
    })
}
