//! What a store remembers of its wall clock's steps, so that it can recognise a step that undoes another.

use super::Retention;

/// Past this many, the two smallest setbacks are added together.
const MAX_SETBACKS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClockSteps {
    /// The steps back that no step forward has undone, largest first.
    pub setbacks_ms: Vec<u64>,
    /// The largest step forward, downtime included.
    pub largest_jump_ms: u64,
}

/// What a move of the wall clock forward amounts to.
pub(crate) struct Jump {
    /// The part that undoes setbacks.
    pub undone_ms: u64,
    /// The rest.
    pub unexplained_ms: u64,
    /// How far it fell short of a setback that it undid. An earlier, smaller move may have undone the rest.
    pub shortfall_ms: u64,
}

impl ClockSteps {
    pub fn note_setback(&mut self, setback_ms: u64) {
        self.setbacks_ms.push(setback_ms);
        self.sort();
        if self.setbacks_ms.len() > MAX_SETBACKS {
            let smallest = self.setbacks_ms.pop().unwrap_or_default();
            self.setbacks_ms[MAX_SETBACKS - 1] = self.setbacks_ms[MAX_SETBACKS - 1].saturating_add(smallest);
            self.sort();
        }
    }

    /// Notes that the wall clock has moved forward.
    ///
    /// A clock that is behind may stay so, and a store's downtime must then still count. So a move undoes a
    /// setback only if it is closer to that than to no move at all.
    pub fn note_jump(&mut self, whole_jump_ms: u64) -> Jump {
        let (mut jump_ms, mut shortfall_ms, mut ahead_again_ms) = (whole_jump_ms, 0, 0);
        for setback_ms in &mut self.setbacks_ms {
            if jump_ms > 0 && jump_ms >= *setback_ms / 2 {
                let undone_ms = jump_ms.min(*setback_ms);
                (jump_ms, *setback_ms) = (jump_ms - undone_ms, *setback_ms - undone_ms);
                shortfall_ms = *setback_ms;
                // Each setback may have been the correction of an earlier jump. Undoing it then puts the clock ahead
                // again, by no more than that jump.
                ahead_again_ms += undone_ms.min(self.largest_jump_ms);
            }
        }
        self.setbacks_ms.retain(|&setback_ms| setback_ms > 0);
        self.sort();
        self.largest_jump_ms = self.largest_jump_ms.max(jump_ms + ahead_again_ms);
        Jump { undone_ms: whole_jump_ms - jump_ms, unexplained_ms: jump_ms, shortfall_ms }
    }

    /// Whether a setback looks like the correction of a clock that had jumped so far ahead that its keys would
    /// be dropped while their times are still fresh.
    pub fn is_correction(&self, setback_ms: u64, retention: Retention) -> bool {
        let leeway_ms = retention.bucket_ms();
        setback_ms > retention.as_ms() - leeway_ms && self.largest_jump_ms.saturating_add(leeway_ms) >= setback_ms
    }

    fn sort(&mut self) {
        self.setbacks_ms.sort_unstable_by(|a, b| b.cmp(a));
    }
}

#[cfg(test)]
mod tests {
    use super::ClockSteps;

    #[test]
    fn a_jump_undoes_the_setbacks_that_it_resembles_and_no_others() {
        let mut steps = ClockSteps::default();
        [1000, 2, 90].into_iter().for_each(|setback| steps.note_setback(setback));
        let jumps = [92, 30, 600, 405].map(|jump| steps.note_jump(jump)).map(|it| (it.unexplained_ms, it.shortfall_ms));
        assert_eq!(jumps, [(0, 0), (30, 0), (0, 400), (5, 0)]);
        assert_eq!(steps, ClockSteps { setbacks_ms: Vec::new(), largest_jump_ms: 35 });
    }

    #[test]
    fn a_jump_that_undoes_several_corrections_counts_in_full() {
        let mut steps = ClockSteps::default();
        for error_ms in [120, 20] {
            steps.note_jump(error_ms);
            steps.note_setback(error_ms);
        }
        steps.note_jump(300);
        assert_eq!(steps.largest_jump_ms, 300);
    }

    #[test]
    fn many_setbacks_are_all_undone_by_their_sum() {
        let mut steps = ClockSteps::default();
        (1..=100).for_each(|setback| steps.note_setback(setback));
        assert!(steps.setbacks_ms.len() <= super::MAX_SETBACKS);
        assert_eq!(steps.note_jump(5050 + 7).unexplained_ms, 7);
    }
}
