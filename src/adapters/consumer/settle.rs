//! Telling the broker what became of each message.

use std::mem;
use std::time::Duration;

use super::{Broker, BrokerError, Consumer, ConsumerError, Reason};
use crate::Request;

/// A message that the broker has not been told about.
pub(super) struct Entry<M> {
    pub message: M,
    pub fate: Fate,
}

pub(super) enum Fate {
    /// Still to be claimed.
    Open(Request),
    Acknowledge,
    Retry(Duration),
    DeadLetter(Reason),
}

impl Consumer {
    /// Leaves in `entries` those that are open, and dead letters that found no place.
    pub(super) async fn settle<B: Broker>(
        &self,
        broker: &mut B,
        entries: &mut Vec<Entry<B::Message>>,
    ) -> Result<(), ConsumerError> {
        let (mut done, mut retries, mut dead) = (Vec::with_capacity(entries.len()), Vec::new(), Vec::new());
        for Entry { message, fate } in mem::take(entries) {
            match fate {
                Fate::Open(_) => entries.push(Entry { message, fate }),
                Fate::Acknowledge => done.push(message),
                Fate::Retry(delay) => retries.push((message, delay)),
                Fate::DeadLetter(reason) => dead.push((message, reason)),
            }
        }
        let buried = self.dead_letter(broker, &dead).await;
        for (message, reason) in dead {
            match buried {
                Ok(()) => done.push(message),
                Err(_) => entries.push(Entry { message, fate: Fate::DeadLetter(reason) }),
            }
        }
        broker.acknowledge(done).await?;
        broker.retry(retries).await?;
        buried
    }

    async fn dead_letter<B: Broker>(&self, broker: &mut B, dead: &[(B::Message, Reason)]) -> Result<(), ConsumerError> {
        if let Some(keep) = &self.on_dead_letter {
            let kept = dead.iter().try_for_each(|(message, reason)| keep(message, reason));
            return Ok(kept.map_err(|cause| BrokerError::new("keep a dead letter", cause))?);
        }
        match dead {
            [(_, reason), ..] if !broker.dead_letter(dead).await? => Err(ConsumerError::NoDeadLetter(reason.clone())),
            _ => Ok(()),
        }
    }
}
