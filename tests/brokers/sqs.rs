use aws_sdk_sqs::types::QueueAttributeName;
use firstseen::adapters::{Message, REASON_HEADER};

use crate::contract::counting;
use crate::harness::{NEVER, header, setup, take};
use crate::servers::Server;
use crate::servers::sqs::{Moto, text};

// The emulator is slow.
crate::contract_tests!(Moto, crash_messages: 240);

async fn create_fifo(server: &Moto) -> String {
    let name = format!("{}.fifo", uuid::Uuid::new_v4().simple());
    server.0.create_queue().queue_name(&name).attributes(QueueAttributeName::FifoQueue, "true").send().await.unwrap();
    name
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
}
