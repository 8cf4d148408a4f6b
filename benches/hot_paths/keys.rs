//! Making keys and fingerprints.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use firstseen::{Fingerprint, Key};
use uuid::Uuid;

pub fn keys(criterion: &mut Criterion) {
    let uuid = Uuid::now_v7();
    let (spelled, key) = (uuid.to_string(), Key::new(uuid).unwrap());
    let mut group = criterion.benchmark_group("key");
    group.bench_function("uuid", |b| b.iter(|| Key::new(black_box(uuid))));
    group.bench_function("uuid_text", |b| b.iter(|| Key::new(black_box(spelled.as_str()))));
    group.bench_function("text", |b| b.iter(|| Key::new(black_box("orders/eu-west/2027/000000123456"))));
    group.bench_function("scoped", |b| b.iter(|| black_box(key).scoped("tenant-7")));
}

pub fn fingerprints(criterion: &mut Criterion) {
    let payload = format!("[{}]", [r#"{"to": "bob", "cents": 1250}"#; 32].join(", "));
    let mut group = criterion.benchmark_group("payload");
    group.throughput(Throughput::Bytes(payload.len() as u64));
    group.bench_function("key", |b| b.iter(|| Key::of_payload(black_box(&payload))));
    group.bench_function("fingerprint", |b| b.iter(|| Fingerprint::of(black_box(&payload))));
    #[cfg(feature = "json")]
    group.bench_function("json_fingerprint", |b| b.iter(|| Fingerprint::of_json(black_box(&payload)).unwrap()));
}
