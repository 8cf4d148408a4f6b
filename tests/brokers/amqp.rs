use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::{io, thread};

use firstseen::adapters::amqp::Amqp;
use firstseen::adapters::{Broker, Consumer, KeyFrom, Message};
use lapin::options::ExchangeDeclareOptions;
use lapin::types::{AMQPValue, FieldArray, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Connection, ConnectionProperties, ExchangeKind};

use crate::contract::counting;
use crate::harness::{NEVER, header, sent, setup, take, up_to};
use crate::servers::{Server, address, amqp::RabbitMq};

crate::contract_tests!(RabbitMq, crash_messages: 4000);

async fn publish(server: &RabbitMq, exchange: &str, key: &str, payload: &str, properties: BasicProperties) {
    let sent =
        server.channel.basic_publish(exchange.into(), key.into(), Default::default(), payload.as_bytes(), properties);
    assert!(sent.await.unwrap().await.unwrap().is_ack());
}

fn table(name: &str, value: AMQPValue) -> FieldTable {
    FieldTable::default().insert(name.into(), value).clone()
}

/// Connects through a proxy, with lapin's recovery on. Also gives the socket by which to cut the connection.
async fn recovering_connection() -> (Connection, TcpStream) {
    let mut uri: AMQPUri = address("AMQP_URL").parse().unwrap();
    let (proxy, (accepted, sockets)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let server = (uri.authority.host.clone(), uri.authority.port);
    uri.authority.port = proxy.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in proxy.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&server).unwrap();
            for pair in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = pair.map(|socket| socket.try_clone().unwrap());
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
            let _ = accepted.send(client);
        }
    });
    let connection = Connection::connect_uri(uri, ConnectionProperties::default().enable_auto_recover());
    (connection.await.unwrap(), sockets.recv().unwrap())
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
        let (server, (connection, socket)) = (RabbitMq::connect().await, recovering_connection().await);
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
}
