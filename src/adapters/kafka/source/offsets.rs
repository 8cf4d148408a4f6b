//! Which of a partition's messages are unfinished.

use std::collections::VecDeque;

use crate::adapters::kafka::changelog::Gaps;

pub(crate) struct Offsets {
    /// Those that have been fetched, in rising order.
    fetched: VecDeque<i64>,
    /// Those that an earlier owner left below `finished_below`, and that have not been fetched yet.
    inherited: VecDeque<i64>,
    /// The offset after all that has been fetched, transaction markers included.
    fetched_below: i64,
    /// The offset after the highest finished message.
    finished_below: i64,
}

impl Offsets {
    pub fn new(start: i64, Gaps { finished_below, unfinished }: Gaps) -> Self {
        Self { fetched: VecDeque::new(), inherited: unfinished.into(), fetched_below: start, finished_below }
    }

    /// Notes a message that has been fetched. False if an earlier owner has finished it.
    pub fn add(&mut self, offset: i64) -> bool {
        self.pass(offset);
        self.fetched_below = self.fetched_below.max(offset + 1);
        let is_unfinished =
            self.inherited.pop_front_if(|first| *first == offset).is_some() || offset >= self.finished_below;
        self.fetched.extend(is_unfinished.then_some(offset));
        is_unfinished
    }

    /// Notes that there are no more messages below `position`. Compaction may have removed inherited ones.
    pub fn pass(&mut self, position: i64) {
        self.fetched_below = self.fetched_below.max(position);
        while self.inherited.pop_front_if(|first| *first < position).is_some() {}
    }

    pub fn finish(&mut self, mut offsets: Vec<i64>) {
        offsets.sort_unstable();
        self.finished_below = offsets.last().map_or(self.finished_below, |last| self.finished_below.max(last + 1));
        let mut offsets = offsets.into_iter().peekable();
        self.fetched.retain(|offset| offsets.next_if_eq(offset).is_none());
    }

    /// The lowest offset that a message which has not been fetched may have, if it is unfinished.
    pub fn next_to_fetch(&self) -> i64 {
        self.inherited.front().copied().unwrap_or(self.fetched_below.max(self.finished_below))
    }

    /// The offset to commit.
    ///
    /// It is past any transaction markers that follow the finished messages. Otherwise a marker that Kafka deleted by age
    /// would look like a message that was never handled.
    pub fn first_unfinished(&self) -> i64 {
        self.fetched.front().copied().unwrap_or_else(|| self.next_to_fetch())
    }

    pub fn gaps(&self) -> Gaps {
        let unfinished = self.fetched.iter().chain(&self.inherited).copied();
        let finished_below = self.finished_below;
        Gaps { finished_below, unfinished: unfinished.take_while(|&offset| offset < finished_below).collect() }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_owner_is_given_just_the_messages_that_no_earlier_one_finished() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut log: BTreeSet<i64> = (0..300).filter(|_| rng.u8(..4) > 0).collect();
            let (mut finished, mut start, mut gaps) = (BTreeSet::new(), 0, Gaps::default());
            while start < 300 {
                let (mut offsets, end) = (Offsets::new(start, gaps), rng.i64(start..400).min(300));
                let given: Vec<_> = log.range(start..end).copied().filter(|&offset| offsets.add(offset)).collect();
                offsets.pass(end);
                assert!(given.iter().eq(log.range(..end).filter(|offset| !finished.contains(*offset))), "seed {seed}");

                let mut done: Vec<_> = given.into_iter().filter(|_| rng.bool()).collect();
                rng.shuffle(&mut done);
                finished.extend(&done);
                offsets.finish(done);
                (start, gaps) = (offsets.first_unfinished(), offsets.gaps());
                // Compaction.
                log.retain(|_| rng.u8(..50) > 0);
            }
            assert!(log.is_subset(&finished), "seed {seed}");
        }
    }
}
