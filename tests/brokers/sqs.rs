use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_sdk_sqs::config::interceptors::{BeforeSerializationInterceptorContextMut, FinalizerInterceptorContextMut};
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_sdk_sqs::operation::send_message_batch::{SendMessageBatchInput, SendMessageBatchOutput};
use aws_sdk_sqs::types::{BatchResultErrorEntry, QueueAttributeName};
use firstseen::adapters::sqs::Sqs;
use firstseen::adapters::{Broker, Consumer, KeyFrom, Message, REASON_HEADER};
use firstseen::{Fingerprint, Key, OutboxMessage};

use crate::contract::{counting, reasons_of_dead_letters};
use crate::harness::{NEVER, header, setup, take};
use crate::servers::sqs::{Moto, text};
use crate::servers::{Sent, Server, address, new_name};

// The emulator is slow.
crate::contract_tests!(Moto, crash_messages: 240);

async fn create_fifo(server: &Moto) -> String {
    let name = format!("{}.fifo", uuid::Uuid::new_v4().simple());
    server.0.create_queue().queue_name(&name).attributes(QueueAttributeName::FifoQueue, "true").send().await.unwrap();
    name
}

/// Makes one request of the emulator's SNS, and returns the answer. `query` must need no escaping but `%XX`.
fn sns(query: &str) -> String {
    let host = address("SQS_ENDPOINT").replace("http://", "");
    let mut socket = TcpStream::connect(&host).unwrap();
    let credential = "Credential=dummy/20270101/us-east-1/sns/aws4_request, SignedHeaders=host, Signature=0";
    let headers =
        format!("Host: {host}\r\nAuthorization: AWS4-HMAC-SHA256 {credential}\r\nContent-Length: {}", query.len());
    let form = "Content-Type: application/x-www-form-urlencoded";
    socket.write_all(format!("POST / HTTP/1.0\r\n{headers}\r\n{form}\r\n\r\n{query}").as_bytes()).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.lines().next().unwrap().contains("200"), "{answer}");
    answer
}

/// Publishes `order` twice, as a producer that retries, to a topic that delivers to `queue` in envelopes.
fn publish_twice_through_sns(queue: &str) {
    let (name, account) = (new_name(), "us-east-1:123456789012");
    sns(&format!("Action=CreateTopic&Name={name}"));
    let topic = format!("TopicArn=arn:aws:sns:{account}:{name}");
    sns(&format!("Action=Subscribe&{topic}&Protocol=sqs&Endpoint=arn:aws:sqs:{account}:{queue}"));
    let attribute = |n, name, kind, value| {
        let entry = format!("&MessageAttributes.entry.{n}");
        format!("{entry}.Name={name}{entry}.Value.DataType={kind}{entry}.Value.{kind}Value={value}")
    };
    let attributes = attribute(1, "Idempotency-Key", "String", "a") + &attribute(2, "Trace", "Binary", "/wA%3D");
    for _ in 0..2 {
        sns(&format!("Action=Publish&{topic}&Message=an%20%22order%22{attributes}"));
    }
}

/// Fails the first entry of the first batch and sends the others, as SQS may. The emulator never does.
#[derive(Debug, Default)]
struct FailFirstEntry {
    diverted: AtomicBool,
    reported: AtomicBool,
}

impl Intercept for FailFirstEntry {
    fn name(&self) -> &'static str {
        "FailFirstEntry"
    }

    fn modify_before_serialization(
        &self,
        context: &mut BeforeSerializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(batch) = context.input_mut().downcast_mut::<SendMessageBatchInput>()
            && !self.diverted.swap(true, Ordering::Relaxed)
        {
            // The emulator drops this entry as a repeat of one that the test has sent.
            batch.entries.as_mut().unwrap()[0].message_deduplication_id = Some("first".into());
        }
        Ok(())
    }

    fn modify_before_completion(
        &self,
        context: &mut FinalizerInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(Ok(output)) = context.output_or_error_mut()
            && let Some(batch) = output.downcast_mut::<SendMessageBatchOutput>()
            && !self.reported.swap(true, Ordering::Relaxed)
        {
            batch.failed.push(BatchResultErrorEntry::builder().id("0").code("InternalError").build()?);
        }
        Ok(())
    }
}

/// SQS counts attributes towards a message's size, and the emulator does not. This pads the body of a
/// message that is over the limit with its attributes, so that the emulator refuses it too.
#[derive(Debug)]
struct CountAttributes {
    max_bytes: usize,
}

impl Intercept for CountAttributes {
    fn name(&self) -> &'static str {
        "CountAttributes"
    }

    fn modify_before_serialization(
        &self,
        context: &mut BeforeSerializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let Some(batch) = context.input_mut().downcast_mut::<SendMessageBatchInput>() else { return Ok(()) };
        for entry in batch.entries.iter_mut().flatten() {
            let attributes = entry.message_attributes.iter().flatten();
            let bytes: usize =
                attributes.map(|(name, it)| name.len() + it.data_type.len() + it.string_value().unwrap().len()).sum();
            if entry.message_body.len() + bytes > self.max_bytes {
                entry.message_body += &" ".repeat(bytes);
            }
        }
        Ok(())
    }
}

