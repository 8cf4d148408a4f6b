//! Reading one topic's partition.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;

use super::offsets::Offsets;
use crate::adapters::kafka::changelog::Cursor;
use crate::adapters::kafka::client::Reader;
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, Room};

pub(super) struct Input<'a> {
    index: u16,
    is_rerouted: bool,
    reader: Reader<'a>,
    block: BytesMut,
    /// The messages that are fetched and not handed over.
    ready: VecDeque<KafkaMessage>,
    /// The offset after all that has been fetched, transaction markers included.
    fetched_below: i64,
    /// It is reported once the messages before it are handled. Kafka may have deleted them since.
    error: Option<BrokerError>,
}

impl<'a> Input<'a> {
    /// Starts to read the inputs that have these `indexes`, each at its cursor.
    pub fn open(
        setup: &'a Setup,
        partition: i32,
        indexes: Range<usize>,
        cursors: &[Cursor],
    ) -> Result<Vec<Self>, BrokerError> {
        let open = |index: usize| {
            let (topic, fetched_below) = (&*setup.topics.inputs[index], cursors[index].next_offset);
            let is_rerouted = setup.topics.rerouted() == Some(topic);
            let reader = setup.clients.source_reader(topic, partition, is_rerouted)?;
            reader.start(fetched_below)?;
            let index = index.try_into().map_err(|_| reader.failed("the consumer has more than 65,536 topics"))?;
            let (block, ready) = (BytesMut::new(), VecDeque::new());
            Ok(Self { index, is_rerouted, reader, block, ready, fetched_below, error: None })
        };
        indexes.map(open).collect()
    }

    pub fn first(&self) -> Option<&KafkaMessage> {
        self.ready.front()
    }

    /// Everything below this offset has been handed over.
    pub fn next_offset(&self) -> i64 {
        self.first().map_or(self.fetched_below, KafkaMessage::position)
    }

    /// If no message is ready, takes what has arrived and fits in `room`. It waits only for the first.
    pub fn refill(&mut self, room: Room, wait: Duration) {
        if self.ready.is_empty() && self.error.is_none() {
            self.error = self.try_take(room, wait).err();
            self.fetched_below = self.fetched_below.max(self.ready.back().map_or(0, |last| last.position() + 1));
        }
    }

    /// Moves up to `count` messages to `target`, and notes them in this input's `offsets`. It drops those that an
    /// earlier owner has finished.
    pub fn hand_over(&mut self, count: usize, offsets: &mut [Offsets], target: &mut impl Extend<KafkaMessage>) {
        let offsets = &mut offsets[usize::from(self.index)];
        target
            .extend(self.ready.drain(..count.min(self.ready.len())).filter(|message| offsets.add(message.position())));
        offsets.pass(self.next_offset());
    }

    /// Whether it has handed over all that came before an error.
    pub fn has_failed(&self) -> bool {
        self.error.is_some() && self.ready.is_empty()
    }

    /// Reports the error that has stopped it.
    pub fn check(&mut self) -> Result<(), BrokerError> {
        self.error.take_if(|_| self.ready.is_empty()).map_or(Ok(()), Err)
    }

    fn try_take(&mut self, mut room: Room, mut wait: Duration) -> Result<(), BrokerError> {
        while !room.is_used_up() {
            let Some(record) = self.reader.next(wait)? else {
                self.fetched_below = self.fetched_below.max(self.reader.position()?.unwrap_or(0));
                break;
            };
            let message =
                KafkaMessage::copy_input(record, self.reader.topic(), self.index, self.is_rerouted, &mut self.block);
            room.take(message.size());
            self.ready.push_back(message);
            wait = Duration::ZERO;
        }
        Ok(())
    }
}
