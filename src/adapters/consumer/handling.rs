//! The handling of one message, which is the same on every broker: make its claim request, find its
//! group, and call the handler.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use uuid::Uuid;

use super::key_from::Found;
use super::monitor::Stopwatch;
use super::shutdown::{Shutdown, timeout};
use super::{Backoff, Compare, KeyFrom, Message, Reason};
use crate::receiver::claims::dispatch::{Group, MAX_CONCURRENCY};
use crate::{Failure, Request};

const MAX_BATCH_SIZE: usize = 1 << 16;

/// Leaves time to commit and disconnect within the 30 seconds that Kubernetes and ECS allow by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(20);

const MAX_LABEL_BYTES: usize = 200;

/// The options that every consumer has.
#[derive(Clone)]
pub(crate) struct Handling {
    pub key_from: KeyFrom,
    pub compare: Compare,
    pub backoff: Backoff,
    pub grace: Duration,
    pub handler_timeout: Option<Duration>,
    batch_size: usize,
    concurrency: usize,
    group_by: Option<KeyFrom>,
}

impl Handling {
    pub fn new(key_from: KeyFrom, batch_size: usize) -> Self {
        let (compare, backoff) = (Compare::default(), Backoff::default());
        let (grace, handler_timeout) = (DEFAULT_GRACE, None);
        Self { key_from, compare, backoff, grace, handler_timeout, batch_size, concurrency: 1, group_by: None }
    }

    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    pub fn set_batch_size(&mut self, messages: usize) {
        self.batch_size = messages.clamp(1, MAX_BATCH_SIZE);
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency
    }

    pub fn set_concurrency(&mut self, handlers: usize) {
        self.concurrency = handlers.clamp(1, MAX_CONCURRENCY);
    }

    /// Any value names a group, even one that would be no good as a key.
    pub fn set_group_by(&mut self, group: KeyFrom) {
        self.group_by = Some(group.allow_placeholders());
    }

    /// Whether messages are taken on while earlier ones are unfinished.
    pub fn overlaps_batches(&self) -> bool {
        self.concurrency > 1 || self.group_by.is_some()
    }

    /// The group that the user derives from the message.
    pub fn group(&self, message: &dyn Message) -> Option<Group> {
        Some(Group::of(self.group_by.as_ref()?.find(message).ok()?.key))
    }

    /// A message of no group shares one with its repeats, so that they can wait for its outcome.
    pub fn lone_group(&self, request: &Result<Request, Reason>) -> Option<Group> {
        request.as_ref().ok().filter(|_| self.concurrency > 1).map(|request| Group::of((request.key(), "repeats")))
    }

    /// The request that claims `message`: its key, its fingerprint, and its id as a label.
    pub fn request(&self, message: &dyn Message) -> Result<Request, Reason> {
        let Found { key, text } = self.key_from.find(message)?;
        let request = Request::new(key).fingerprint(self.compare.fingerprint(message.payload()));
        // An id that is a UUID is the key itself, so it needs no label.
        Ok(match text.filter(|text| Uuid::try_parse_ascii(text) != Ok(key.to_uuid())) {
            Some(text) => request.label(String::from_utf8_lossy(&text[..text.len().min(MAX_LABEL_BYTES)])),
            None => request,
        })
    }

    /// Runs one call of a handler. A panic or a timeout is a failed attempt. Cancellation at the end
    /// of the grace period is not the message's fault, so it counts no attempt. All three leave doubt.
    pub async fn call<R>(
        &self,
        shutdown: &Shutdown,
        timer: &Stopwatch,
        handler: impl Future<Output = Result<R, Failure>>,
    ) -> Result<R, Failure> {
        let _running = timer.start();
        // Pinned once here, or each wrapper below would hold another copy of a future that may be large.
        let handler = pin!(handler);
        let limited = async {
            let Some(limit) = self.handler_timeout else { return handler.await };
            let timed_out = || Err(format!("the handler timed out after {}", humantime::format_duration(limit)).into());
            timeout(limit, handler).await.unwrap_or_else(timed_out)
        };
        match AssertUnwindSafe(shutdown.within_grace(limited)).catch_unwind().await {
            Ok(Some(result)) => result,
            Ok(None) => Err(Failure::passing("the handler was cancelled at the end of the grace period")),
            Err(panic) => Err(format!("the handler panicked: {}", panic_message(&*panic)).into()),
        }
    }
}

fn panic_message(panic: &dyn Any) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
