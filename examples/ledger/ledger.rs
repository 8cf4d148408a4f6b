//! The ledger. A transfer's key, both balances, its receipt and the stream's position are one commit.

use std::collections::BTreeMap;
use std::error::Error;
use std::time::Duration;
use std::{io, thread};

use firstseen::{Action, Failure, Fingerprint, Key, OutboxMessage, Request, Store, Work};

use crate::broker::{Broker, Poll, Transfer};

pub type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
/// Cents by account.
pub type Balances = BTreeMap<u32, i64>;

const CONSUMERS: usize = 4;
const SOURCE: &str = "transfers";

/// Handles the stream from where the store left off, until every receipt has gone to `send`.
/// `acknowledged` is told the offset of each poll that is done.
pub fn run(
    store: &Store,
    transfers: u64,
    acknowledged: impl Fn(u64) + Sync,
    send: impl FnMut(&OutboxMessage) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let relay = store.outbox().relay(send)?;
    let broker = Broker::new(transfers, store.position(SOURCE)?.unwrap_or(0));
    let consume = || -> Result<()> {
        while let Some(mut poll) = broker.poll() {
            handle(store, &mut poll)?;
            broker.acknowledge(poll.offset);
            acknowledged(poll.offset);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let consumers = [(); CONSUMERS].map(|()| scope.spawn(consume));
        consumers.into_iter().try_for_each(|consumer| consumer.join().unwrap())
    })?;

    // What a relay cannot send stays in the outbox for the next run.
    while !store.outbox().read(1)?.is_empty() && relay.last_error().is_none() {
        thread::sleep(Duration::from_millis(1));
    }
    Ok(relay.stop()?)
}

/// Returns once every transfer of the poll may be acknowledged.
fn handle(store: &Store, poll: &mut Poll) -> Result<()> {
    loop {
        let requests = poll.transfers.iter().map(request).collect::<Result<Vec<_>>>()?;
        let outcomes = store.process_batch(requests, |index, work| {
            work.set_position(SOURCE, poll.resume_at)?;
            apply(&poll.transfers[index], work)
        })?;
        for (transfer, outcome) in std::mem::take(&mut poll.transfers).into_iter().zip(outcomes) {
            match outcome.action() {
                Action::Acknowledge => {}
                // Another consumer has a copy, and may yet fail.
                Action::Retry => poll.transfers.push(transfer),
                Action::DeadLetter => return Err(format!("transfer {}: {outcome:?}", transfer.id).into()),
            }
        }
        if poll.transfers.is_empty() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(1));
    }
}

fn request(transfer: &Transfer) -> Result<Request> {
    Ok(Request::new(Key::new(transfer.id)?).fingerprint(Fingerprint::of(transfer.payload())))
}

/// Every effect is inside the commit, so this need not ask whether it is in doubt.
fn apply(transfer: &Transfer, work: &mut Work) -> std::result::Result<&'static str, Failure> {
    if transfer.from == transfer.to {
        return Err(Failure::reject("the two accounts are the same"));
    }
    for (account, change) in [(transfer.from, -transfer.cents), (transfer.to, transfer.cents)] {
        let name = format!("balance/{account}");
        let balance = work.state().get(&name)?.map_or(Ok(0), |value| cents(&value))?;
        work.state().put(&name, (balance + change).to_le_bytes())?;
    }
    work.send("receipts", transfer.payload())?;
    Ok("booked")
}

fn cents(value: &[u8]) -> Result<i64> {
    Ok(i64::from_le_bytes(value.try_into()?))
}

pub fn balances(store: &Store) -> Result<Balances> {
    let mut balances = Balances::new();
    for entry in store.state().list("balance/") {
        let (name, stored) = entry?;
        balances.insert(name.trim_start_matches("balance/").parse()?, cents(&stored.value)?);
    }
    Ok(balances)
}

/// The right balances and number of receipts, worked out with no store.
pub fn expected(transfers: u64) -> (Balances, usize) {
    let (mut balances, mut receipts) = (Balances::new(), 0);
    for transfer in (0..transfers).map(Transfer::nth).filter(|transfer| transfer.from != transfer.to) {
        *balances.entry(transfer.from).or_default() -= transfer.cents;
        *balances.entry(transfer.to).or_default() += transfer.cents;
        receipts += 1;
    }
    (balances, receipts)
}
