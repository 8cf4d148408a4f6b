//! The loop's requests in SQS's terms.

use std::collections::HashMap;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::operation::send_message_batch::SendMessageBatchError;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry,
    MessageSystemAttributeName, QueueAttributeName,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::BATCH_MESSAGES;
use super::message::SqsMessage;
use super::outgoing::{Outgoing, is_fifo};
use super::polls::{self, OpenPolls};
use crate::OutboxMessage;
use crate::adapters::consumer::cancel_on;
use crate::adapters::consumer::dead_letter::Detail;
use crate::adapters::deadlines::Deadlines;
use crate::adapters::{Broker, BrokerError, Message, Reason, Room};

/// Ten messages of this size fit in one request, with room for the attributes that the adapter adds.
const SMALL_MESSAGE_BYTES: usize = 25_000;

const MAX_OPEN_REQUESTS: usize = 16;

/// That of a new queue. It is assumed if the client may not read the queue's attributes.
const DEFAULT_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(30);

/// SQS hides a message for at most 12 hours from when it was received.
const LONGEST_DELAY: Duration = Duration::from_secs(11 * 3600);

type RequestResult = Result<(), Box<dyn Error + Send + Sync>>;

/// An SQS queue for a [`Consumer`](crate::adapters::Consumer) to run on.
///
/// ```no_run
/// # async fn open(client: aws_sdk_sqs::Client) -> Result<(), Box<dyn std::error::Error>> {
/// use firstseen::adapters::sqs::Sqs;
///
/// let broker = Sqs::queue("orders").dead_letter_queue("orders-dead").open(&client).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Sqs {
    client: Client,
    url: Arc<str>,
    dead_letter_url: Option<String>,
    opens_envelopes: bool,
    topic_urls: HashMap<String, String>,
    polls: OpenPolls,
    /// By receipt handle.
    deadlines: Deadlines,
}

/// An entry of a batch that failed, in a request that succeeded.
#[derive(Debug)]
struct EntryRefused(BatchResultErrorEntry);

impl fmt::Display for EntryRefused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.code(), self.0.message().unwrap_or("refused"))
    }
}

impl Error for EntryRefused {}

impl Sqs {
    pub(super) async fn new(
        client: Client,
        url: String,
        dead_letter_url: Option<String>,
        opens_envelopes: bool,
    ) -> Self {
        Self {
            deadlines: Deadlines::new(visibility_timeout(&client, &url).await.unwrap_or(DEFAULT_VISIBILITY_TIMEOUT)),
            client,
            url: url.into(),
            dead_letter_url,
            opens_envelopes,
            topic_urls: HashMap::new(),
            polls: OpenPolls::default(),
        }
    }

    fn wrap(&mut self, messages: Vec<aws_sdk_sqs::types::Message>) -> Vec<SqsMessage> {
        self.deadlines.add(messages.iter().filter_map(|message| message.receipt_handle()));
        messages.into_iter().map(|inner| SqsMessage::new(inner, self.url.clone(), self.opens_envelopes)).collect()
    }

    async fn delete(&self, messages: &[SqsMessage]) -> RequestResult {
        let mut request = self.client.delete_message_batch().queue_url(&*self.url);
        for (at, message) in messages.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder()
                .id(at.to_string())
                .set_receipt_handle(message.inner().receipt_handle.clone());
            request = request.entries(entry.build()?);
        }
        // An entry fails if its receipt has gone stale. That message comes again, as a repeat.
        request.send().await?;
        Ok(())
    }

    /// Takes each message's receipt handle, and how long to hide it for.
    async fn hide(&self, messages: &[(String, Duration)]) -> RequestResult {
        let mut request = self.client.change_message_visibility_batch().queue_url(&*self.url);
        for (at, (receipt, delay)) in messages.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(at.to_string())
                .receipt_handle(receipt)
                .visibility_timeout(LONGEST_DELAY.min(*delay).as_secs_f64().ceil() as i32);
            request = request.entries(entry.build()?);
        }
        // A message whose entry fails comes again after the queue's own visibility timeout.
        request.send().await?;
        Ok(())
    }

    async fn send(&self, url: &str, messages: Vec<Outgoing>) -> RequestResult {
        let mut request = self.client.send_message_batch().queue_url(url);
        for (at, message) in messages.into_iter().enumerate() {
            request = request.entries(message.into_entry(url).id(at.to_string()).build()?);
        }
        match request.send().await?.failed().first() {
            None => Ok(()),
            Some(entry) => Err(EntryRefused(entry.clone()).into()),
        }
    }

    /// Sends a copy of `message`, with as much of the reason as the size limit leaves room for.
    async fn send_dead_letter(&self, url: &str, message: &SqsMessage, reason: &Reason) -> RequestResult {
        let mut sent = Ok(());
        for detail in Detail::DESCENDING {
            sent = self.send(url, vec![Outgoing::dead_letter(message, reason, detail)?]).await;
            if !sent.as_ref().is_err_and(|error| may_be_too_large(&**error)) {
                break;
            }
        }
        sent
    }
}

fn receipt(message: &SqsMessage) -> Option<&str> {
    message.inner().receipt_handle()
}

async fn send_all(action: &str, requests: Vec<impl Future<Output = RequestResult>>) -> Result<(), BrokerError> {
    let sent = stream::iter(requests).buffer_unordered(MAX_OPEN_REQUESTS).try_collect().await;
    sent.map_err(|cause| BrokerError::new(action, cause))
}

async fn visibility_timeout(client: &Client, url: &str) -> Option<Duration> {
    let name = QueueAttributeName::VisibilityTimeout;
    let answer = client.get_queue_attributes().queue_url(url).attribute_names(name.clone()).send().await.ok()?;
    answer.attributes?.get(&name)?.parse().ok().map(Duration::from_secs)
}

