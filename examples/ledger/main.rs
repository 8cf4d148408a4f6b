//! A ledger that keeps its balances in the store and sends receipts through the outbox. Four
//! consumers handle batches of transfers, among them repeats and racing copies, and each transfer
//! is booked once.
//!
//! ```text
//! cargo run --example ledger
//! ```

mod broker;
mod ledger;

use std::sync::mpsc;

use firstseen::Store;

const TRANSFERS: u64 = 10_000;

fn main() -> ledger::Result<()> {
    let dir = tempfile::tempdir()?;
    let store = Store::open(&dir)?;
    let (next_hop, receipts) = mpsc::channel();
    ledger::run(&store, TRANSFERS, drop, move |receipt| next_hop.send(receipt.id).map_err(std::io::Error::other))?;

    let (receipts, stats) = (receipts.iter().count(), store.stats());
    println!("{} transfers and {receipts} receipts, with {} syncs", stats.keys, stats.syncs);
    println!(
        "{} repeats were skipped, and {} arrived while another copy was in flight",
        stats.duplicate, stats.in_flight
    );
    assert_eq!((ledger::balances(&store)?, receipts), ledger::expected(TRANSFERS));
    Ok(())
}

#[test]
fn books_each_transfer_once() -> ledger::Result<()> {
    main()
}
