//! Turning fetched messages into jobs for the handlers.

use super::changelog::Cursor;
use super::driver::{Consumed, Held};
use super::message::KafkaMessage;
use super::setup::Setup;
use super::source::{Backlog, Placement, RoutingCheck, revive};
use super::topics::Topics;
use crate::adapters::consumer::{Delivery, Handling, Monitor};
use crate::adapters::{ConsumerError, Message, Reason, Room};
use crate::receiver::claims::dispatch::{BoxedJob, Group};
use crate::{Record, Request, Store};

pub(super) struct Admission<'a> {
    handling: &'a Handling,
    topics: &'a Topics,
    store: Store,
    routing: RoutingCheck<'a>,
    /// Earlier owners may have started the messages of each input below its offset here.
    doubt_below: Vec<i64>,
    /// By default a partition is one group, so that its messages run in the order of their offsets.
    whole_partition: Option<Group>,
}

impl<'a> Admission<'a> {
    pub fn new(setup: &'a Setup, store: &Store, routing: RoutingCheck<'a>, cursors: &[Cursor]) -> Self {
        let handling = &setup.options.handling;
        let whole_partition = (!handling.overlaps_batches()).then(|| Group::of(()));
        let doubt_below = cursors.iter().map(|cursor| cursor.started_below).collect();
        Self { handling, topics: &setup.topics, store: store.clone(), routing, doubt_below, whole_partition }
    }

    /// Takes the backlog's messages that are below their input's offset in `ends` and fit in `room`. They are judged by a topic of so
    /// many `partitions`.
    pub fn admit(
        &mut self,
        backlog: &mut Backlog,
        (ends, mut room): (&[i64], Room),
        partitions: u32,
        monitor: &mut Monitor,
    ) -> Result<Vec<BoxedJob<Held>>, ConsumerError> {
        let (mut jobs, ticket) = (Vec::new(), monitor.new_ticket());
        while !room.is_used_up()
            && let Some(message) = backlog.first().filter(|message| message.position() < ends[message.input()])
        {
            let request = match self.handling.request(message) {
                Err(reason) => Err(reason),
                Ok(request) => match self.place(message, &request, partitions)? {
                    Placement::Right => Ok(self.prepare(message, request)?),
                    Placement::Wrong(reason) => Err(reason),
                    // The messages before it are handled first.
                    Placement::Disputed(_) if !backlog.is_all_that_is_left() => break,
                    Placement::Disputed(error) => return Err(error.into()),
                },
            };
            let (group, bytes) = (self.group(message, &request), message.size());
            let mut record = backlog.pop().expect("it was just looked at");
            if self.whole_partition.is_none() {
                record.leave_block();
            }
            room.take(bytes);
            jobs.push(Delivery::job(Consumed { record, sent: Vec::new() }, request, group, bytes, ticket));
        }
        monitor.received(ticket, jobs.len());
        Ok(jobs)
    }

    pub fn doubt_below(&self, input: usize) -> i64 {
        self.doubt_below[input]
    }

    /// See [`RoutingCheck::take_unsaved`].
    pub fn take_evidence(&mut self) -> Option<Record> {
        self.routing.take_unsaved()
    }

    fn place(
        &mut self,
        message: &KafkaMessage,
        request: &Request,
        partitions: u32,
    ) -> Result<Placement, ConsumerError> {
        Ok(match self.routing.check(message, request.key(), partitions)? {
            // A repeat is skipped wherever it is. A rewind brings many, from before the topic grew.
            Placement::Wrong(_) | Placement::Disputed(_) if self.store.contains(request.key())? => Placement::Right,
            placement => placement,
        })
    }

    fn prepare(&self, message: &KafkaMessage, request: Request) -> crate::Result<Request> {
        if message.is_redriven() {
            revive(&self.store, self.topics, message, request.key())?;
        }
        Ok(request.in_doubt(message.position() < self.doubt_below[message.input()] || message.is_redriven()))
    }

    fn group(&self, message: &KafkaMessage, request: &Result<Request, Reason>) -> Option<Group> {
        self.whole_partition
            .or_else(|| self.handling.group(message))
            .or_else(|| message.id().map(Group::of))
            .or_else(|| self.handling.lone_group(request))
    }
}
