use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use firstseen::{ErrorKind, Fingerprint, Key, Verdict};
use uuid::Uuid;

use crate::support::{DAY, TestStore, error_kind, key};

/// The examples in RFC 9562, appendices A and B: versions 1, 3, 4, 5, 6, 7, 8 and 8.
const RFC_9562: [&str; 8] = [
    "C232AB00-9414-11EC-B3C8-9F6BDECED846",
    "5df41881-3aed-3515-88a7-2f4a814cf09e",
    "919108f7-52d1-4320-9bac-f847db4148a8",
    "2ed6657d-e927-568b-95e1-2665a8aea6a2",
    "1EC9414C-232A-6B00-B3C8-9F6BDECED846",
    V7,
    "2489E9AD-2EE2-8E00-8EC9-32D5F69181C0",
    "5c146b14-3c52-8afd-938a-375d0df1fbf6",
];
const V7: &str = "017F22E2-79B0-7CC3-98C4-DC0C0C07398F";

#[test]
fn the_rfc_examples_are_their_own_keys_and_only_version_7_has_a_time() {
    let mut store = TestStore::new();
    let keys = RFC_9562.map(key);
    for (text, key) in RFC_9562.into_iter().zip(keys) {
        assert_eq!(key.to_uuid(), Uuid::parse_str(text).unwrap());
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(1_645_557_742_000);
        assert_eq!(key.time(), (text == V7).then_some(time));
    }
    assert_eq!(store.insert_batch(&keys).unwrap(), [Verdict::New; 8]);
    store.reopen();
    assert_eq!(store.insert_batch(&keys).unwrap(), [Verdict::Duplicate; 8]);
}

#[test]
fn every_spelling_of_a_uuid_is_one_key() {
    let bare = V7.replace('-', "");
    let spellings = [
        V7.to_lowercase(),
        format!("{{{V7}}}"),
        format!("urn:uuid:{V7}"),
        format!("URN:UUID:{V7}"),
        format!("{{{bare}}}"),
        bare,
    ];
    let mut keys: HashSet<_> =
        spellings.iter().flat_map(|text| [key(text), Key::new(text.as_bytes()).unwrap()]).collect();
    keys.insert(Key::new(Uuid::parse_str(V7).unwrap()).unwrap());
    assert_eq!(keys.len(), 1);
    assert_ne!(key(format!(" {V7}")), key(V7));
}

#[test]
fn unset_fields_are_refused() {
    assert_eq!(error_kind(Key::new("")), ErrorKind::InvalidKey);
    assert_eq!(error_kind(Key::new(&[0_u8; 0][..])), ErrorKind::InvalidKey);
    assert_eq!(error_kind(Key::new(Uuid::nil())), ErrorKind::InvalidKey);
    assert_eq!(error_kind(Key::new(Uuid::nil().to_string())), ErrorKind::InvalidKey);
}

/// The expected keys were worked out with another SHA-256, from the description in the docs.
#[test]
fn hashing_and_scoping_are_frozen() {
    assert_eq!(key("order-42").to_string(), "3bf8b157-c423-8eef-a5ae-4a66eca81c6b");
    assert_eq!(key("order-42").scoped("tenant-7").to_string(), "9ae63af7-a5f9-89e4-ad5f-6daa8b401c5b");
    assert_eq!(key(V7).scoped("tenant-7").to_string(), "017f22e2-79b0-70b8-b5a3-3ddf206fafa6");
    assert_eq!(Key::of_payload("order-42"), key("order-42"));
    assert_eq!(Fingerprint::of("").to_string(), "99aa06d3014798d86001c324468d497f");

    let store = TestStore::new();
    let mut lease = store.lease(key("order-42"));
    lease.send("first", "").unwrap();
    assert_eq!(lease.send("second", "").unwrap().to_string(), "795048b7-9c86-821f-8c73-43d0f755383e");
}

#[test]
fn a_scope_cannot_be_forged_with_an_unscoped_key() {
    let inner = key("order-42");
    assert_ne!(inner.scoped("t"), Key::new([inner.to_uuid().as_bytes(), &b"t"[..]].concat()).unwrap());
    assert_ne!(inner.scoped("a").scoped("b"), inner.scoped("ab"));
    assert_eq!(key(V7).scoped("t").time(), key(V7).time());
}

#[test]
fn bytes_whose_xxh3_collide_are_different_keys() {
    let padded = |front: u128| [front.to_be_bytes(), [0; 16]].concat();
    let (a, b) = (padded(0x0000000000000000ffffffffffffffff), padded(0x3b0012ea2b7a195dc4ffed15d485e6a2));
    assert_eq!(Fingerprint::of(&a), Fingerprint::of(&b));
    assert_ne!(Key::new(a).unwrap(), Key::new(b).unwrap());
}

#[test]
fn bare_hex_is_never_expired() {
    let store = TestStore::new();
    assert_eq!(store.insert(store.fresh(1)).unwrap(), Verdict::New);
    store.clock.advance(9 * DAY);
    let bare = key(V7.replace('-', ""));
    assert_eq!(store.insert_batch(&[key(V7), key(V7).scoped("t")]).unwrap(), [Verdict::Expired; 2]);
    assert_eq!(store.insert_batch(&[bare, bare.scoped("t")]).unwrap(), [Verdict::New; 2]);
    assert_eq!(store.insert(key(V7)).unwrap(), Verdict::Duplicate);
}

#[cfg(feature = "json")]
#[test]
fn a_json_fingerprint_ignores_only_form() {
    let of = |json: &str| Fingerprint::of_json(json).unwrap();
    let canonical = r#"{"a":[1,{"x":null,"y":"é"}],"b":12345678901234567890123}"#;
    assert_eq!(of(canonical), Fingerprint::of(canonical));
    assert_eq!(
        of(canonical),
        of(" {\"b\": 12345678901234567890123,\n \"\\u0061\": [1, {\"y\": \"\\u00e9\", \"x\": null}]} ")
    );
    assert_ne!(of("12345678901234567890123"), of("12345678901234567890124"));
    assert_ne!(of("[1,2]"), of("[2,1]"));
    assert_ne!(of(r#""a b""#), of(r#""ab""#));
    assert_eq!(error_kind(Fingerprint::of_json("{")), ErrorKind::InvalidInput);
    assert_eq!(error_kind(Fingerprint::of_json("[".repeat(200) + &"]".repeat(200))), ErrorKind::InvalidInput);
}
