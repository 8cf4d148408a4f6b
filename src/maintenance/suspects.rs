//! Keys whose newest record may be among the lost ones.
//!
//! A record that is found outranks a lost range. So a claim or a tombstone that a lost completion
//! had replaced would let its message run again. Such keys are poisoned instead.

use std::sync::Arc;

use super::mend::Mended;
use crate::engine::manifest::Manifest;
use crate::engine::{Frozen, Sealed, View};
use crate::error::{Error, Result};
use crate::key::Id;
use crate::log::{Frame, Salvage};
use crate::receiver::{Status, Unfinished};
use crate::table::{self, Tables};

/// The layers of the log in the view, newest first.
const AFTER_LAST_GAP: usize = 0;
const BEFORE_LAST_GAP: usize = 1;

pub(super) struct Suspect {
    pub id: Id,
    /// The change that poisons it.
    pub change: Vec<u8>,
}

/// `manifest` lists what is left of `segments`, which are oldest first.
pub(super) fn find(manifest: &Manifest, segments: &[Mended], logs: &[Salvage<'_>]) -> Result<Vec<Suspect>> {
    let log_has_gap = logs.iter().any(|log| log.last_gap.is_some());
    let with_gaps: Vec<_> = segments.iter().enumerate().filter(|(_, it)| !it.gaps.is_empty()).collect();
    if !log_has_gap && with_gaps.is_empty() {
        return Ok(Vec::new());
    }
    let sealed = Sealed::new(manifest.clone(), segments.iter().filter_map(|it| it.after.clone()));
    let view = View { frozen: log_layers(manifest, logs), sealed: Arc::new(sealed) };
    // For each expiring segment of the view, newest first, its place among `segments`.
    let mut places: Vec<_> = (0..segments.len()).filter(|&place| segments[place].after.is_some()).collect();
    places.truncate(view.sealed.expiring.segments.len());
    places.reverse();

    let is_older_than_a_loss = |id: Id, layer: usize| match layer {
        AFTER_LAST_GAP => false,
        BEFORE_LAST_GAP => true,
        _ => {
            let mut newer = with_gaps.iter().filter(|(place, _)| *place > places[layer - view.frozen.len()]);
            log_has_gap || newer.any(|(_, segment)| segment.may_have_lost(id, manifest.placement()))
        }
    };
    let mut suspects = Vec::new();
    view.for_each_expiring(
        |value| unsettled(value).is_some(),
        |id, value| {
            if view.find(id)?.is_some_and(|hit| is_older_than_a_loss(id, hit.layer)) {
                let poisoned = Unfinished { poisoned: true, in_doubt: true, ..unsettled(value).unwrap_or_default() };
                let mut change = Vec::new();
                Status::Unfinished(poisoned).encode_change(id, value.is_some(), &mut change);
                suspects.push(Suspect { id, change });
            }
            Ok::<_, Error>(())
        },
    )?;
    Ok(suspects)
}

/// What is known of a key that has not been handled.
fn unsettled(value: Option<&[u8]>) -> Option<Unfinished> {
    match Status::decode(value) {
        Ok(Status::Unfinished(unfinished)) => Some(unfinished),
        Ok(Status::Forgotten) => Some(Unfinished::default()),
        _ => None,
    }
}

fn log_layers(manifest: &Manifest, logs: &[Salvage<'_>]) -> Vec<Arc<Frozen>> {
    let last_gap = logs.iter().enumerate().rev().find_map(|(file, log)| Some((file, log.last_gap?)));
    let mut layers = [(); 2].map(|()| Tables::new(manifest.placement()));
    for (file, log) in logs.iter().enumerate() {
        for (index, frame) in log.frames.iter().enumerate() {
            let layer = if Some((file, index)) < last_gap { BEFORE_LAST_GAP } else { AFTER_LAST_GAP };
            if let Frame::Commit(commit) = frame {
                table::apply(*commit, manifest.placement(), &mut layers[layer]);
            }
        }
    }
    layers.into_iter().map(|tables| Arc::new(Frozen::for_lookups(tables))).collect()
}
