//! Starting a new partition's changelog from that of its parent. See [`growth`](super::growth).

use std::ops::ControlFlow;

use super::checkpoint::Checkpoint;
use super::cursor::{Appendix, Cursor};
use super::growth::Growth;
use super::restore;
use super::seed::Seed;
use crate::Store;
use crate::adapters::ConsumerError;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::client::Isolation;
use crate::adapters::kafka::group::Assignment;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::kafka::topics::Log;

/// Waits until `parent` has split into `partitions`, and publishes a copy of its changelog, which is
/// gathered in the empty store `scratch`. It returns early at a shutdown.
pub(super) fn inherit(
    setup: &Setup,
    assignment: &Assignment,
    parent: i32,
    partitions: u32,
    scratch: Store,
) -> Result<(), ConsumerError> {
    let (partition, shutdown) = (assignment.partition, &assignment.shutdown);
    #[cfg(feature = "tracing")]
    tracing::info!(partition, parent, "waiting for the parent partition to finish its backlog");
    let Some((split, parents_appendix)) = await_split(setup, parent, partitions, shutdown)? else { return Ok(()) };
    restore::copy_running(setup, parent, Some(split), &scratch, shutdown)?;
    if shutdown.is_requested() {
        return Ok(());
    }
    let mut checkpoint = Checkpoint::first(&setup.topics.source, partitions);
    checkpoint.sequence = split.sequence;
    // Every record of the new partition is to be handled, whatever `auto.offset.reset` says.
    let mut appendix = parents_appendix.for_child();
    checkpoint.set_cursor(&mut appendix, &setup.topics.source, Cursor::at(0));
    Seed { store: &scratch, checkpoint, appendix, digest: None }.publish(setup, partition, shutdown).map(drop)
}

/// A checkpoint that the parent wrote when it no longer accepted the new partition's record keys.
fn await_split(
    setup: &Setup,
    parent: i32,
    partitions: u32,
    shutdown: &Shutdown,
) -> Result<Option<(Checkpoint, Appendix)>, ConsumerError> {
    let (topic, mut next_offset, mut split) = (setup.topics.log(Log::State), 0, None);
    while split.is_none() && !shutdown.is_requested() {
        let reader = setup.clients.scanner(topic, parent, Isolation::Committed)?.until(shutdown);
        let end = reader.offsets()?.end;
        reader.scan(next_offset..end, |record| {
            split = Checkpoint::in_record(&record).filter(|(checkpoint, _)| checkpoint.partitions.get() >= partitions);
            Ok(if split.is_some() || shutdown.is_requested() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        next_offset = end;
        if split.is_none() {
            shutdown.sleep(Growth::poll_interval(setup));
        }
    }
    Ok(split)
}
