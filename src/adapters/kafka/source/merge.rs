//! Putting the messages of several topics into one order.
//!
//! It works in rounds. A round takes the records that the topics had when it began, by their timestamps, and waits for
//! any that have not been fetched yet. So a backlog is handled in the order in which it was produced. And a record waits
//! only for those of its own round, so no topic can starve another, whatever timestamps it has.

use std::thread;
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::input::Input;
use super::split::SplitWatch;
use crate::adapters::kafka::changelog::Writer;
use crate::adapters::kafka::threads::TICK;
use crate::adapters::{BrokerError, Room};

/// How long a leader that answers may give nothing, before the offsets that are awaited are taken to hold no records.
/// Compaction can leave a partition's last offsets empty, and the client's position then never passes them.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Merge {
    /// The round lasts until each input has reached its offset here.
    due_below: Vec<i64>,
    /// The ends of the inputs a moment later. A record below these may join the round. The topics are asked one by one,
    /// so `due_below` can include a record and miss an earlier one of another topic.
    known_below: Vec<i64>,
    /// For each input, an end that was awaited in vain. No round waits for it again.
    empty_below: Vec<i64>,
    /// The input that is awaited, its next offset, and since when that has been so.
    awaited: Option<((usize, i64), Instant)>,
}

/// Why no more messages can be merged now.
enum Pause {
    NoRoom,
    /// This input has a record, not fetched yet, that may be the next.
    Awaiting(usize),
    RoundOver,
    InputFailed,
}

impl Merge {
    pub fn new(inputs: usize) -> Self {
        Self { due_below: vec![0; inputs], known_below: vec![0; inputs], empty_below: vec![0; inputs], awaited: None }
    }

    /// Adds messages to the backlog, up to `size` in all, and waits only if there is nothing at all.
    pub fn fill(
        &mut self,
        inputs: &mut [Input<'_>],
        (backlog, size): (&mut Backlog, usize),
        writer: &Writer<'_>,
        split: &SplitWatch<'_>,
    ) -> Result<(), BrokerError> {
        let mut room = backlog.room(size);
        inputs.iter_mut().for_each(|input| input.refill(room, Duration::ZERO));
        let mut pause = self.take(inputs, backlog, &mut room, split);
        if matches!(pause, Pause::RoundOver) && inputs.iter().any(|input| input.first().is_some()) {
            (self.due_below, self.known_below) = (writer.source_ends()?, writer.source_ends()?);
            pause = self.take(inputs, backlog, &mut room, split);
        }
        // This passes the transaction markers of an input that has no messages.
        inputs.iter_mut().for_each(|input| backlog.append(input, 0));
        match pause {
            _ if backlog.first().is_some() => {}
            Pause::Awaiting(index) => {
                inputs[index].refill(room, TICK);
                if inputs[index].first().is_none() {
                    // The topic may have lost the records that are awaited.
                    let end = writer.source_ends()?[index];
                    [&mut self.due_below[index], &mut self.known_below[index]]
                        .into_iter()
                        .for_each(|it| *it = end.min(*it));
                    self.note_awaiting(index, inputs[index].next_offset(), Instant::now());
                }
            }
            Pause::RoundOver => {
                let wait = TICK / inputs.len() as u32;
                for input in inputs {
                    if input.first().is_some() {
                        thread::sleep(wait)
                    } else {
                        input.refill(room, wait)
                    }
                    if input.first().is_some() {
                        break;
                    }
                }
            }
            Pause::NoRoom | Pause::InputFailed => {}
        }
        Ok(())
    }

    fn note_awaiting(&mut self, index: usize, next_offset: i64, now: Instant) {
        self.awaited.take_if(|(place, _)| *place != (index, next_offset));
        if now - self.awaited.get_or_insert(((index, next_offset), now)).1 >= PATIENCE {
            (self.empty_below[index], self.awaited) = (self.known_below[index], None);
        }
    }

    fn take(&self, inputs: &mut [Input<'_>], backlog: &mut Backlog, room: &mut Room, split: &SplitWatch<'_>) -> Pause {
        // A message that must wait for a split would block those of the other topics that the split waits for.
        let is_below = |ends: &[i64], index: usize, input: &Input<'_>| {
            input.next_offset() < ends[index].min(split.holds_back_from(index))
                && (ends[index] > self.empty_below[index] || input.first().is_some())
        };
        while !room.is_used_up() {
            if inputs.iter().any(Input::has_failed) {
                return Pause::InputFailed;
            }
            let is_due = inputs.iter().enumerate().any(|(index, input)| is_below(&self.due_below, index, input));
            let open = inputs
                .iter_mut()
                .enumerate()
                .filter(|(index, input)| is_due && is_below(&self.known_below, *index, input));
            // An input that has no message ready comes first.
            let next = open.min_by_key(|(_, input)| input.first().map(|message| message.timestamp().to_millis()));
            let Some((index, input)) = next else { return Pause::RoundOver };
            if let Some(message) = input.first() {
                room.take(message.size());
                backlog.append(input, 1);
            } else {
                input.refill(*room, Duration::ZERO);
                if input.first().is_none() && is_below(&self.known_below, index, input) {
                    return Pause::Awaiting(index);
                }
            }
        }
        Pause::NoRoom
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_given_up_only_if_the_input_has_not_moved_for_the_whole_wait() {
        let (mut merge, start) = (Merge { known_below: vec![7, 9], ..Merge::new(2) }, Instant::now());
        merge.note_awaiting(1, 3, start);
        merge.note_awaiting(1, 4, start + PATIENCE);
        assert_eq!(merge.empty_below, [0, 0]);
        merge.note_awaiting(1, 4, start + 2 * PATIENCE);
        assert_eq!(merge.empty_below, [0, 9]);
    }
}
