//! Moving the source topic's records from the client to the backlog.

use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;

use super::backlog::Backlog;
use crate::adapters::kafka::client::Reader;
use crate::adapters::kafka::message::KafkaMessage;
use crate::adapters::kafka::threads::TICK;
use crate::adapters::{BrokerError, ConsumerError, Room};

pub(crate) struct Fetcher<'a> {
    reader: Reader<'a>,
    block: BytesMut,
    /// Messages on their way to the backlog. It is kept for its memory.
    taken: Vec<KafkaMessage>,
    /// The reader's position when it last had no more records.
    position: Option<i64>,
    /// It is reported once the messages before it are handled. Kafka may have deleted them since.
    error: Option<BrokerError>,
}

impl<'a> Fetcher<'a> {
    pub fn new(reader: Reader<'a>) -> Self {
        Self { reader, block: BytesMut::new(), taken: Vec::new(), position: None, error: None }
    }

    /// Adds what has arrived, up to `size` messages in all, and waits only if there is nothing at all.
    pub fn fill(&mut self, backlog: &mut Backlog, size: usize) {
        backlog.append(&mut self.taken, self.position);
        self.take(backlog.room(size), if backlog.first().is_none() { TICK } else { Duration::ZERO });
        backlog.append(&mut self.taken, self.position);
    }

    /// Runs `work`, and meanwhile takes what fits in `room` on another thread, for the next [`Self::fill`].
    pub fn fetch_during(
        &mut self,
        room: Room,
        work: impl FnOnce() -> Result<(), ConsumerError>,
    ) -> Result<(), ConsumerError> {
        thread::scope(|scope| {
            let taking = thread::Builder::new().spawn_scoped(scope, || self.take(room, Duration::ZERO));
            let taking = taking.map_err(|cause| BrokerError::new("start a thread", cause))?;
            let worked = work();
            taking.join().unwrap_or_else(|panic| resume_unwind(panic));
            worked
        })
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Reports the error that has stopped it.
    pub fn check(&mut self) -> Result<(), BrokerError> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn take(&mut self, room: Room, wait: Duration) {
        if self.error.is_none() {
            self.error = self.try_take(room, wait).err();
        }
    }

    fn try_take(&mut self, mut room: Room, mut wait: Duration) -> Result<(), BrokerError> {
        while !room.is_used_up() {
            let Some(record) = self.reader.next(wait)? else {
                self.position = self.reader.position()?;
                break;
            };
            let message = KafkaMessage::copy(record, self.reader.topic(), &mut self.block);
            room.take(message.size());
            self.taken.push(message);
            wait = Duration::ZERO;
        }
        Ok(())
    }
}
