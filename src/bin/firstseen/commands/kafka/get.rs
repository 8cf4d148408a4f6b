//! `kafka get`: why a message was skipped, whichever partition has it.

use std::ffi::OsString;

use serde::Serialize;

use super::cluster::Cluster;
use crate::commands::get::{Report, print_table};
use crate::failure::{Exit, Failure, Result};
use crate::keys::Scope;
use crate::show::Printer;

/// Show what each partition knows of a key. This reads the whole changelog
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen kafka get -b localhost:9092 -g billing -t orders order-42")]
pub struct Get {
    /// An id as it is in the message, or a key as a dead letter's reason has it
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    id: OsString,
    #[command(flatten)]
    scope: Scope,
    /// Print one JSON object for each partition that knows the key
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Serialize)]
struct PartitionReport {
    partition: i32,
    #[serde(flatten)]
    report: Report,
}

impl Get {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        let key = self.scope.key_maker().of_untrimmed(self.id.as_encoded_bytes())?;
        let (id, found) = (self.id.to_string_lossy(), self.cluster.operate(|operator| Ok(operator.inspect(key)?))?);
        if found.is_empty() {
            let message =
                format_args!("{id}: no partition knows it, so it would be new; if it was seen, check --scope");
            return Err(Failure::new(Exit::NoSuchKey, message));
        }
        for (index, (partition, info)) in found.into_iter().enumerate() {
            if self.json {
                out.json(&PartitionReport { partition, report: Report::new(key, &info) })?;
                continue;
            } else if index > 0 {
                out.line("")?;
            }
            out.fact("partition", partition)?;
            print_table(&id, key, &info, out)?;
        }
        Ok(())
    }
}
