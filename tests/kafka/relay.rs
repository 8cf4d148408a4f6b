//! A store's outbox, published by `KafkaRelay`.

use std::collections::BTreeMap;
use std::time::Duration;

use firstseen::adapters::ConsumerError;
use firstseen::adapters::kafka::KafkaRelay;
use firstseen::{Key, Outgoing, Store};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::cluster::{self, Topic, wait_for};

struct Service {
    store: Store,
    runtime: Runtime,
    _dir: tempfile::TempDir,
}

impl Service {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { store: Store::open(&dir).unwrap(), runtime: Runtime::new().unwrap(), _dir: dir }
    }

    fn queue(&self, messages: impl IntoIterator<Item = Outgoing<Vec<u8>>>) -> Vec<Key> {
        let (mut messages, mut ids) = (messages.into_iter(), Vec::new());
        let queued = self.store.process(Key::new(uuid::Uuid::now_v7()).unwrap(), None, |work| {
            ids = messages.by_ref().map(|message| work.send_message(message).unwrap()).collect();
            Ok("")
        });
        queued.map(|_| ids).unwrap()
    }

    /// Runs a relay for as long as `during` does.
    fn relay(&self, config: &ClientConfig, during: impl FnOnce(&KafkaRelay)) -> Result<(), ConsumerError> {
        let (relay, (stop, stopped)) = (KafkaRelay::new(config, &self.store.outbox()), oneshot::channel::<()>());
        let task = self.runtime.spawn(relay.clone().grace(Duration::from_millis(100)).run(stopped));
        during(&relay);
        drop(stop);
        self.runtime.block_on(task).unwrap()
    }

    #[track_caller]
    fn wait_for_depth(&self, messages: u64) {
        wait_for("the outbox", || (self.store.outbox().len().unwrap() == messages).then_some(()));
    }
}

#[track_caller]
fn wait_for_error(relay: &KafkaRelay, cause: &str) {
    wait_for(cause, || relay.last_error().filter(|error| error.contains(cause)));
}

fn payloads(topic: &Topic) -> Vec<Vec<u8>> {
    let mut payloads = Vec::new();
    topic.read(|record| payloads.push(record.payload().unwrap().to_vec()));
    payloads
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn records_have_their_keys_and_headers_and_keep_their_order() {
    let (service, topic) = (Service::new(), Topic::create("relayed", 3, &[]));
    let keyed = |n: usize| {
        let message = Outgoing::new(&topic.name, n.to_string().into_bytes()).key([0xff, (n % 7) as u8]);
        message.header("ce_type", "paid").header("traceparent", n.to_string())
    };
    let mut ids = service.queue((0..3000).map(keyed));
    let relayed = service.relay(&cluster::config(), |_| {
        service.wait_for_depth(0);
        ids.extend(service.queue([Outgoing::new(&topic.name, b"3000".to_vec())]));
        service.wait_for_depth(0);
    });
    relayed.unwrap();

    let mut by_key = BTreeMap::<_, Vec<usize>>::new();
    topic.read(|record| {
        let n: usize = str::from_utf8(record.payload().unwrap()).unwrap().parse().unwrap();
        let headers = record.headers().unwrap().iter().map(|it| (it.key, str::from_utf8(it.value.unwrap()).unwrap()));
        let expected =
            [("Idempotency-Key", &*ids[n].to_string()), ("ce_type", "paid"), ("traceparent", &n.to_string())];
        assert_eq!(headers.collect::<Vec<_>>(), expected[..if n < 3000 { 3 } else { 1 }]);
        by_key.entry(record.key().unwrap().to_vec()).or_default().push(n);
    });
    let keyed = (0..7).map(|key| (vec![0xff, key as u8], (key..3000).step_by(7).collect()));
    assert_eq!(by_key, keyed.chain([(ids[3000].to_string().into_bytes(), vec![3000])]).collect());
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_missing_topic_holds_up_no_other_and_is_sent_once_it_exists() {
    let (service, there) = (Service::new(), Topic::create("relayed-there", 1, &[]));
    service.queue((0..6).map(|n| Outgoing::new(["relayed-late", &there.name][n % 2], vec![n as u8])));
    let relayed = service.relay(&cluster::config(), |relay| {
        wait_for_error(relay, "relayed-late");
        service.wait_for_depth(3);
        let late = Topic::create("relayed-late", 1, &[]);
        service.wait_for_depth(0);
        assert_eq!([payloads(&late), payloads(&there)], [[[0], [2], [4]], [[1], [3], [5]]]);
        wait_for("the error to clear", || relay.last_error().is_none().then_some(()));
    });
    relayed.unwrap();
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn nothing_overtakes_a_message_that_is_too_large() {
    // As the producer's first record, and as a later one on a topic with a low limit.
    for (before, limit) in [(0, 1 << 20), (2, 10_000)] {
        let name = format!("relayed-large-{before}");
        let (service, topic) = (Service::new(), Topic::create(&name, 1, &[("max.message.bytes", &limit.to_string())]));
        let large: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(2 * limit).collect();
        let small = |n: u8| Outgoing::new(&name, vec![n]);
        let mut config = cluster::config();
        // Each record is a request of its own, so that the later ones do not share the large one's fate.
        config.set("batch.num.messages", "1");
        service.queue((0..before).map(small));
        let relayed = service.relay(&config, |relay| {
            service.wait_for_depth(0);
            service.queue([Outgoing::new(&name, large)].into_iter().chain((before..9).map(small)));
            wait_for_error(relay, "too large");
            assert_eq!(payloads(&topic).concat(), Vec::from_iter(0..before));
            service.store.outbox().acknowledge(&service.store.outbox().read(1).unwrap()).unwrap();
            service.wait_for_depth(0);
        });
        relayed.unwrap();
        assert_eq!(payloads(&topic).concat(), Vec::from_iter(0..9));
    }
}

#[test]
fn bad_settings_end_the_run_and_a_silent_cluster_does_not_hold_up_its_shutdown() {
    let (service, mut config) = (Service::new(), ClientConfig::new());
    assert!(service.relay(&config, |_| ()).unwrap_err().to_string().contains("bootstrap.servers"));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    config.set("bootstrap.servers", silent.local_addr().unwrap().to_string());
    assert!(service.relay(config.clone().set("acks", "most"), |_| ()).unwrap_err().to_string().contains("acks"));

    service.queue(["orders", "no\0topic"].map(|topic| Outgoing::new(topic, Vec::new())));
    service.relay(&config, |relay| wait_for_error(relay, "a topic's name is")).unwrap();
    service.wait_for_depth(2);
}
