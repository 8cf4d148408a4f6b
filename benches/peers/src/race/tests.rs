//! The harness must know the right answers, and notice wrong ones.

use std::collections::HashSet;

use super::drive::Run;
use crate::workload::Shape::{self, *};
use crate::workload::{Messages, Stream};

fn messages(shape: Shape) -> Messages {
    Stream::new(shape, 1, 20_000).take(20_000)
}

#[test]
fn streams_know_their_repeats() {
    for shape in [V7, V7Ordered, V7Lagging, V7WrongClocks, V7Counter, V7Scoped, V4, Text, TextCounter] {
        let (messages, mut seen) = (messages(shape), HashSet::new());
        let keys = messages.keys(0..messages.len());
        let is_new: Vec<_> = keys.into_iter().map(|key| seen.insert(key)).collect();
        assert!(is_new == messages.is_new, "{shape:?}");
        assert!((150..250).contains(&(messages.len() - seen.len())), "{shape:?}");
    }
}

#[test]
fn ordered_ids_ascend() {
    let messages = messages(V7Ordered);
    let new = (0..messages.len()).filter(|&index| messages.is_new[index]);
    assert!(new.map(|index| messages.id(index)).is_sorted());
}

#[test]
fn a_later_copy_may_win_only_a_race_and_only_alone() {
    let messages = messages(V7);
    let repeat = messages.is_new.iter().position(|is_new| !is_new).unwrap();
    let first = messages.serials[repeat] as usize;
    let passes = |first_is_new, repeat_is_new| {
        [false, true].map(|is_racing| {
            let mut is_new = messages.is_new.clone();
            (is_new[first], is_new[repeat]) = (first_is_new, repeat_is_new);
            Run { is_new, is_racing, batch_times: Vec::new() }.check(&messages).is_ok()
        })
    };
    assert_eq!(passes(true, false), [true, true]);
    assert_eq!(passes(false, true), [false, true]);
    assert_eq!(passes(true, true), [false, false]);
    assert_eq!(passes(false, false), [false, false]);
}
