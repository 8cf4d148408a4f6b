//! Measures firstseen beside other stores that can deduplicate messages. See the README.

mod child;
mod command;
mod engines;
mod options;
mod race;
mod report;
mod rows;
mod scale;
mod ticker;
mod upkeep;
#[path = "../../workload/mod.rs"]
mod workload;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::options::Options;
use crate::report::Report;
use crate::rows::{Job, Row};

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(job) = &options.fill {
        return scale::serve_fill(job);
    }
    let rows = rows::all();
    if options.list {
        for row in &rows {
            println!("{:8} {:16} {}", row.suite, row.name, row.title);
        }
        return Ok(());
    }
    for name in options.rows.iter().chain(&options.skip) {
        ensure!(rows.iter().any(|row| row.answers_to(name)), "there is no row {name}; try --list");
    }
    let is_among = |row: &Row, names: &[String]| names.iter().any(|name| row.answers_to(name));
    let mut chosen = rows.iter().filter(|row| is_among(row, &options.rows) && !is_among(row, &options.skip));

    // A row that fails must not cost the figures before it.
    let mut report = Report::default();
    let outcome = chosen.try_for_each(|row| measure(row, &options, &mut report).context(row.name));
    print!("{}", report.markdown());
    if let Some(path) = &options.chart {
        std::fs::write(path, report.chart()).with_context(|| path.display().to_string())?;
    }
    outcome
}

fn measure(row: &Row, options: &Options, report: &mut Report) -> Result<()> {
    eprintln!("{}: {}", row.name, row.title);
    match &row.job {
        Job::Race(race) => report.standings.extend(race.run(row.title, options)?),
        Job::Measure(measure) => {
            for mut finding in measure(options)? {
                eprintln!("  {}: {}", finding.what, finding.measured);
                finding.what = format!("{}: {}", row.title, finding.what);
                report.findings.push(finding);
            }
        }
    }
    Ok(())
}
