//! A message in a dispatcher's care.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use crate::engine::Lsn;
use crate::key::Key;
use crate::receiver::claims::attempt::Attempt;
use crate::receiver::claims::bulk::Progress;
use crate::receiver::claims::outcome::{Action, Outcome};
use crate::receiver::claims::request::Request;

/// Messages of one group are handled one at a time, in order. It is a hash of the group's name: two names that
/// collide only lose some concurrency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Group(u64);

impl Group {
    pub fn of(name: impl Hash) -> Self {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(SEED.hash_one(name))
    }
}

/// A job moves through several collections, and is too large to copy each time.
pub(crate) type BoxedJob<M> = Box<Job<M>>;

pub(crate) struct Job<M> {
    pub message: M,
    /// `None` for a message that needs no handler, and only waits for its place in the order.
    pub(super) request: Option<Request>,
    pub(super) group: Option<Group>,
    pub(super) bytes: usize,
    /// Its place in the order of arrival.
    pub(super) arrival: u64,
    /// `None` until it has been claimed, and while its handler runs.
    pub(super) progress: Option<Progress>,
    /// Must be durable before its handler starts.
    pub(super) claimed_at: Lsn,
    /// Whether it is being tried again, so that its group is waiting for it already.
    pub(super) is_retry: bool,
}

impl<M> Job<M> {
    /// `bytes` is about how much memory the message takes.
    pub fn new(message: M, request: Option<Request>, group: Option<Group>, bytes: usize) -> Box<Self> {
        let claimed_at = Lsn::default();
        Box::new(Self { message, request, group, bytes, arrival: 0, progress: None, claimed_at, is_retry: false })
    }

    /// The key and outcome of a finished job, unless it had no request.
    pub fn outcome(&self) -> Option<(Key, &Outcome)> {
        match (&self.request, &self.progress) {
            (Some(request), Some(Progress::Done(outcome))) => Some((request.key, outcome)),
            _ => None,
        }
    }

    pub fn needs_retry(&self) -> bool {
        self.outcome().is_some_and(|(_, outcome)| outcome.action() == Action::Retry)
    }

    pub fn group(&self) -> Option<Group> {
        self.group
    }

    pub(super) fn attempt(&self) -> Option<&Attempt> {
        self.progress.as_ref()?.waiting()
    }
}
