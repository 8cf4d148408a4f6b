//! The store's methods for the whole life cycle of a message.

use super::Store;
use crate::engine::{Wait, block_on};
use crate::error::Result;
use crate::key::Key;
use crate::receiver::{Batch, Claim, Failure, Fingerprint, Outcome, Request, Work};

impl Store {
    /// Runs `handler` unless the message has been handled, and commits its result together with what
    /// it wrote. The outcome says whether to acknowledge, retry or dead-letter.
    ///
    /// If a value that the handler read changes before the commit, it is run again, in doubt. A panic
    /// counts an attempt and goes on unwinding. A result that is too large is left out, and the
    /// outcome has [`CompletionKind::NoResult`](crate::CompletionKind::NoResult).
    ///
    /// ```
    /// use firstseen::{Action, Fingerprint, Key, Outcome, Store};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let (key, fingerprint) = (Key::new("order-42")?, Some(Fingerprint::of(b"two coffees")));
    /// let first = store.process(key, fingerprint, |work| {
    ///     work.state().put("order/42", "paid")?;
    ///     work.send("receipts", "order 42 is paid")?;
    ///     Ok("thank you")
    /// })?;
    /// assert_eq!(first.action(), Action::Acknowledge);
    ///
    /// let repeat = store.process(key, fingerprint, |_| Ok("never runs"))?;
    /// assert!(matches!(repeat, Outcome::Duplicate(done) if done.result() == b"thank you"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim`]. Have the message delivered again. The handler's errors are outcomes.
    pub fn process<R: AsRef<[u8]>>(
        &self,
        key: Key,
        fingerprint: Option<Fingerprint>,
        handler: impl FnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        self.process_with((key, fingerprint).into(), handler)
    }

    /// [`Self::process`], for a request with a label or a time to wait.
    pub fn process_with<R: AsRef<[u8]>>(
        &self,
        request: Request,
        mut handler: impl FnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        block_on(self.0.process(request, Wait::Block, async |work| handler(work)))
    }

    /// [`Self::process`] for a whole poll, in order, with two syncs in all. The handler is given each
    /// message's index. A message that is in doubt takes two syncs of its own.
    ///
    /// ```
    /// # use firstseen::{Action, Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let poll = [(Key::new("a")?, "first"), (Key::new("b")?, "second")];
    /// let outcomes = store.process_batch(poll.map(|(key, _)| key), |index, work| {
    ///     work.state().put("last", poll[index].1)?;
    ///     Ok("")
    /// })?;
    /// assert!(outcomes.iter().all(|outcome| outcome.action() == Action::Acknowledge));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim_batch`] and [`Batch::next_turn`]. A handler's failure is an outcome.
    pub fn process_batch<R: AsRef<[u8]>>(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
        mut handler: impl FnMut(usize, &mut Work) -> Result<R, Failure>,
    ) -> Result<Vec<Outcome>> {
        block_on(self.0.process_batch(collect(requests), Wait::Block, async |index, work| handler(index, work)))
    }

    /// Asks for the sole right to handle a message. The claim is durable before the lease is given.
    ///
    /// ```
    /// use firstseen::{Claim, Fingerprint, Key, Store};
    ///
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// match store.claim(Key::new("order-42")?, Some(Fingerprint::of(b"two coffees")))? {
    ///     Claim::Acquired(lease) => lease.complete(b"thank you")?,
    ///     Claim::Completed(done) => println!("replay {:?}", done.result()),
    ///     Claim::InFlight => println!("retry later"),
    ///     Claim::Mismatch | Claim::Poisoned | Claim::Expired => println!("dead-letter"),
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OverBudget`](crate::ErrorKind::OverBudget) for a new key once the disk budget is
    /// used up, and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) for a label that is too long.
    pub fn claim(&self, key: Key, fingerprint: Option<Fingerprint>) -> Result<Claim> {
        self.claim_with((key, fingerprint).into())
    }

    /// [`Self::claim`], for a request with a label or a time to wait.
    pub fn claim_with(&self, request: Request) -> Result<Claim> {
        block_on(self.0.claim(request, Wait::Block))
    }

    /// Claims a whole poll with one sync. [`Self::process_batch`] is this loop:
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let mut batch = store.claim_batch([Key::new("a")?, Key::new("b")?])?;
    /// while let Some(turn) = batch.next_turn()? {
    ///     let result = format!("handled message {}", turn.index());
    ///     turn.complete(result);
    /// }
    /// assert_eq!(batch.finish()?.len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Self::claim`], and [`ErrorKind::TooLarge`](crate::ErrorKind::TooLarge) past
    /// [`MAX_BATCH_KEYS`](crate::limits::MAX_BATCH_KEYS). Nothing is claimed then.
    pub fn claim_batch(&self, requests: impl IntoIterator<Item: Into<Request>>) -> Result<Batch> {
        block_on(self.0.claim_batch(collect(requests), Wait::Block))
    }

    /// Gives a poisoned key its attempts back, with its doubt, or admits an expired one, in doubt.
    /// Returns false, and changes nothing, for any other key.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InFlight`](crate::ErrorKind::InFlight) if it is leased or reserved.
    pub fn retry(&self, key: Key) -> Result<bool> {
        self.0.retry(key)
    }

    /// [`Self::process`], without blocking, on any async runtime. Cancelling it during the handler
    /// counts an attempt; before that it counts none, and after that the commit is whole or absent.
    ///
    /// ```
    /// # use firstseen::{Key, Store};
    /// # async fn charge(_: Key) -> std::io::Result<String> { Ok(String::new()) }
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let store = Store::open(&dir)?;
    /// let outcome = store.process_async(Key::new("order-42")?, None, async |work| Ok(charge(work.key()).await?)).await?;
    /// # Ok(()) }
    /// ```
    pub async fn process_async<R: AsRef<[u8]>>(
        &self,
        key: Key,
        fingerprint: Option<Fingerprint>,
        handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        self.process_with_async((key, fingerprint).into(), handler).await
    }

    /// [`Self::process_with`], without blocking.
    pub async fn process_with_async<R: AsRef<[u8]>>(
        &self,
        request: Request,
        handler: impl AsyncFnMut(&mut Work) -> Result<R, Failure>,
    ) -> Result<Outcome> {
        self.0.process(request, Wait::Yield, handler).await
    }

    /// [`Self::process_batch`], without blocking.
    pub fn process_batch_async<R: AsRef<[u8]>>(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
        handler: impl AsyncFnMut(usize, &mut Work) -> Result<R, Failure>,
    ) -> impl Future<Output = Result<Vec<Outcome>>> {
        self.0.process_batch(collect(requests), Wait::Yield, handler)
    }

    /// [`Self::claim`], without blocking. If it is cancelled, the claim is taken back.
    pub async fn claim_async(&self, key: Key, fingerprint: Option<Fingerprint>) -> Result<Claim> {
        self.claim_with_async((key, fingerprint).into()).await
    }

    /// [`Self::claim_with`], without blocking.
    pub async fn claim_with_async(&self, request: Request) -> Result<Claim> {
        self.0.claim(request, Wait::Yield).await
    }

    /// [`Self::claim_batch`], without blocking. If it is cancelled, the claims are taken back.
    pub fn claim_batch_async(
        &self,
        requests: impl IntoIterator<Item: Into<Request>>,
    ) -> impl Future<Output = Result<Batch>> + Send {
        self.0.claim_batch(collect(requests), Wait::Yield)
    }
}

fn collect(requests: impl IntoIterator<Item: Into<Request>>) -> Vec<Request> {
    requests.into_iter().map(Into::into).collect()
}
