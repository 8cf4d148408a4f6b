//! Membership of the consumer group: a thread for each partition that Kafka assigns.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::{ClientConfig, ClientContext};

use super::client::is_passing;
use super::stop::{Stop, TICK};
use crate::adapters::{BrokerError, ConsumerError};

pub(super) type Member = BaseConsumer<Workers>;

type Ending = Result<(), ConsumerError>;

/// One partition, for as long as this process has it.
pub(super) struct Assignment {
    pub partition: i32,
    pub member: Arc<Member>,
    /// Requested when the partition is revoked, and at shutdown.
    pub stop: Stop,
}

/// Stays in the group until `shutdown` or the first error, and runs `work` on each assignment.
pub(super) fn serve(
    config: &ClientConfig,
    topic: &str,
    shutdown: &Stop,
    work: impl Fn(&Assignment) -> Ending + Send + Sync + 'static,
) -> Ending {
    let failed = |cause| BrokerError::new(format!("join the group that reads {topic:?}"), cause);
    let member: Arc<Member> = Arc::new(config.create_with_context(Workers::default()).map_err(failed)?);
    member.subscribe(&[topic]).map_err(failed)?;

    let (workers, work) = (member.context(), Arc::new(work));
    while !shutdown.requested() && workers.fault.lock().is_none() {
        match member.poll(TICK) {
            Some(Err(error)) if !is_passing(&error) => workers.note(Ok(Err(failed(error).into()))),
            _ => {}
        }
        for (&partition, worker) in &mut *workers.assigned.lock() {
            if worker.thread.is_none() {
                let assignment = Assignment { partition, member: member.clone(), stop: worker.stop.clone() };
                let work = work.clone();
                let thread = thread::Builder::new().name(format!("firstseen-{partition}"));
                match thread.spawn(move || work(&assignment)) {
                    Ok(thread) => worker.thread = Some(thread),
                    Err(cause) => workers.note(Ok(Err(BrokerError::new("start a thread", cause).into()))),
                }
            }
        }
        workers.retire(|_, worker| worker.thread.as_ref().is_some_and(JoinHandle::is_finished));
    }
    workers.retire(|_, _| true);
    let fault = workers.fault.lock().take();
    fault.unwrap_or(Ok(Ok(()))).unwrap_or_else(|panic| resume_unwind(panic))
}

#[derive(Default)]
pub(super) struct Workers {
    assigned: Mutex<BTreeMap<i32, Worker>>,
    /// The first error or panic.
    fault: Mutex<Option<thread::Result<Ending>>>,
}

#[derive(Default)]
struct Worker {
    stop: Stop,
    thread: Option<JoinHandle<Ending>>,
}

impl Workers {
    /// Stops the chosen workers, and waits until they have committed their last batch.
    fn retire(&self, mut chosen: impl FnMut(i32, &Worker) -> bool) {
        let mut assigned = self.assigned.lock();
        let retiring: Vec<_> = assigned.extract_if(.., |&partition, worker| chosen(partition, worker)).collect();
        for (_, worker) in &retiring {
            worker.stop.request();
        }
        for thread in retiring.into_iter().filter_map(|(_, worker)| worker.thread) {
            self.note(thread.join());
        }
    }

    fn note(&self, ending: thread::Result<Ending>) {
        if !matches!(ending, Ok(Ok(()))) {
            self.fault.lock().get_or_insert(ending);
        }
    }
}

impl ClientContext for Workers {}

impl ConsumerContext for Workers {
    fn pre_rebalance(&self, _: &Member, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(list) => {
                self.retire(|partition, _| list.elements().iter().any(|one| one.partition() == partition));
            }
            Rebalance::Error(_) => self.retire(|_, _| true),
        }
    }

    fn post_rebalance(&self, member: &Member, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            // Each worker has a reader of its own. If pausing fails, `serve` discards what arrives.
            let _ = member.pause(list);
            let mut assigned = self.assigned.lock();
            for one in list.elements() {
                assigned.entry(one.partition()).or_default();
            }
        }
    }
}
