//! The messages of a race, generated before any clock starts.

use std::sync::Arc;
use std::time::Duration;

use super::Race;
use crate::engines::Setup;
use crate::options::Options;
use crate::workload::{Messages, Stream};

/// How a race's stream differs from the reference.
#[derive(Clone, Copy)]
pub enum Feed {
    Reference,
    HalfRepeats,
    /// Only repeats, drawn evenly from a full store.
    OldRepeats,
    /// Everything in a full store again, in its first order.
    Backlog,
    /// Ten seconds of key time against four of retention, on a manual clock.
    Expiring,
    /// Ten ids a second against a week of retention, on a manual clock.
    Trickle,
}

pub struct Course {
    pub setup: Setup,
    /// What the store holds beforehand. The timed messages then add nothing to it.
    pub preload: Option<Arc<Messages>>,
    pub messages: Arc<Messages>,
    /// Tells the time of each message.
    pub stream: Stream,
}

impl Course {
    pub fn new(race: &Race, options: &Options) -> Self {
        let count = options.count / race.divisor;
        let mut stream = Stream::new(race.shape, options.seed, count);
        let pace = match race.feed {
            // A slower pace would make one batch a large part of retention.
            Feed::Expiring => Some((count.max(1_000_000) as u64 / 10, Duration::from_secs(4))),
            Feed::Trickle => Some((10, Duration::from_secs(7 * 86_400))),
            _ => None,
        };
        if let Some((ids_per_second, retention)) = pace {
            stream = stream.paced(ids_per_second, retention);
        }
        let expiry = pace.map(|(_, retention)| (retention, stream.now()));
        let (preload, messages) = match race.feed {
            Feed::Reference | Feed::Expiring | Feed::Trickle => (None, stream.take(count)),
            Feed::HalfRepeats => (None, stream.clone().repeating(50, 50).take(count)),
            Feed::OldRepeats => (Some(stream.take(count)), stream.clone().repeating(100, 0).take(count)),
            Feed::Backlog => {
                let mut replay = stream.clone().take(count);
                replay.is_new.fill(false);
                (Some(stream.take(count)), replay)
            }
        };
        let setup = Setup { shape: race.shape, durability: race.durability, expiry };
        Self { setup, preload: preload.map(Arc::new), messages: Arc::new(messages), stream }
    }
}
