//! One module for each command, with its arguments and its help.

mod dedup;
mod export;
mod get;
mod import;
mod list;
mod stats;

use clap_complete::Shell;

use crate::failure::Result;
use crate::show::Printer;

#[derive(clap::Subcommand)]
pub enum Command {
    Dedup(dedup::Dedup),
    Get(get::Get),
    Stats(stats::Stats),
    List(list::List),
    Export(export::Export),
    Import(import::Import),
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  source <(firstseen completions bash)")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    /// `syntax` describes the whole command line, for completions.
    pub fn run(self, syntax: fn() -> clap::Command, out: &mut Printer) -> Result<()> {
        match self {
            Self::Dedup(command) => command.run(),
            Self::Get(command) => command.run(out),
            Self::Stats(command) => command.run(out),
            Self::List(command) => command.run(out),
            Self::Export(command) => command.run(out),
            Self::Import(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut syntax(), "firstseen", &mut script);
                out.verbatim(&script)
            }
        }
    }
}
