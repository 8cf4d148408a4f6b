//! Amazon SQS, through [`aws_sdk_sqs`].

mod broker;
mod message;
mod outgoing;
mod polls;
mod sns;

use aws_sdk_sqs::Client;

pub use self::broker::Sqs;
use self::broker::queue_url;
pub use self::message::SqsMessage;
use super::BrokerError;

/// The most messages that one request takes or returns.
const BATCH_MESSAGES: usize = 10;

/// The options of an [`Sqs`] queue.
#[derive(Clone, Debug)]
#[must_use]
pub struct SqsBuilder {
    queue: String,
    dead_letter_queue: Option<String>,
    opens_envelopes: bool,
}

impl Sqs {
    /// The options for consuming `queue`: the name or URL of a standard or FIFO queue.
    pub fn queue(queue: impl Into<String>) -> SqsBuilder {
        SqsBuilder { queue: queue.into(), dead_letter_queue: None, opens_envelopes: true }
    }
}

impl SqsBuilder {
    /// The name or URL of the queue for messages that can never be handled.
    pub fn dead_letter_queue(mut self, queue: impl Into<String>) -> Self {
        self.dead_letter_queue = Some(queue.into());
        self
    }

    /// Gives the handler an SNS envelope as it is. By default the handler gets the message and the
    /// attributes that are inside it, as with SNS's raw message delivery.
    pub fn keep_sns_envelope(mut self) -> Self {
        self.opens_envelopes = false;
        self
    }

    /// Looks up the queues that were given by name.
    ///
    /// # Errors
    ///
    /// If a lookup fails, or the queue is its own dead-letter queue.
    pub async fn open(self, client: &Client) -> Result<Sqs, BrokerError> {
        let url = queue_url(client, &self.queue).await?;
        let dead_letter_url = match &self.dead_letter_queue {
            Some(queue) => Some(queue_url(client, queue).await?),
            None => None,
        };
        if dead_letter_url.as_ref() == Some(&url) {
            let action = format!("consume queue {:?}", self.queue);
            return Err(BrokerError::new(action, "it is its own dead-letter queue"));
        }
        Ok(Sqs::new(client.clone(), url, dead_letter_url, self.opens_envelopes).await)
    }
}
