//! The partition counts that the source topic has had.
//!
//! Every common partitioner takes a hash modulo the count. So when the count is multiplied, each new
//! partition gets all its record keys from one old partition, its *parent*. The parent goes on accepting
//! those keys until producers have had time to learn the new count and it has handled all that they
//! sent. Then it *splits*: it commits a checkpoint with the new count. The new partition waits for that,
//! and starts from a copy of the parent's changelog.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::notices::Notices;
use super::restore;
use crate::adapters::consumer::Shutdown;
use crate::adapters::kafka::partitioner::Partitioner;
use crate::adapters::kafka::setup::Setup;
use crate::adapters::{BrokerError, ConsumerError};

/// How often librdkafka and the Java client refresh their metadata by default.
const DEFAULT_REFRESH: Duration = Duration::from_secs(300);

const SHORTEST_POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(10);

/// What this process knows of the counts.
pub(crate) struct Growth(Mutex<History>);

struct History {
    /// Each notice is a count and the one that followed it. The first for a count is the one that holds.
    notices: Notices,
    steps: Vec<(u32, u32)>,
    /// Every count since the changelog began, each a multiple of the last. Empty until it is needed.
    counts: Vec<u32>,
    /// When this process learnt of the newest.
    since: Instant,
}

/// How a partition that has no checkpoint must start.
#[derive(Debug, PartialEq)]
pub(super) struct Origin {
    /// The first partition count that included it.
    pub partitions: u32,
    /// `None` if the changelog had the partition from the start.
    pub parent: Option<i32>,
}

/// The next split of a partition.
pub(crate) struct Split {
    pub partitions: u32,
    /// From then on, no producer should use the old count.
    pub not_before: Instant,
}

impl Growth {
    pub fn new() -> Self {
        let notices = Notices::new("changelog/growth/");
        Self(Mutex::new(History { notices, steps: Vec::new(), counts: Vec::new(), since: Instant::now() }))
    }

    /// How often an idle partition looks for a new count, and a new one for its parent's split.
    pub fn poll_interval(setup: &Setup) -> Duration {
        (Self::learning_time(setup) / 10).clamp(SHORTEST_POLL_INTERVAL, LONGEST_POLL_INTERVAL)
    }

    /// How long producers may take to learn a new count, going by the consumer's own setting.
    fn learning_time(setup: &Setup) -> Duration {
        let ms = setup.clients.setting("topic.metadata.refresh.interval.ms").and_then(|ms| ms.parse().ok());
        let refresh = ms.filter(|&ms| ms > 0).map_or(DEFAULT_REFRESH, Duration::from_millis);
        // The last records that were placed by the old count are still on their way.
        refresh + refresh / 10
    }

    /// Records that the source topic has `now` partitions, gives the changelog as many, and returns every
    /// count that it has had. Fails for a count that the consumer cannot follow.
    pub fn follow(&self, setup: &Setup, now: u32, shutdown: &Shutdown) -> Result<Vec<u32>, ConsumerError> {
        let mut history = self.0.lock();
        if history.counts.last().is_none_or(|&newest| newest < now) {
            let counts = history.load(setup, now)?;
            if now > setup.facts.changelog_partitions {
                let admin = setup.clients.admin(shutdown)?;
                setup.topics.partitioned().try_for_each(|topic| admin.grow(topic, now))?;
            }
            (history.counts, history.since) = (counts, Instant::now());
        }
        Ok(history.counts.clone())
    }

    /// The split that awaits a partition whose checkpoint has the count `recorded`, which is not `now`.
    pub fn next_split(
        &self,
        setup: &Setup,
        recorded: u32,
        now: u32,
        shutdown: &Shutdown,
    ) -> Result<Split, ConsumerError> {
        check_growth(setup, recorded, now)?;
        let next = self.follow(setup, now, shutdown)?.into_iter().find(|&count| count > recorded);
        let not_before = self.0.lock().since + Self::learning_time(setup);
        Ok(Split { partitions: next.expect("the newest count is above it"), not_before })
    }
}

impl History {
    fn load(&mut self, setup: &Setup, now: u32) -> Result<Vec<u32>, ConsumerError> {
        // This comes before the notices are read. If it finds a count that followed a split, they have that step.
        let recorded = restore::any_recorded_count(setup)?.unwrap_or(now);
        loop {
            self.notices.read(setup, |step| {
                self.steps.push(((step >> 32) as u32, step as u32));
                ControlFlow::Continue(())
            })?;
            let counts = counts_from(recorded, &self.steps);
            let newest = *counts.last().expect("there is a first count");
            if counts.contains(&now) {
                return Ok(counts);
            }
            check_growth(setup, newest, now)?;
            self.notices.post(setup, 0, u64::from(newest) << 32 | u64::from(now))?;
        }
    }
}

impl Origin {
    /// `None` if no count includes the partition.
    pub fn of(partition: i32, counts: &[u32]) -> Option<Self> {
        let level = counts.iter().position(|&count| partition.cast_unsigned() < count)?;
        let parent = counts[..level].last().map(|before| partition % before.cast_signed());
        Some(Self { partitions: counts[level], parent })
    }
}

/// Follows the steps from the earliest count. `recorded` is any count that a checkpoint has.
fn counts_from(recorded: u32, steps: &[(u32, u32)]) -> Vec<u32> {
    let first = steps.iter().map(|&(from, _)| from).fold(recorded, u32::min);
    let next = |&count: &u32| steps.iter().find(|&&(from, to)| from == count && to > from).map(|&(_, to)| to);
    std::iter::successors(Some(first), next).collect()
}

fn check_growth(setup: &Setup, recorded: u32, now: u32) -> Result<(), BrokerError> {
    let advice = if setup.options.partitioner == Some(Partitioner::Custom) && !setup.options.reroutes {
        "with `Partitioner::Custom` the count cannot change, so move to a new topic".to_owned()
    } else if now.is_multiple_of(recorded) {
        return Ok(());
    } else {
        format!("grow it to {}, a multiple of {recorded}", now.next_multiple_of(recorded))
    };
    Err(setup.topics.count_changed(recorded, now, &advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_notice_for_a_count_decides_the_next() {
        assert_eq!(counts_from(3, &[]), [3]);
        assert_eq!(counts_from(4, &[(2, 4), (2, 8), (4, 8)]), [2, 4, 8]);
    }

    #[test]
    fn a_partitions_parent_is_in_the_count_before_its_own() {
        let origins =
            [1, 3, 10, 12].map(|partition| Origin::of(partition, &[2, 4, 12]).map(|it| (it.partitions, it.parent)));
        assert_eq!(origins, [Some((2, None)), Some((4, Some(1))), Some((12, Some(2))), None]);
    }
}
