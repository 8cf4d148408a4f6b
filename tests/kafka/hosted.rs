//! A cluster with TLS, SASL and rules for its topics. `scripts/kafka/Hosted.java` has the rules.

use std::collections::HashSet;
use std::env;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use firstseen::adapters::kafka::KafkaConsumer;
use rdkafka::Timestamp;
use rdkafka::admin::ResourceSpecifier;
use rdkafka::client::OAuthToken;
use uuid::Uuid;

use crate::cluster::{admin, wait_for};
use crate::ledger::{self, Ledger, Running, apply, assert_says, deposit, deposits_with_repeats};

/// The unsigned token `{"alg":"none"}.{"sub":"tester","exp":9999999999}`.
const TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJ0ZXN0ZXIiLCJleHAiOjk5OTk5OTk5OTl9.";

fn secure_address() -> String {
    env::var("KAFKA_SECURE").expect("run this under scripts/kafka/with-node, with KAFKA_HOSTED set")
}

fn secure_consumer(ledger: &Ledger, disk: &str, settings: &[(&str, &str)]) -> KafkaConsumer {
    ledger::consumer(&ledger.name, &ledger.disk(disk), |config| {
        config.set("bootstrap.servers", secure_address()).set("security.protocol", "sasl_ssl");
        config.set("ssl.ca.location", env::var("KAFKA_CA").unwrap());
        config.set("sasl.mechanism", "PLAIN").set("sasl.username", "tester").set("sasl.password", "secret");
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
    })
}

/// Listens in front of the secure listener, and cuts connections after the client's first write, its
/// second, and so on through both handshakes. Returns its address and the number of cuts.
fn unreliable_proxy() -> (String, Arc<AtomicUsize>) {
    let (listener, cuts) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let answer = (listener.local_addr().unwrap().to_string(), cuts.clone());
    let relay = move |mut client: TcpStream, writes: usize| -> io::Result<()> {
        let (mut server, mut buffer) = (TcpStream::connect(secure_address())?, [0; 1 << 16]);
        let (mut from_server, mut to_client) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from_server, &mut to_client));
        for _ in 1..writes {
            match client.read(&mut buffer)? {
                0 => return server.shutdown(Shutdown::Both),
                length => server.write_all(&buffer[..length])?,
            }
        }
        cuts.fetch_add(client.read(&mut buffer)?.min(1), Ordering::Relaxed);
        client.shutdown(Shutdown::Both).and(server.shutdown(Shutdown::Both))
    };
    thread::spawn(move || {
        for (client, writes) in listener.incoming().zip([1, 2, 3, 4, 5, usize::MAX].into_iter().cycle()) {
            let relay = relay.clone();
            thread::spawn(move || relay(client?, writes));
        }
    });
    answer
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn the_consumer_works_over_sasl_and_tls_though_handshakes_are_cut() {
    let (ledger, deposits, (proxy, cuts)) = (Ledger::new(1), deposits_with_repeats(200), unreliable_proxy());
    let settings = [("bootstrap.servers", &*proxy), ("reconnect.backoff.ms", "10"), ("reconnect.backoff.max.ms", "10")];
    for (count, disk) in [(100, "first"), (deposits.len(), "second")] {
        ledger.send(&deposits[..count]);
        ledger.drain(secure_consumer(&ledger, disk, &settings)).unwrap();
    }
    ledger.assert_applied_once(&deposits);
    assert!(cuts.load(Ordering::Relaxed) >= 10);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_refused_login_is_named() {
    let ledger = Ledger::new(1);
    let cases = [
        (("sasl.password", "wrong"), "Invalid username or password"),
        (("ssl.ca.location", "probe"), "certificate verify failed"),
        (("sasl.mechanism", "OAUTHBEARER"), "set `KafkaConsumer::oauth_token`"),
    ];
    for (setting, words) in cases {
        assert_says(&ledger.refusal(secure_consumer(&ledger, "disk", &[setting])), words);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn every_client_logs_in_with_a_token_and_renews_it() {
    let (ledger, deposits) = (Ledger::new(2), deposits_with_repeats(100));
    let callers = Arc::new(Mutex::new(HashSet::new()));
    let consumer = |disk| {
        let callers = callers.clone();
        secure_consumer(&ledger, disk, &[("sasl.mechanism", "OAUTHBEARER")]).oauth_token(move |_| {
            callers.lock().unwrap().insert(thread::current().id());
            let lifetime_ms = Timestamp::now().to_millis().unwrap() + 2000;
            Ok(OAuthToken { token: TOKEN.into(), principal_name: "tester".into(), lifetime_ms })
        })
    };
    ledger.send(&deposits[..50]);
    ledger.drain(consumer("first")).unwrap();

    let running = Running::start(consumer("second"), apply);
    ledger.send(&deposits);
    wait_for("the consumer to catch up", || (running.has_ended() || ledger.pending().is_empty()).then_some(()));
    callers.lock().unwrap().clear();
    wait_for("the idle member and both workers to renew", || (callers.lock().unwrap().len() >= 3).then_some(()));
    running.stop().unwrap();
    ledger.assert_applied_once(&deposits);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn topics_are_created_with_the_settings_that_the_cluster_allows() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    let prefix = format!("limited-{}", Uuid::new_v4());
    ledger.send(&deposits);
    ledger.drain(ledger.consumer("disk").changelog_prefix(&prefix)).unwrap();
    ledger.assert_applied_once(&deposits);

    let state = format!("{prefix}-state");
    let settings =
        admin(async |admin, options| admin.describe_configs([&ResourceSpecifier::Topic(&state)], options).await);
    let value = |name| settings[0].as_ref().unwrap().get(name).unwrap().value.clone().unwrap();
    assert_eq!(["max.message.bytes", "delete.retention.ms"].map(value), ["8388608", "604800000"]);
}

#[test]
#[ignore = "needs Kafka: run .ci/kafka"]
fn a_topics_settings_are_asked_for_again_after_an_error() {
    let (ledger, deposits) = (Ledger::new(1), [deposit("one", "alice", 1)]);
    ledger.send(&deposits);
    ledger.drain(ledger.consumer("disk").changelog_prefix(format!("late-{}", Uuid::new_v4()))).unwrap();
    ledger.assert_applied_once(&deposits);
}
