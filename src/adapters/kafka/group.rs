//! Membership of the consumer group: a worker thread for each partition that Kafka assigns.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{Cause, Clients, Context, is_transient};
use super::threads::{self, JOIN_TICK, TICK};
use crate::adapters::consumer::Shutdown;
use crate::adapters::{BrokerError, ConsumerError};

type Member = BaseConsumer<Context<Workers>>;

type WorkerResult = Result<(), ConsumerError>;

/// One partition, for as long as this process has it.
pub(super) struct Assignment {
    pub partition: i32,
    /// Requested when the partition is revoked, and when the consumer stops.
    pub shutdown: Shutdown,
    /// Weak, so that a worker that was left behind does not keep the consumer in the group.
    member: Weak<Member>,
}

impl Assignment {
    /// The member's id and generation, which Kafka checks at a commit. `None` once this worker may have
    /// been left behind, because the member's generation could then be that of its successor.
    pub fn membership(&self) -> Option<ConsumerGroupMetadata> {
        self.member.upgrade()?.group_metadata().filter(|_| !self.shutdown.is_overdue())
    }

    /// Whether the group has given the partition away without waiting for this member.
    pub fn is_lost(&self) -> bool {
        self.member.upgrade().is_none_or(|member| member.assignment_lost())
    }
}

/// Stays in the group until `shutdown` or the first error, and runs `work` on each assignment. A worker
/// has `grace` to stop.
pub(super) fn serve(
    clients: &Clients,
    topic: &str,
    shutdown: &Shutdown,
    grace: Duration,
    work: &Arc<impl Fn(&Assignment) -> WorkerResult + Send + Sync + 'static>,
) -> WorkerResult {
    let workers = Workers { assigned: Mutex::default(), fault: Mutex::default(), shutdown: shutdown.clone(), grace };
    let member = Arc::new(clients.member(workers)?);
    member.subscribe(&[topic]).map_err(|cause| cannot_join(topic, cause))?;

    let workers = &member.context().listener;
    while !shutdown.is_requested() && workers.fault.lock().is_none() {
        let served = poll(&member, topic).and(clients.check_login()).and_then(|()| workers.start(&member, work));
        workers.note(Ok(served.map_err(Into::into)));
        workers.stop(|_, worker| worker.thread.as_ref().is_some_and(JoinHandle::is_finished));
    }
    workers.stop(|_, _| true);
    let fault = workers.fault.lock().take();
    leave(member)?;
    match fault {
        None => Ok(()),
        Some(Fault::Error(error)) => Err(error),
        Some(Fault::Panic(panic)) => resume_unwind(panic),
    }
}

/// Runs the member's callbacks.
fn poll(member: &Member, topic: &str) -> Result<(), BrokerError> {
    let Some(Err(error)) = member.poll(TICK) else { return Ok(()) };
    match member.client().fatal_error() {
        Some((RDKafkaErrorCode::FencedInstanceId, _)) => {
            Err(cannot_join(topic, "another consumer has taken over its group.instance.id"))
        }
        Some((code, _)) => Err(cannot_join(topic, KafkaError::MessageConsumptionFatal(code))),
        None if is_transient(&error) => Ok(()),
        None => Err(cannot_join(topic, error)),
    }
}

/// Dropping the member tells the group, which can take long if Kafka is down.
fn leave(member: Arc<Member>) -> Result<(), BrokerError> {
    let limit = Shutdown::new(Duration::ZERO);
    limit.request();
    threads::run_until_overdue("leave", &limit, move || drop(member)).map(drop)
}

fn cannot_join(topic: &str, cause: impl Into<Cause>) -> BrokerError {
    BrokerError::new(format!("be a member of the group that reads {topic:?}"), cause)
}

struct Workers {
    assigned: Mutex<BTreeMap<i32, Worker>>,
    /// The first reason to end the run.
    fault: Mutex<Option<Fault>>,
    /// That of the whole consumer.
    shutdown: Shutdown,
    grace: Duration,
}

struct Worker {
    shutdown: Shutdown,
    thread: Option<JoinHandle<WorkerResult>>,
}

enum Fault {
    Error(ConsumerError),
    Panic(Box<dyn Any + Send>),
}

impl Workers {
    /// Starts a thread for each new assignment.
    fn start(
        &self,
        member: &Arc<Member>,
        work: &Arc<impl Fn(&Assignment) -> WorkerResult + Send + Sync + 'static>,
    ) -> Result<(), BrokerError> {
        for (&partition, worker) in self.assigned.lock().iter_mut().filter(|(_, worker)| worker.thread.is_none()) {
            let assignment =
                Assignment { partition, shutdown: worker.shutdown.clone(), member: Arc::downgrade(member) };
            let work = work.clone();
            worker.thread = Some(threads::spawn(&partition.to_string(), move || work(&assignment))?);
        }
        Ok(())
    }

    /// Stops the chosen workers, and waits until each has committed its last batch or is overdue.
    fn stop(&self, mut is_chosen: impl FnMut(i32, &Worker) -> bool) {
        let chosen: Vec<_> = self.assigned.lock().extract_if(.., |&at, worker| is_chosen(at, worker)).collect();
        chosen.iter().for_each(|(_, worker)| worker.shutdown.request());
        for (_partition, Worker { shutdown, thread }) in chosen {
            let Some(thread) = thread else { continue };
            while !thread.is_finished() && !shutdown.is_overdue() {
                // A shutdown that comes during a rebalance must reach the other workers at once.
                if self.shutdown.is_requested() {
                    self.assigned.lock().values().for_each(|worker| worker.shutdown.request());
                }
                thread::sleep(JOIN_TICK);
            }
            if thread.is_finished() {
                self.note(thread.join());
            } else {
                // It is blocked in a handler or in librdkafka. It can no longer commit, and the next
                // owner treats its batch as in doubt.
                #[cfg(feature = "tracing")]
                tracing::warn!(
                    partition = _partition,
                    "left behind a worker that did not stop within the grace period"
                );
            }
        }
    }

    fn note(&self, ending: thread::Result<WorkerResult>) {
        let fault = match ending {
            Ok(Ok(())) => return,
            Ok(Err(error)) => Fault::Error(error),
            Err(panic) => Fault::Panic(panic),
        };
        self.fault.lock().get_or_insert(fault);
    }
}

impl ConsumerContext for Context<Workers> {
    fn pre_rebalance(&self, _: &Member, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(list) => {
                self.listener.stop(|partition, _| list.elements().iter().any(|one| one.partition() == partition));
            }
            Rebalance::Error(_) => self.listener.stop(|_, _| true),
        }
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            // Each worker has a reader of its own. If pausing fails, `poll` discards what arrives.
            let _ = member.pause(list);
            let (mut assigned, grace) = (self.listener.assigned.lock(), self.listener.grace);
            for one in list.elements() {
                assigned
                    .entry(one.partition())
                    .or_insert_with(|| Worker { shutdown: Shutdown::new(grace), thread: None });
            }
        }
    }
}
