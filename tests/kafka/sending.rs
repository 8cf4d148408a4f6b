//! The record keys and headers of what a consumer's handlers send.

use firstseen::Outgoing;
use rdkafka::Message;
use rdkafka::message::Headers;

use crate::ledger::{Ledger, Running, deposit};

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_sent_message_has_its_headers_and_its_own_record_key_or_else_its_causes() {
    let ledger = Ledger::new(1);
    ledger.send(&[deposit("a", "alice", 1)]);
    let (receipts, (queued, ids)) = (ledger.topic("receipts"), std::sync::mpsc::channel());
    let topic = receipts.name.clone();
    let running = Running::start(ledger.consumer("disk"), move |_, work| {
        let plain = || Outgoing::new(&topic, "paid");
        for message in [plain(), plain().header("b", "Zo\u{eb}").header("a", ""), plain().key([0xff]), plain().key("")]
        {
            queued.send(work.send_message(message)?.to_string())?;
        }
        Ok("")
    });
    ledger.await_drained();
    running.stop().unwrap();

    let own_headers = [("b", "Zo\u{eb}"), ("a", "")];
    let mut expected = [(&b"alice"[..], &[][..]), (b"alice", &own_headers), (&[0xff], &[]), (b"", &[])].into_iter();
    receipts.read(|record| {
        let ((key, own_headers), id) = (expected.next().unwrap(), ids.recv().unwrap());
        let headers = record.headers().unwrap().iter().map(|it| (it.key, str::from_utf8(it.value.unwrap()).unwrap()));
        assert_eq!(headers.collect::<Vec<_>>(), [&[("Idempotency-Key", id.as_str())], own_headers].concat());
        assert_eq!(record.key(), Some(key));
    });
    assert_eq!(expected.next(), None);
}
