use std::sync::{Arc, Mutex};

use firstseen::Store;
use metrics_exporter_prometheus::PrometheusBuilder;
use tracing::{Event, Metadata, Subscriber, span};

use crate::support::{TestStore, eventually, key};

#[test]
fn counters_sizes_and_sync_time_reach_the_prometheus_exporter() {
    // The exporter's own `install_recorder`, as in an application: it must share our version of `metrics`.
    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let mut store = TestStore::with(Store::builder());
    store.insert_batch(&["a", "b", "a"].map(key)).unwrap();
    let ours = format!("store={:?}", store.path());
    let value = |name: &str, label: &str| {
        let page = exporter.render();
        let line = page.lines().find(|line| line.starts_with(name) && line.contains(&ours) && line.contains(label));
        line.unwrap_or_else(|| panic!("no {name} in {page:?}")).rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!(value("firstseen_answers_total", r#"answer="new""#), 2.0);
    assert_eq!(value("firstseen_answers_total", r#"answer="duplicate""#), 1.0);
    assert!(value("firstseen_log_bytes", "") > 0.0);
    assert_eq!(value("firstseen_sync_seconds_count", ""), 1.0);

    // The outbox's gauges need no reader.
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (start, oldest) = (now(), || value("firstseen_oldest_outbox_message_timestamp_seconds", ""));
    store.process_batch(["c", "d"].map(key), |_, work| Ok(work.send("t", "").map(|_| "")?)).unwrap();
    store.reopen();
    eventually(|| value("firstseen_outbox_messages", "") == 2.0);
    assert!((start..now()).contains(&oldest()));
    store.outbox().acknowledge(&store.outbox().read(2).unwrap()).unwrap();
    eventually(|| value("firstseen_outbox_messages", "") == 0.0);
    assert_eq!(oldest(), 0.0);
}

#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<String>>>);

impl Subscriber for Events {
    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            line += &format!("{field}={value:?} ")
        });
        self.0.lock().unwrap().push(line);
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn events_tell_processed_from_ignored() {
    let (store, events, key) = (TestStore::new(), Events::default(), key("traced"));
    tracing::subscriber::set_global_default(events.clone()).unwrap();
    (0..2).for_each(|_| drop(store.process(key, None, |_| Ok("")).unwrap()));
    let ours: Vec<_> =
        events.0.lock().unwrap().iter().filter(|line| line.contains(&key.to_string())).cloned().collect();
    assert_eq!(
        ours,
        [format!("message=processed key={key} attempt=1 "), format!("message=ignored key={key} reason=Duplicate ")]
    );
}
