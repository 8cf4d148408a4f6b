//! The contenders on a JetStream stream.

use std::sync::Arc;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, Context, stream};
use firstseen::adapters::nats::Nats;
use firstseen::adapters::{Consumer, KEY_HEADER, KeyFrom, Message};
use firstseen::{Outcome, Store};
use futures_util::StreamExt;
use tokio::runtime::Runtime;
use uuid::Uuid;

use crate::workload::{self, Case, Meter};

const ACCOUNT_HEADER: &str = "Account";

pub struct Bench {
    runtime: Runtime,
    jetstream: Context,
    stream: String,
}

impl Bench {
    pub fn load(messages: usize) -> Self {
        let (runtime, name) = (workload::runtime(), Uuid::new_v4().to_string());
        let jetstream = runtime.block_on(async {
            let jetstream = jetstream::new(async_nats::connect(std::env::var("NATS_URL").unwrap()).await.unwrap());
            jetstream.create_stream(stream::Config { name: name.clone(), ..Default::default() }).await.unwrap();
            let publish = async |(account, id, payload): (String, String, String)| {
                let message = PublishMessage::build().payload(payload.into());
                let message = message.header(KEY_HEADER, id).header(ACCOUNT_HEADER, account);
                jetstream.send_publish(name.clone(), message).await.unwrap().await.unwrap();
            };
            futures_util::stream::iter(workload::messages(messages)).for_each_concurrent(1000, publish).await;
            jetstream
        });
        Self { runtime, jetstream, stream: name }
    }

    /// In order within each account. A message counts once its commit is durable.
    pub fn firstseen(&self, case: Case) -> f64 {
        // A temporary folder may be in memory, where a sync costs nothing.
        let (dir, meter) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Arc::new(Meter::new(case)));
        let counter = Arc::clone(&meter);
        let consumer = Consumer::new(&Store::open(&dir).unwrap(), KeyFrom::idempotency_header())
            .concurrency(case.concurrency)
            .group_by(KeyFrom::header(ACCOUNT_HEADER))
            .on_outcome(move |_, outcome| {
                if matches!(outcome, Outcome::Processed(_)) {
                    counter.count();
                }
            });
        self.on_new_consumer(async |source| {
            let broker = Nats::consumer(&self.stream, &source.cached_info().name).open(&self.jetstream).await.unwrap();
            let run = consumer.run(broker, meter.ended(), async |message, _| {
                case.handle(&message.header(ACCOUNT_HEADER).unwrap(), message.payload()).await
            });
            run.await.unwrap();
        });
        meter.rate().unwrap()
    }

    /// It keeps no order.
    pub fn plain(&self, case: Case) -> f64 {
        let meter = &Meter::new(case);
        self.on_new_consumer(async |source| {
            let messages = source.stream().max_messages_per_batch(1000).messages().await.unwrap();
            let run = messages.take_until(meter.ended()).for_each_concurrent(case.concurrency, async |message| {
                let message = message.unwrap();
                let account = message.headers.as_ref().unwrap().get(ACCOUNT_HEADER).unwrap();
                case.handle(account.as_str().as_bytes(), &message.payload).await.unwrap();
                message.ack().await.unwrap();
                meter.count();
            });
            run.await;
        });
        meter.rate().unwrap()
    }

    fn on_new_consumer(&self, run: impl AsyncFnOnce(&PullConsumer)) {
        let name = Uuid::new_v4().to_string();
        let config = pull::Config { durable_name: Some(name.clone()), max_ack_pending: 20_000, ..Default::default() };
        self.runtime.block_on(async {
            run(&self.jetstream.create_consumer_on_stream(config, &self.stream).await.unwrap()).await;
            self.jetstream.delete_consumer_from_stream(&name, &self.stream).await.unwrap();
        });
    }
}
