//! `kafka`: a consumer's topics, from any machine.

// Each group of modules imports only from those above it.
mod dump;
mod settings;

mod cluster;

mod export;
mod get;
mod letters;
mod load;

use crate::failure::Result;
use crate::show::Printer;

/// Load, export and inspect a Kafka consumer's changelog, and send its dead letters again
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  firstseen kafka get -b localhost:9092 -g billing -t orders order-42
  firstseen kafka redrive -b localhost:9092 -g billing -t orders --reason poisoned --since 2h")]
pub struct Kafka {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Load(Box<load::Load>),
    Export(export::Export),
    Get(get::Get),
    DeadLetters(letters::DeadLetters),
    Redrive(letters::Redrive),
}

impl Kafka {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        match self.command {
            Command::Load(command) => command.run(out),
            Command::Export(command) => command.run(out),
            Command::Get(command) => command.run(out),
            Command::DeadLetters(command) => command.run(out),
            Command::Redrive(command) => command.run(out),
        }
    }
}
