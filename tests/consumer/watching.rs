//! What an operator sees of a running consumer.

use std::future::pending;

use tokio::sync::Notify;

use crate::memory::{Memory, letter, setup};

#[tokio::test]
async fn a_consumer_is_ready_from_its_first_poll_until_it_is_asked_to_stop() {
    let (_dir, _store, consumer) = setup();
    let (readiness, shutdown, mut seen) = (consumer.readiness(), Notify::new(), Vec::new());
    assert!(!readiness.is_ready());
    let run = consumer.run(Memory::new([letter("a", "a")]), shutdown.notified(), async |_, _| {
        seen.push(readiness.is_ready());
        shutdown.notify_one();
        tokio::task::yield_now().await;
        seen.push(readiness.is_ready());
        Ok("")
    });
    run.await.unwrap();
    assert_eq!(seen, [true, false]);
}

#[tokio::test]
async fn a_run_that_fails_or_is_dropped_is_not_ready() {
    let (_dir, _store, consumer) = setup();
    let (readiness, idle) = (consumer.readiness(), Memory::new([]));
    tokio::select! {
        _ = consumer.run(idle.clone(), pending::<()>(), async |_, _| Ok("")) => panic!("the run ended"),
        () = async { idle.drained().await; assert!(readiness.is_ready()) } => {}
    }
    assert!(!readiness.is_ready());

    let broker = Memory::new([letter("", "keyless")]);
    broker.books().has_no_dead_letter_queue = true;
    consumer.run(broker, pending::<()>(), async |_, _| Ok("")).await.unwrap_err();
    assert!(!readiness.is_ready());
}

#[cfg(feature = "metrics")]
mod metrics {
    use std::sync::LazyLock;
    use std::time::SystemTime;

    use firstseen::Failure;
    use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

    use super::*;

    static EXPORTER: LazyLock<PrometheusHandle> =
        LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

    /// The value of the metric whose line has all of `parts`.
    fn value(parts: &[&str]) -> f64 {
        let page = EXPORTER.render();
        let line = page.lines().find(|line| parts.iter().all(|part| line.contains(part)));
        line.unwrap_or_else(|| panic!("no {parts:?} in {page}")).rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn now() -> f64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
    }

    #[tokio::test]
    async fn completions_failures_dead_letters_and_handler_time_are_reported() {
        LazyLock::force(&EXPORTER);
        let (_dir, _store, consumer) = setup();
        let consumer = consumer.name("tallied");
        let broker = Memory::new(["good", "good", "declined", "outage", "bug", ""].map(|name| letter(name, name)));
        let run = consumer.run(broker.clone(), broker.drained(), async |letter, _| {
            assert_eq!(value(&["firstseen_handlers_running", "tallied"]), 1.0);
            match (&*letter.payload, letter.deliveries) {
                ("declined", _) => Err(Failure::reject("no")),
                ("outage", ..=4) => Err(Failure::passing("down")),
                ("bug", _) => Err("a bug".into()),
                _ => Ok(""),
            }
        });
        run.await.unwrap();
        for (name, label, expected) in [
            ("completions_total", "success", 2),
            ("completions_total", "rejection", 1),
            ("failures_total", "passing", 4),
            ("failures_total", "counted", 3),
            ("dead_letters_total", "keyless", 1),
            ("dead_letters_total", "poisoned", 1),
            ("handler_seconds_count", "", 10),
            ("handlers_running", "", 0),
        ] {
            assert_eq!(value(&[&format!("firstseen_{name}"), label, "tallied"]), f64::from(expected), "{name} {label}");
        }
    }

    #[tokio::test]
    async fn a_message_waits_from_its_first_delivery_until_it_is_finished() {
        LazyLock::force(&EXPORTER);
        let (_dir, _store, consumer) = setup();
        let (consumer, broker) = (consumer.name("patient"), Memory::new([letter("a", "a")]));
        let oldest = || value(&["firstseen_oldest_message_timestamp_seconds", "patient"]);
        let (start, mut seen) = (now(), Vec::new());
        let run = consumer.run(broker.clone(), broker.drained(), async |letter, _| {
            seen.push(oldest());
            if letter.deliveries < 3 { Err(Failure::passing("down")) } else { Ok("") }
        });
        run.await.unwrap();
        assert!((start..now()).contains(&seen[0]));
        assert_eq!(seen, [seen[0]; 3]);
        assert_eq!(oldest(), 0.0);
    }

    #[tokio::test]
    async fn an_outbox_message_waits_until_the_broker_has_it() {
        LazyLock::force(&EXPORTER);
        let (_dir, store, consumer) = setup();
        let (label, broker) = (format!("store={:?}", store.path()), Memory::new([letter("a", "a")]));
        let oldest = || value(&["firstseen_oldest_outbox_message_timestamp_seconds", &label]);
        let start = now();
        let await_depth = async |messages| {
            while value(&["firstseen_outbox_messages", &label]) != messages {
                assert!(now() < start + 60.0, "the depth never became {messages}");
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        let run = async || {
            consumer.run(broker.clone(), broker.drained(), async |_, work| Ok(work.send("out", "")?.to_string())).await
        };
        broker.books().refuses_to_publish = true;
        run().await.unwrap_err();
        await_depth(1.0).await;
        assert!((start..now()).contains(&oldest()));
        broker.books().refuses_to_publish = false;
        run().await.unwrap();
        await_depth(0.0).await;
        assert_eq!(oldest(), 0.0);
    }
}
