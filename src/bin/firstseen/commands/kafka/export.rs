//! `kafka export`: a changelog as JSON Lines.

use firstseen::FOREVER;

use super::cluster::Cluster;
use crate::failure::{Failure, Result};
use crate::interchange::{FORMAT, Line};
use crate::show::Printer;

/// Print the changelog's keys and state as JSON Lines. Stop the consumers first, for an exact copy
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  firstseen kafka export -b localhost:9092 -g billing -t orders > billing.jsonl")]
pub struct Export {
    /// Print only this partition, as the export of a store that `firstseen import` reads
    #[arg(long, value_name = "NUMBER")]
    partition: Option<u16>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Export {
    pub fn run(self, out: &mut Printer) -> Result<()> {
        self.cluster.operate(|operator| {
            let (of, only) = (operator.partitions()?, self.partition.map(i32::from));
            if only >= Some(of.cast_signed()) {
                return Err(Failure::bad_input(format_args!("the changelog's partitions are 0 to {}", of - 1)));
            }
            let retention_ms = self.cluster.retention.filter(|&it| it != FOREVER).map(|it| it.as_millis() as u64);
            out.json(&Line::Store { format: FORMAT, retention_ms })?;
            let mut current = only;
            operator.export(|partition, record| {
                if only.is_some_and(|only| only != partition) {
                    return Ok(());
                } else if current.replace(partition) != Some(partition) {
                    out.json(&Line::Partition { partition, of })?;
                }
                out.json(&Line::of_record(record))
            })?;
            out.json(&Line::End)
        })
    }
}
