use std::future::pending;
use std::net::Shutdown;

use firstseen::adapters::amqp::Amqp;
use firstseen::adapters::{Broker, Consumer, KeyFrom, Message};
use lapin::options::ExchangeDeclareOptions;
use lapin::types::{AMQPValue, FieldArray, FieldTable};
use lapin::{BasicProperties, ConnectionProperties, ExchangeKind};

use crate::contract::{counting, reasons_of_dead_letters};
use crate::harness::{NEVER, header, sent, setup, take, up_to};
use crate::proxy::{self, NOT_UTF8};
use crate::servers::{Server, amqp::RabbitMq};

crate::contract_tests!(RabbitMq, crash_messages: 4000);

pub async fn publish(server: &RabbitMq, exchange: &str, key: &str, payload: &str, properties: BasicProperties) {
    let sent =
        server.channel.basic_publish(exchange.into(), key.into(), Default::default(), payload.as_bytes(), properties);
    assert!(sent.await.unwrap().await.unwrap().is_ack());
}

pub fn table(name: &str, value: AMQPValue) -> FieldTable {
    FieldTable::default().insert(name.into(), value).clone()
}

/// Publishes a message in whose properties [`NOT_UTF8`] stands for bytes that are not UTF-8.
pub async fn publish_binary(queue: &str, properties: BasicProperties) {
    let (connection, _) = proxy::connect(Default::default()).await;
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    publish(&RabbitMq { connection, channel }, "", queue, "", properties).await;
}

