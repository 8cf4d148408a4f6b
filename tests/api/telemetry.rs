use std::sync::{Arc, Mutex};

use firstseen::Store;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tracing::{Event, Metadata, Subscriber, span};

use crate::support::{TestStore, key};

#[test]
fn counters_sizes_and_sync_time_reach_the_metrics_facade() {
    let recorder = DebuggingRecorder::new();
    let store = metrics::with_local_recorder(&recorder, || TestStore::with(Store::builder()));
    store.insert_batch(&["a", "b", "a"].map(key)).unwrap();
    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str, answer: Option<&str>| {
        let has_answer =
            |key: &metrics::Key| answer.is_none_or(|answer| key.labels().any(|label| label.value() == answer));
        &snapshot.iter().find(|(key, ..)| key.key().name() == name && has_answer(key.key())).unwrap().3
    };
    assert_eq!(value("firstseen_answers_total", Some("new")), &DebugValue::Counter(2));
    assert_eq!(value("firstseen_answers_total", Some("duplicate")), &DebugValue::Counter(1));
    assert!(matches!(value("firstseen_log_bytes", None), DebugValue::Gauge(bytes) if bytes.0 > 0.0));
    assert!(matches!(value("firstseen_sync_seconds", None), DebugValue::Histogram(times) if times.len() == 1));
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
