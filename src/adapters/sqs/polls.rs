//! Asking SQS for messages. A request brings ten at most, so a consumer with many handlers keeps several open.

use std::fmt;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{Message, MessageSystemAttributeName};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::BATCH_MESSAGES;
use crate::adapters::BrokerError;

const LONG_POLL_SECONDS: i32 = 20;
const MAX_OPEN_POLLS: usize = 16;

type Answer = Result<Vec<Message>, BrokerError>;

/// One long poll. Sizes are not known beforehand, but ten of SQS's largest messages make a small batch.
pub(super) fn poll(client: &Client, url: &str, messages: usize) -> BoxFuture<'static, Answer> {
    let request = client
        .receive_message()
        .queue_url(url)
        .max_number_of_messages(messages.min(BATCH_MESSAGES) as i32)
        .wait_time_seconds(LONG_POLL_SECONDS)
        .message_attribute_names("All")
        .message_system_attribute_names(MessageSystemAttributeName::All);
    let messages = async { Ok(request.send().await?.messages.unwrap_or_default()) };
    messages
        .map(|answer| answer.map_err(|cause: aws_sdk_sqs::error::SdkError<_>| BrokerError::new("receive", cause)))
        .boxed()
}

/// Polls that stay open from one call to the next. The messages of a dropped one would stay hidden for the queue's
/// visibility timeout.
#[derive(Default)]
pub(super) struct OpenPolls {
    /// The mutex is never locked. It only makes the futures `Sync`.
    polls: parking_lot::Mutex<FuturesUnordered<BoxFuture<'static, Answer>>>,
    /// Whether the last answer was full. One poll is enough for a queue that is nearly empty.
    has_backlog: bool,
}

impl OpenPolls {
    /// Opens polls for about `wanted` messages, and waits for one to be answered. It is safe to cancel.
    pub async fn next(&mut self, client: &Client, url: &str, wanted: usize) -> Answer {
        let polls = self.polls.get_mut();
        let count = if self.has_backlog { (wanted / BATCH_MESSAGES).clamp(1, MAX_OPEN_POLLS) } else { 1 };
        polls.extend((polls.len()..count).map(|_| poll(client, url, wanted)));
        let messages = polls.next().await.expect("a poll is open")?;
        self.has_backlog = messages.len() == BATCH_MESSAGES;
        Ok(messages)
    }

    /// The messages of the polls that have been answered.
    pub fn take_answered(&mut self) -> Vec<Message> {
        let polls = self.polls.get_mut();
        std::iter::from_fn(|| polls.next().now_or_never()?).flatten().flatten().collect()
    }
}

/// A clone has none open.
impl Clone for OpenPolls {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl fmt::Debug for OpenPolls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenPolls").finish_non_exhaustive()
    }
}
