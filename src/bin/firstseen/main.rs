//! The `firstseen` command. It uses only the library's public interface.

// Each group of modules imports only from those above it.
mod failure;
mod stdout;

mod input;
mod interchange;
mod location;
mod recipe;
mod show;

mod keys;

mod records;

mod commands;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::commands::Command;
use crate::failure::EXIT_CODES;
use crate::show::Printer;

const EXAMPLES: &str = "\
Examples:
  firstseen dedup seen ids.txt                    # Print the ids not seen before
  firstseen dedup events events.jsonl --field id  # The same for JSON Lines or CSV
  firstseen get seen order-42                     # Why was this message skipped?
  firstseen forget seen order-42                  # Let it through once more";

/// Durable deduplication: pass on what has not been seen, and look after the store that remembers it
#[derive(Parser)]
#[command(name = "firstseen", version, max_term_width = 100, after_help = format!("{EXAMPLES}\n\n{EXIT_CODES}"))]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let mut out = Printer::new();
    let (outcome, flushed) = (command.run(Arguments::command, &mut out), out.flush());
    let Err(failure) = outcome.and(flushed) else { return ExitCode::SUCCESS };
    if !failure.message.is_empty() {
        show::note(failure.message);
    }
    ExitCode::from(failure.exit as u8)
}