/// SQS refuses either the whole request or its one entry.
fn may_be_too_large(error: &(dyn Error + 'static)) -> bool {
    let of_request = error.downcast_ref::<SdkError<SendMessageBatchError>>().and_then(ProvideErrorMetadata::code);
    let code = of_request.or(error.downcast_ref::<EntryRefused>().map(|entry| entry.0.code()));
    // The first code is for SQS's own limit. A queue's `MaximumMessageSize` has no code of its own.
    code.is_some_and(|code| code.ends_with("BatchRequestTooLong") || code == "InvalidParameterValue")
}

impl Broker for Sqs {
    type Message = SqsMessage;

    async fn receive(&mut self, room: Room) -> Result<Vec<SqsMessage>, BrokerError> {
        let messages = polls::poll(&self.client, &self.url, room.messages).await?;
        Ok(self.wrap(messages))
    }

    async fn receive_until(
        &mut self,
        room: Room,
        interrupt: impl Future<Output = ()> + Send,
    ) -> Result<Vec<SqsMessage>, BrokerError> {
        let answer = cancel_on(interrupt, self.polls.next(&self.client, &self.url, room.messages)).await;
        Ok(self.wrap(answer.transpose()?.unwrap_or_default()))
    }

    async fn acknowledge(&mut self, messages: Vec<SqsMessage>) -> Result<(), BrokerError> {
        messages.iter().for_each(|message| self.deadlines.remove(receipt(message)));
        let requests: Vec<_> = messages.chunks(BATCH_MESSAGES).map(|batch| self.delete(batch)).collect();
        send_all("delete messages", requests).await
    }

    async fn retry(&mut self, messages: Vec<(SqsMessage, Duration)>) -> Result<(), BrokerError> {
        let receipts: Vec<_> =
            messages.iter().filter_map(|(it, delay)| Some((receipt(it)?.to_owned(), *delay))).collect();
        receipts.iter().for_each(|(receipt, _)| self.deadlines.remove(Some(receipt)));
        for batch in receipts.chunks(BATCH_MESSAGES) {
            self.hide(batch).await.map_err(|cause| BrokerError::new("hand messages back", cause))?;
        }
        Ok(())
    }

    fn extension_interval(&self) -> Option<Duration> {
        self.deadlines.interval()
    }

    async fn extend_deadlines(&mut self) -> Result<(), BrokerError> {
        let timeout = self.deadlines.timeout();
        let due: Vec<_> = self.deadlines.take_due().into_iter().map(|receipt| (receipt, timeout)).collect();
        let requests: Vec<_> = due.chunks(BATCH_MESSAGES).map(|batch| self.hide(batch)).collect();
        send_all("ask for more time", requests).await
    }

    async fn dead_letter(&mut self, messages: &[(SqsMessage, Reason)]) -> Result<bool, BrokerError> {
        let Some(url) = &self.dead_letter_url else { return Ok(false) };
        for (message, reason) in messages {
            let sent = self.send_dead_letter(url, message, reason);
            sent.await.map_err(|cause| BrokerError::new(format!("send a dead letter to {url:?}"), cause))?;
        }
        Ok(true)
    }

    async fn publish(&mut self, messages: &[OutboxMessage]) -> Result<(), BrokerError> {
        let small = |message: &OutboxMessage| Outgoing::most_bytes(message) <= SMALL_MESSAGE_BYTES;
        // The entries of a batch fail one by one. On a FIFO queue the later ones would overtake a failed one.
        let runs = messages.chunk_by(|a, b| a.topic == b.topic && !is_fifo(&a.topic) && small(a) && small(b));
        let batches: Vec<_> = runs.flat_map(|run| run.chunks(BATCH_MESSAGES)).collect();
        for batch in batches {
            let topic = &batch[0].topic;
            if !self.topic_urls.contains_key(topic) {
                self.topic_urls.insert(topic.to_owned(), queue_url(&self.client, topic).await?);
            }
            let sent = async {
                let outgoing = batch.iter().map(Outgoing::outbox).collect::<Result<_, _>>()?;
                self.send(&self.topic_urls[topic], outgoing).await
            };
            let action = || format!("send an outbox message to {topic:?}");
            sent.await.map_err(|cause| BrokerError::new(action(), cause))?;
        }
        Ok(())
    }

    /// What a poll brings after this stays hidden for the queue's visibility timeout.
    async fn close(mut self) -> Result<(), BrokerError> {
        let answered = self.polls.take_answered();
        let unwanted = self.wrap(answered).into_iter().map(|message| (message, Duration::ZERO)).collect();
        self.retry(unwanted).await
    }

    fn deliveries(message: &SqsMessage) -> u32 {
        let count = message.system_attribute(&MessageSystemAttributeName::ApproximateReceiveCount);
        count.and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    /// A standard queue may have groups too, but promises no order within them.
    fn group(message: &SqsMessage) -> Option<&str> {
        let group = message.system_attribute(&MessageSystemAttributeName::MessageGroupId);
        group.filter(|_| is_fifo(message.topic()))
    }
}

pub(super) async fn queue_url(client: &Client, queue: &str) -> Result<String, BrokerError> {
    // A queue's name cannot hold a slash.
    if queue.contains('/') {
        return Ok(queue.to_owned());
    }
    let action = || format!("find queue {queue:?}");
    let found = client.get_queue_url().queue_name(queue).send().await;
    let url = found.map_err(|cause| BrokerError::new(action(), cause))?.queue_url;
    url.ok_or_else(|| BrokerError::new(action(), "the answer has no URL"))
}
