//! The jobs that wait to start, in the order that their groups allow.

use std::cmp::Ordering;
use std::collections::hash_map::Entry;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use super::job::{BoxedJob, Group, Job};

/// A group is *busy* from when its first job is ready until that one has ended for good.
pub(super) struct Queue<M> {
    /// The jobs that may start now. The oldest goes first, since others may be waiting for it.
    ready: BinaryHeap<Oldest<M>>,
    /// For each busy group, its later jobs.
    behind: HashMap<Group, VecDeque<BoxedJob<M>>>,
}

impl<M> Queue<M> {
    pub fn new() -> Self {
        Self { ready: BinaryHeap::new(), behind: HashMap::new() }
    }

    pub fn push(&mut self, job: BoxedJob<M>) {
        match job.group.filter(|_| !job.is_retry).map(|group| self.behind.entry(group)) {
            Some(Entry::Occupied(busy)) => return busy.into_mut().push_back(job),
            Some(Entry::Vacant(free)) => _ = free.insert(VecDeque::new()),
            None => {}
        }
        self.ready.push(Oldest(job));
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn peek(&self) -> Option<&Job<M>> {
        self.ready.peek().map(|oldest| &*oldest.0)
    }

    pub fn pop(&mut self) -> Option<BoxedJob<M>> {
        self.ready.pop().map(|oldest| oldest.0)
    }

    /// Lets the group's next job start.
    pub fn advance(&mut self, group: Group) {
        if let Entry::Occupied(mut busy) = self.behind.entry(group) {
            match busy.get_mut().pop_front() {
                Some(next) => self.ready.push(Oldest(next)),
                None => _ = busy.remove(),
            }
        }
    }

    /// Removes a busy group's later jobs, and makes it free.
    pub fn take_group(&mut self, group: Group) -> Vec<BoxedJob<M>> {
        self.behind.remove(&group).unwrap_or_default().into()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = BoxedJob<M>> {
        self.ready.drain().map(|oldest| oldest.0).chain(self.behind.drain().flat_map(|(_, jobs)| jobs))
    }

    /// The jobs that wait for an earlier one of their group.
    pub fn behind_mut(&mut self) -> impl Iterator<Item = &mut Job<M>> {
        self.behind.values_mut().flatten().map(|job| &mut **job)
    }
}

struct Oldest<M>(BoxedJob<M>);

impl<M> Ord for Oldest<M> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.arrival.cmp(&self.0.arrival)
    }
}

impl<M> PartialOrd for Oldest<M> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<M> PartialEq for Oldest<M> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<M> Eq for Oldest<M> {}
