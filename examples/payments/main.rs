//! A handler whose effect is outside the store: it charges a card through a service that loses
//! requests and answers. `in_doubt()` tells it when to look for an earlier charge first.
//!
//! ```text
//! cargo run --example payments
//! ```

mod gateway;

use std::collections::VecDeque;
use std::error::Error;

use firstseen::{Action, CompletionKind, Failure, Fingerprint, Key, Store, Work};
use gateway::{Gateway, LIMIT_CENTS};

const ORDERS: u64 = 100;

fn charge(gateway: &Gateway, cents: u64, work: &Work) -> Result<String, Failure> {
    // A lost connection is not the order's fault, so it counts no attempt. It does leave doubt.
    let call = |command: String| gateway.call(&command).map_err(Failure::passing);
    if work.in_doubt() {
        match call(format!("find {}", work.key()))?.as_str() {
            "unknown" => {}
            "busy" => return Err(Failure::passing("the gateway is busy")),
            receipt => return Ok(receipt.to_owned()),
        }
    }
    match call(format!("charge {} {cents}", work.key()))?.as_str() {
        // Only here is it known that neither this attempt nor an earlier one has charged the card.
        "busy" => Err(Failure::passing("the gateway is busy").nothing_applied()),
        "declined" => Err(Failure::reject("the card was declined")),
        receipt => Ok(receipt.to_owned()),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = tempfile::tempdir()?;
    let (store, gateway) = (Store::open(&dir)?, Gateway::start()?);

    // Each order is delivered twice, and again whenever its handler fails.
    let orders = (1..=ORDERS).map(|number| (format!("order-{number}"), number * 100));
    let mut queue: VecDeque<_> = orders.clone().chain(orders.clone()).collect();
    while let Some((id, cents)) = queue.pop_front() {
        let fingerprint = Fingerprint::of(cents.to_le_bytes());
        let outcome = store.process(Key::new(&id)?, Some(fingerprint), |work| charge(&gateway, cents, work))?;
        match outcome.action() {
            Action::Acknowledge => {}
            Action::Retry => queue.push_back((id, cents)),
            Action::DeadLetter => return Err(format!("{id}: {outcome:?}").into()),
        }
    }

    let (charges, stats) = (gateway.charges(), store.stats());
    println!("{ORDERS} orders took {} attempts, {} in doubt, for {} charges", stats.new, stats.in_doubt, charges.len());
    assert!(stats.in_doubt > 0);
    for (id, cents) in orders {
        let key = Key::new(&id)?;
        let outcome = store.process(key, None, |_| Err::<&str, _>("it has been handled".into()))?;
        let replay = outcome.completion().expect("it has been handled");
        let numbers: Vec<_> = (0..charges.len()).filter(|&number| charges[number] == key.to_string()).collect();
        match numbers[..] {
            [number] => assert_eq!(replay.result(), format!("receipt {number}").as_bytes()),
            [] => assert!(cents > LIMIT_CENTS && replay.kind() == CompletionKind::Rejection, "{id} was not charged"),
            _ => panic!("{id} was charged {} times", numbers.len()),
        }
    }
    Ok(())
}

#[test]
fn charges_each_order_once() -> Result<(), Box<dyn Error>> {
    main()
}