crate::with_servers! {
    async fn a_batch_ends_when_its_bytes_are_used_up() {
        crate::contract::a_batch_ends_when_its_bytes_are_used_up::<RabbitMq>().await
    }

    async fn a_second_consumer_is_refused_unless_the_queue_is_shared() {
        let server = RabbitMq::connect().await;
        let (alone, shared) = (server.create(NEVER).await, server.create(NEVER).await);
        let _first = server.open(&alone, None).await.unwrap();
        assert!(server.open(&alone, None).await.unwrap_err().to_string().contains("exclusive use"));
        let _first = Amqp::queue(&shared).shared().open(&server.connection).await.unwrap();
        Amqp::queue(&shared).shared().open(&server.connection).await.unwrap();
    }

    async fn a_message_from_before_a_reconnection_does_not_settle_the_one_that_has_its_tag_now() {
        let server = RabbitMq::connect().await;
        let (connection, socket) = proxy::connect(ConnectionProperties::default().enable_auto_recover()).await;
        let queue = server.create(NEVER).await;
        server.send(&queue, &[sent("a", "a"), sent("b", "b")]).await;
        let mut broker = Amqp::queue(&queue).shared().open(&connection).await.unwrap();
        let mut receive_both = async || {
            let mut both = Vec::new();
            while both.len() < 2 {
                // The cut shows as an error only to a consumer that is waiting at the time.
                both.extend(broker.receive(up_to(2)).await.unwrap_or_default());
            }
            both
        };
        let mut before = receive_both().await;
        socket.shutdown(Shutdown::Both).unwrap();
        let mut after = receive_both().await;

        let stale = broker.acknowledge(vec![before.remove(0)]).await;
        broker.acknowledge(vec![after.remove(1)]).await.unwrap();
        broker.close().await.unwrap();
        assert_eq!(server.backlog(&queue).await, 1);
        assert!(stale.unwrap_err().to_string().contains("was closed"));
    }

    async fn a_numeric_header_and_the_message_id_are_keys() {
        let (server, (_dir, store, _)) = (RabbitMq::connect().await, setup());
        let (queue, plain) = (server.create(NEVER).await, BasicProperties::default);
        for number in [AMQPValue::ShortShortInt(42), AMQPValue::LongLongInt(42), AMQPValue::Double(42.0)] {
            publish(&server, "", &queue, "", plain().with_headers(table("order", number))).await;
        }
        publish(&server, "", &queue, "", plain().with_message_id("42".into())).await;
        let (consumer, done) = counting(Consumer::new(&store, KeyFrom::header("Order").or(KeyFrom::message_id())), 4);
        let (broker, mut runs) = (server.open(&queue, None).await.unwrap(), 0);
        let run = consumer.run(broker, done, async |_, _| {
            runs += 1;
            Ok("")
        });
        run.await.unwrap();
        assert_eq!(runs, 1);
    }

    async fn a_dead_letter_neither_expires_nor_goes_elsewhere() {
        let (server, (_dir, _store, consumer)) = (RabbitMq::connect().await, setup());
        let (queue, dead, other) = (server.create(NEVER).await, server.create(NEVER).await, server.create(NEVER).await);
        let copy_to = FieldArray::from(vec![AMQPValue::LongString(other.as_str().into())]);
        let properties = BasicProperties::default()
            .with_headers(table("CC", AMQPValue::FieldArray(copy_to)))
            .with_expiration("600000".into())
            .with_correlation_id("call 7".into());
        publish(&server, "", &queue, "keyless", properties).await;

        let (broker, mut letters) = (server.open(&queue, Some(&dead)).await.unwrap(), Vec::new());
        consumer.run(broker, async { letters = take(&server, &dead, 1).await }, async |_, _| Ok("")).await.unwrap();
        assert_eq!(letters[0].properties().expiration(), &None);
        assert_eq!(letters[0].properties().correlation_id(), &Some("call 7".into()));
        assert_eq!(header(&letters[0], "Firstseen-Routing-Key"), queue);
        assert_eq!(server.backlog(&other).await, 1);
    }

    async fn a_consistent_hash_exchange_sends_each_key_to_one_queue() {
        let server = RabbitMq::connect().await;
        let queues = [server.create(NEVER).await, server.create(NEVER).await];
        let (exchange, kind) = (queues[0].as_str(), ExchangeKind::Custom("x-consistent-hash".into()));
        let by_key = table("hash-header", AMQPValue::LongString("Idempotency-Key".into()));
        server.channel.exchange_declare(exchange.into(), kind, ExchangeDeclareOptions::default(), by_key).await.unwrap();
        for queue in &queues {
            let (options, arguments) = Default::default();
            server.channel.queue_bind(queue.as_str().into(), exchange.into(), "1".into(), options, arguments).await.unwrap();
        }
        for n in 0..40 {
            let key = (n % 20).to_string();
            let headers = table("Idempotency-Key", AMQPValue::LongString(key.as_str().into()));
            publish(&server, exchange, &n.to_string(), &key, BasicProperties::default().with_headers(headers)).await;
        }
        let first = take(&server, &queues[0], server.backlog(&queues[0]).await).await;
        assert!((1..40).contains(&first.len()));
        assert!(first.iter().all(|a| first.iter().filter(|b| a.payload() == b.payload()).count() == 2));
    }

    async fn a_float_that_may_have_been_rounded_is_no_key() {
        let server = RabbitMq::connect().await;
        let (queue, exact) = (server.create(NEVER).await, (1_u64 << 53) - 1);
        for number in [exact as f64, (exact + 2) as f64, -1e18] {
            let headers = table("order", AMQPValue::Double(number));
            publish(&server, "", &queue, "", BasicProperties::default().with_headers(headers).with_message_id("m".into())).await;
        }
        let messages = take(&server, &queue, 3).await;
        let key_from = KeyFrom::header("order");
        assert_eq!(key_from.key(&messages[0]), Ok(firstseen::Key::new(exact.to_string()).unwrap()));
        for message in &messages[1..] {
            let reason = key_from.key(message).unwrap_err().to_string();
            assert!(reason.starts_with("keyless") && reason.contains("rounded"), "{reason}");
        }
    }

    async fn a_property_that_is_not_utf8_ends_the_run_with_the_cause() {
        let (server, (_dir, _store, consumer)) = (RabbitMq::connect().await, setup());
        let in_id = BasicProperties::default().with_message_id(NOT_UTF8.into());
        let in_header_name = BasicProperties::default().with_headers(table(NOT_UTF8, AMQPValue::Boolean(true)));
        for properties in [in_id, in_header_name] {
            let queue = server.create(NEVER).await;
            publish_binary(&queue, properties).await;
            let broker = RabbitMq::connect().await.open(&queue, None).await.unwrap();
            let error = consumer.run(broker, pending::<()>(), async |_, _| Ok("")).await.unwrap_err().to_string();
            assert!(error.contains("not UTF-8") && error.contains(&queue), "{error}");
            assert_eq!(server.backlog(&queue).await, 1);
        }
    }

    async fn a_header_value_may_be_binary() {
        let server = RabbitMq::connect().await;
        let (queue, value) = (server.create(NEVER).await, AMQPValue::LongString(vec![0xff, 0, 1].into()));
        publish(&server, "", &queue, "", BasicProperties::default().with_headers(table("id", value))).await;
        assert_eq!(*take(&server, &queue, 1).await[0].header("id").unwrap(), [0xff, 0, 1]);
    }

    async fn a_dead_letter_whose_headers_fill_a_frame_says_less_and_is_sent() {
        let server = RabbitMq::connect().await;
        let (queue, dead) = (server.create(NEVER).await, server.create(NEVER).await);
        // The frame's own 20 bytes, and 17 for the properties around the one header's value.
        let longest = server.connection.configuration().frame_max() as usize - 37;
        let spare = [1000, 60, 0];
        for bytes in spare {
            let headers = table("large", AMQPValue::LongString(vec![b'x'; longest - bytes].into()));
            publish(&server, "", &queue, &"x".repeat(bytes), BasicProperties::default().with_headers(headers)).await;
        }
        let reasons = reasons_of_dead_letters(&server, &queue, &dead, &spare).await;
        assert!(reasons[0].starts_with("keyless: nothing in header"));
        assert_eq!(reasons[1..], ["keyless:", ""]);
    }
}
