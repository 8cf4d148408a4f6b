//! Publishing with confirms.

use std::time::Duration;

use futures_util::future::try_join_all;
use lapin::options::BasicPublishOptions;
use lapin::protocol::basic::gen_properties;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation, Connection};

use super::Cause;
use super::alarm::AlarmWatch;
use crate::adapters::BrokerError;

/// What a content header frame holds besides the properties: 8 bytes of framing, and 12 of its own.
const HEADER_FRAME_OVERHEAD: usize = 20;

pub(super) struct Outgoing<'a> {
    pub routing_key: &'a str,
    pub payload: &'a [u8],
    pub properties: BasicProperties,
}

/// A channel that only publishes. RabbitMQ refuses a publish by closing its channel, which must not
/// take the deliveries with it.
#[derive(Debug)]
pub(super) struct Publisher {
    channel: Channel,
    alarm: AlarmWatch,
    /// Zero if there is no limit.
    frame_max: usize,
}

impl Publisher {
    pub async fn open(connection: &Connection) -> lapin::Result<Self> {
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let frame_max = connection.configuration().frame_max() as usize;
        Ok(Self { channel, alarm: AlarmWatch::new(connection), frame_max })
    }

    /// Whether the properties fit in one frame, as they must. The payload has a limit of its own.
    pub fn fits(&self, properties: &BasicProperties) -> bool {
        let encoded = gen_properties(properties)(Vec::new().into());
        self.frame_max == 0 || encoded.is_ok_and(|it| it.write.len() + HEADER_FRAME_OVERHEAD <= self.frame_max)
    }

    /// Publishes the messages in order, and waits until queues have them all. During an alarm the
    /// error is [`BrokerError::paused`], and some of the messages may still arrive when the alarm ends.
    pub async fn publish(
        &mut self,
        action: &str,
        exchange: &ShortString,
        messages: Vec<Outgoing<'_>>,
    ) -> Result<(), BrokerError> {
        let confirmed = publish_confirmed(&self.channel, exchange, messages);
        match self.alarm.unless_blocked(Duration::ZERO, confirmed).await {
            Some(confirmed) => confirmed.map_err(|cause| BrokerError::new(action, cause)),
            None => Err(BrokerError::paused(action, "RabbitMQ has a memory or disk alarm")),
        }
    }
}

async fn publish_confirmed(
    channel: &Channel,
    exchange: &ShortString,
    messages: Vec<Outgoing<'_>>,
) -> Result<(), Cause> {
    // Without `mandatory`, RabbitMQ confirms a message that no queue took.
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let mut confirms = Vec::with_capacity(messages.len());
    for Outgoing { routing_key, payload, properties } in messages {
        let routing_key = ShortString::try_new(routing_key)?;
        confirms.push(channel.basic_publish(exchange.clone(), routing_key, options, payload, properties).await?);
    }
    for confirmation in try_join_all(confirms).await? {
        match confirmation {
            Confirmation::Ack(None) => {}
            Confirmation::Ack(Some(returned)) => {
                return Err(format!("no queue takes routing key {:?}", returned.delivery.routing_key.as_str()).into());
            }
            _ => return Err("the broker refused it; the queue may be full".into()),
        }
    }
    Ok(())
}