crate::with_servers! {
    async fn a_fifo_group_keeps_its_order_past_a_failure() {
        let (server, (_dir, _store, consumer)) = (Moto::connect().await, setup());
        let (queue, out) = (create_fifo(&server).await, create_fifo(&server).await);
        for name in ["a", "b", "c"] {
            let message = server.0.send_message().queue_url(server.url(&queue).await).message_body(name);
            let message = message.message_group_id("group").message_deduplication_id(name);
            message.message_attributes("Idempotency-Key", text(name)).send().await.unwrap();
        }
        let (consumer, done) = counting(consumer, 3);
        let run = consumer.run(server.open(&queue, None).await.unwrap(), done, async |message, work| {
            work.send(&out, message.payload())?;
            if message.payload() == b"b" && work.attempt() == 1 { Err("not yet".into()) } else { Ok("") }
        });
        run.await.unwrap();
        assert_eq!(take(&server, &out, 3).await.iter().map(Message::payload).collect::<Vec<_>>(), [b"a", b"b", b"c"]);
    }

    async fn a_dead_letter_with_ten_attributes_loses_none() {
        let (server, (_dir, _store, consumer)) = (Moto::connect().await, setup());
        let (queue, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        let message = server.0.send_message().queue_url(server.url(&queue).await).message_body("keyless");
        (0..10).fold(message, |it, n| it.message_attributes(format!("a{n}"), text("v"))).send().await.unwrap();

        let (broker, mut letters) = (server.open(&queue, Some(&dead)).await.unwrap(), Vec::new());
        consumer.run(broker, async { letters = take(&server, &dead, 1).await }, async |_, _| Ok("")).await.unwrap();
        assert_eq!((0..10).map(|n| header(&letters[0], &format!("a{n}"))).collect::<String>(), "v".repeat(9));
        assert!(header(&letters[0], REASON_HEADER).ends_with(r#"; attribute a9 was "v""#));
    }

    async fn a_batch_entry_that_fails_alone_does_not_reorder_a_fifo_group() {
        let server = Moto::connect().await;
        let out = create_fifo(&server).await;
        let first = server.0.send_message().queue_url(server.url(&out).await).message_body("first");
        first.message_group_id("firstseen").message_deduplication_id("first").send().await.unwrap();

        let flaky = server.0.config().to_builder().interceptor(FailFirstEntry::default()).build();
        let mut broker = Sqs::queue(&out).open(&aws_sdk_sqs::Client::from_conf(flaky)).await.unwrap();
        let messages = ["a", "b", "c"].map(|name| OutboxMessage::new(0, Key::new(name).unwrap(), &out, name));
        assert!(broker.publish(&messages).await.unwrap_err().to_string().contains("InternalError"));
        broker.publish(&messages).await.unwrap();
        let arrived = take(&server, &out, 4).await;
        assert_eq!(arrived.iter().map(|it| str::from_utf8(it.payload()).unwrap()).collect::<Vec<_>>(), ["first", "a", "b", "c"]);
    }

    async fn a_record_key_is_the_fifo_group() {
        let server = Moto::connect().await;
        let out = create_fifo(&server).await;
        let long = "k".repeat(129);
        let keys = [Some("alice"), None, Some("two words"), Some(&long), Some("")];
        let messages = keys.map(|key| OutboxMessage {
            key: key.map(Vec::from),
            ..OutboxMessage::new(0, Key::of_payload(format!("{key:?}")), &out, "body")
        });
        server.open(&out, None).await.unwrap().publish(&messages).await.unwrap();
        let arrived = take(&server, &out, keys.len()).await;
        let groups = messages.map(|sent| {
            let message = arrived.iter().find(|it| header(*it, "Idempotency-Key") == sent.id.to_string());
            Sqs::group(message.unwrap()).unwrap().to_owned()
        });
        assert_eq!(groups[..2], ["alice", "firstseen"]);
        assert_eq!(groups[2..], ["two words", &long, ""].map(|key| Fingerprint::of(key).to_string()));
    }

    async fn a_dead_letter_at_the_size_limit_says_less_and_is_sent() {
        for max_bytes in [2048, 1 << 20] {
            let counting = Moto::connect().await.0.config().to_builder().interceptor(CountAttributes { max_bytes });
            let server = Moto(aws_sdk_sqs::Client::from_conf(counting.build()));
            let (queue, dead) = (server.create(NEVER).await, server.create(NEVER).await);
            let limit = server.0.set_queue_attributes().queue_url(server.url(&dead).await);
            limit.attributes(QueueAttributeName::MaximumMessageSize, max_bytes.to_string()).send().await.unwrap();
            let sizes = [1000, 60, 0].map(|spare| max_bytes - spare);
            for size in sizes {
                server.send(&queue, &[Sent { key: None, payload: "x".repeat(size) }]).await;
            }
            let reasons = reasons_of_dead_letters(&server, &queue, &dead, &sizes).await;
            assert!(reasons[0].starts_with("keyless: nothing in header"));
            assert_eq!(reasons[1..], ["keyless:", ""]);
        }
    }

    async fn a_message_in_an_sns_envelope_reads_as_it_was_published() {
        for key_from in [KeyFrom::idempotency_header(), KeyFrom::payload()] {
            let (server, (_dir, store, _)) = (Moto::connect().await, setup());
            let queue = server.create(NEVER).await;
            publish_twice_through_sns(&queue);
            let ((consumer, done), mut runs) = (counting(Consumer::new(&store, key_from), 2), Vec::new());
            let run = consumer.run(server.open(&queue, None).await.unwrap(), done, async |message, _| {
                runs.push((message.payload().to_vec(), message.header("Trace").map(Vec::from)));
                Ok("")
            });
            run.await.unwrap();
            assert_eq!(runs, [(b"an \"order\"".to_vec(), Some(vec![0xff, 0]))]);
        }
    }

    async fn an_sns_envelope_can_be_kept() {
        let server = Moto::connect().await;
        let queue = server.create(NEVER).await;
        publish_twice_through_sns(&queue);
        let mut broker = Sqs::queue(&queue).keep_sns_envelope().open(&server.0).await.unwrap();
        let message = broker.receive(crate::harness::up_to(1)).await.unwrap().remove(0);
        assert!(KeyFrom::json_field("TopicArn").key(&message).is_ok());
    }
}
