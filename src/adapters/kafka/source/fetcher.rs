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

    /// Adds what has arrived, up to one batch, and waits only if there is nothing at all.
    pub fn fill(&mut self, backlog: &mut Backlog) -> Result<(), BrokerError> {
        if let Some(error) = self.error.take_if(|_| backlog.all().is_empty()) {
            return Err(error);
        }
        self.take(backlog.room(1), if backlog.all().is_empty() { TICK } else { Duration::ZERO });
        backlog.append(&mut self.taken, self.position);
        Ok(())
    }

    /// Runs `handle_batch`, and meanwhile takes the batch after it on another thread.
    pub fn fill_during<T>(
        &mut self,
        backlog: &mut Backlog,
        handle_batch: impl FnOnce(&mut Backlog) -> Result<T, ConsumerError>,
    ) -> Result<T, ConsumerError> {
        let room = backlog.room(2);
        let handled = thread::scope(|scope| {
            let taking = thread::Builder::new().spawn_scoped(scope, || self.take(room, Duration::ZERO));
            let taking = taking.map_err(|cause| BrokerError::new("start a thread", cause))?;
            let handled = handle_batch(backlog);
            taking.join().unwrap_or_else(|panic| resume_unwind(panic));
            handled
        })?;
        backlog.append(&mut self.taken, self.position);
        Ok(handled)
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
