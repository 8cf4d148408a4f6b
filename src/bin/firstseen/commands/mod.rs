//! One module for each command, with its arguments and its help.

mod amend;
mod dedup;
mod export;
mod get;
mod import;
#[cfg_attr(feature = "kafka", path = "kafka/mod.rs")]
#[cfg_attr(not(feature = "kafka"), path = "no_kafka.rs")]
mod kafka;
mod list;
mod maintenance;
mod stats;

use clap_complete::Shell;

use crate::failure::Result;
use crate::show::Printer;

#[derive(clap::Subcommand)]
pub enum Command {
    Dedup(Box<dedup::Dedup>),
    Get(get::Get),
    Stats(stats::Stats),
    List(list::List),
    /// Let a key be new once more
    ///
    /// If a consumer has the store open, it makes the change within about two seconds.
    #[command(
        after_help = "Examples:\n  firstseen forget seen order-42\n  firstseen forget seen a b c --scope tenant-7"
    )]
    Forget(amend::Amend),
    /// Give a poisoned key its attempts back, or admit an expired one
    ///
    /// If a consumer has the store open, it makes the change within about two seconds. The message itself
    /// must be delivered again.
    #[command(after_help = "Examples:\n  firstseen retry seen order-42")]
    Retry(amend::Amend),
    Export(export::Export),
    Import(import::Import),
    Verify(maintenance::Verify),
    Repair(maintenance::Repair),
    Backup(maintenance::Backup),
    Kafka(Box<kafka::Kafka>),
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
            Self::Forget(command) => command.forget(out),
            Self::Retry(command) => command.retry(out),
            Self::Export(command) => command.run(out),
            Self::Import(command) => command.run(),
            Self::Verify(command) => command.run(out),
            Self::Repair(command) => command.run(out),
            Self::Backup(command) => command.run(out),
            Self::Kafka(command) => command.run(out),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut syntax(), "firstseen", &mut script);
                out.verbatim(&script)
            }
        }
    }
}
